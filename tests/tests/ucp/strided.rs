//! Slices and transposes of arrays.

use ucxide::{Axis, ErrorKind, Strided};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

fn axes<const N: usize>(axes: [(usize, isize); N]) -> [Axis; N] {
    axes.map(|(count, stride)| Axis { count, stride })
}

/// The offset of each byte of an array, in logical order.
fn offsets(first: usize, size: usize, axes: &[Axis]) -> Vec<usize> {
    let Some((axis, rest)) = axes.split_first() else { return (first..first + size).collect() };
    let start = |index| first.wrapping_add_signed(index as isize * axis.stride);
    (0..axis.count).flat_map(|index| offsets(start(index), size, rest)).collect()
}

#[test]
fn an_array_is_read_and_written_in_its_logical_order() {
    const LENGTH: usize = 1 << 18;
    let views: [(usize, usize, &[Axis]); 7] = [
        (7, 2, &[]),
        (0, 4, &axes([(0, 8), (5, 4)])),
        (64, 4, &axes([(200, 1024), (1, 0), (128, 4)])),
        (0, 2, &axes([(20, 2), (30, 40)])),
        (LENGTH - 512, 8, &axes([(256, -1024), (64, 8)])),
        (4000, 1, &axes([(3, 5000), (4, -1000), (5, 3)])),
        (0, 4, &axes([(256, 1024), (256, 4)])),
    ];
    Job::pair().run(|rank| {
        let (endpoint, bytes) = (rank.endpoint(), pattern::bytes(1, LENGTH));
        for (&(first, size, axes), memory) in views.iter().zip(memories().into_iter().cycle()) {
            let offsets = offsets(first, size, axes);
            let elements: Vec<u8> = offsets.iter().map(|&at| bytes[at]).collect();
            let source = pattern::buffer(rank.context(), memory, 1, LENGTH);
            let send = endpoint.start_send(1, Strided::new(source, first, size, axes).unwrap());
            assert!(endpoint.recv_vec(1, LENGTH).unwrap().0 == elements, "{axes:?}");
            send.wait().unwrap();

            let send = endpoint.start_send(2, elements);
            let mut sink = Strided::new(zeros(rank, memory, LENGTH), first, size, axes).unwrap();
            assert_eq!(endpoint.recv(2, &mut sink).unwrap().len(), offsets.len());
            let (mut expected, mut got) = (vec![0; LENGTH], vec![0; LENGTH]);
            offsets.iter().for_each(|&at| expected[at] = bytes[at]);
            sink.into_inner().read(0, &mut got).unwrap();
            assert!(got == expected, "{axes:?}");
            send.wait().unwrap();
        }
    });
}

#[test]
fn strides_that_leave_the_buffer_or_write_an_element_twice_are_refused() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        let view = |first, axes: &[Axis]| Strided::new(vec![1, 2, 3, 4], first, 1, axes);
        let kind = |first, axes: &[Axis]| view(first, axes).unwrap_err().kind();
        assert_eq!(kind(1, &axes([(3, -1)])), ErrorKind::OutOfBounds);
        assert_eq!(kind(0, &axes([(3, isize::MAX)])), ErrorKind::OutOfBounds);
        assert_eq!(kind(0, &axes([(usize::MAX, 0), (2, 2)])), ErrorKind::Exhausted);
        let beyond = view(0, &axes([(3, 2)])).unwrap();
        assert_eq!(endpoint.send(1, &beyond).unwrap_err().kind(), ErrorKind::OutOfBounds);

        let mut repeated = view(1, &axes([(2, 0), (2, 2)])).unwrap();
        assert_eq!(endpoint.recv(1, &mut repeated).unwrap_err().kind(), ErrorKind::InvalidInput);
        let send = endpoint.start_send(1, repeated);
        assert_eq!(endpoint.recv_vec(1, 4).unwrap().0, [2, 4, 2, 4]);
        send.wait().unwrap();
    });
}
