//! The values that calls take and give: views of buffers, keys, lists and errors.

use std::io;

use ucxide::{Access, Blocks, Buffer, Divisible, Error, ErrorKind, Memory, RemoteKey, Settings};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

#[test]
fn part_of_a_buffer_is_sent_and_the_buffer_is_whole_again() {
    Job::pair().once().sides(
        |rank| {
            let mut buffer = filled(rank, usual(), 3, LONG + SHORT);
            let rest = buffer.split_off(LONG).unwrap();
            let mut buffer = rank.endpoint().start_send(1, buffer).wait().unwrap();
            buffer.unsplit(rest).unwrap();
            assert_eq!(buffer.len(), LONG + SHORT);
            pattern::check_buffer(3, &buffer);
        },
        |rank| {
            let mut bytes = vec![0; LONG + SHORT];
            assert_eq!(rank.endpoint().recv(1, &mut bytes).unwrap().len(), LONG);
        },
    );
}

#[test]
fn only_neighbouring_views_join_and_a_refused_one_comes_back() {
    let mut first = Buffer::from(vec![1, 2, 3]);
    let (third, second) = (first.split_off(2).unwrap(), first.split_off(1).unwrap());
    let third = first.unsplit(third).unwrap_err().into_buffer().unwrap();
    fails(first.unsplit(vec![9].into()), ErrorKind::InvalidInput);
    first.unsplit(second).unwrap();
    first.unsplit(third).unwrap();
    assert_eq!(first.as_slice().unwrap(), [1, 2, 3]);
}

#[test]
fn a_key_travels_as_text_and_one_function_lists_pages_of_either_side() {
    fn pages<R: Divisible>(region: &R, pages: [usize; 2]) -> Blocks<R> {
        let mut blocks = Blocks::new();
        blocks.push_pages(region, 2, pages).unwrap();
        blocks
    }
    Job::new(1).once().unconnected().run(|rank| {
        let register = |bytes: &[u8]| rank.context().register(bytes.to_vec().into(), Access::Write);
        let (ours, theirs) = (register(b"aabbcc").unwrap(), register(b"------").unwrap());
        let key: RemoteKey = format!("{}\n", theirs.key()).parse().unwrap();
        let peer = rank.worker().connect(&rank.worker().address()).unwrap();
        peer.put(&pages(&ours, [2, 0]), &pages(&key, [0, 2])).unwrap();
        assert_eq!(contents(&theirs), b"cc--aa");
        for text in ["", "not a key", &key.to_string()[..20]] {
            fails(text.parse::<RemoteKey>(), ErrorKind::InvalidInput);
        }
    });
}

#[test]
fn an_error_survives_becoming_one_of_io() {
    let error = io::Error::from(Error::new(ErrorKind::PeerLost, "it died"));
    assert_eq!((error.kind(), &*error.to_string()), (io::ErrorKind::ConnectionReset, "it died"));
    assert_eq!(error.downcast::<Error>().unwrap().kind(), ErrorKind::PeerLost);
}

#[test]
fn debug_text_is_short_and_keeps_secrets() {
    assert_eq!(format!("{:?}", [Memory::HOST, Memory::CUDA.on_device(1)]), "[host, cuda:1]");
    let text = format!("{:?}", Settings::empty().set("TLS", "tcp").set("JOB_SECRET", "sesame"));
    assert!(text.contains("tcp") && !text.contains("sesame"), "{text}");
}
