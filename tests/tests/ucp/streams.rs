//! Byte streams.

use ucxide::{ErrorKind, Memory};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn reads_need_not_be_cut_like_writes() {
    let total = machine::size(6 << 20);
    for scheme in ["auto", "put_zcopy", "split", "am"] {
        Job::pair().set("UCX_RNDV_SCHEME", scheme).run(|rank| {
            let (endpoint, whole) = (rank.endpoint(), pattern::bytes(1, total));
            let mut rest = &whole[..];
            for length in [1, LONG, 0, SHORT, 70_000, 400_000].into_iter().cycle() {
                let Some(piece) = rest.split_off(..length.min(rest.len())) else { break };
                drop(endpoint.start_write(piece.to_vec()));
                if rest.is_empty() {
                    break;
                }
            }
            let mut position = 0;
            for (turn, room) in [3, 500_000, 1, 2 * LONG, 9000].into_iter().cycle().enumerate() {
                let buffer = zeros(rank, memories()[turn / 2 % 2], room.min(total - position));
                let exact = turn % 2 == 0;
                let read = match exact {
                    true => endpoint.start_read_exact(buffer),
                    false => endpoint.start_read(buffer),
                };
                let (buffer, count) = read.wait().unwrap();
                assert!(count > 0 && (!exact || count == buffer.len()));
                pattern::check_at(1, position, &buffer.to_vec().unwrap()[..count]);
                position += count;
                if position == total {
                    break;
                }
            }
            endpoint.flush().unwrap();
        });
    }
}

#[test]
fn reads_that_are_posted_together_are_filled_in_turn() {
    Job::pair().run(|rank| {
        let reads = [0; 8].map(|_| rank.endpoint().start_read_exact(vec![0; LONG / 4]));
        rank.barrier();
        let bytes = pattern::bytes(1, LONG / 4 * 8);
        bytes.chunks(LONG).for_each(|piece| rank.endpoint().write(piece).unwrap());
        pattern::assert_same(&reads.map(|read| read.wait().unwrap().0).concat(), &bytes);
    });
}

#[test]
fn a_closed_stream_gives_its_last_bytes_and_then_its_end() {
    Job::pair().sides(
        |rank| {
            rank.endpoint().write(b"hello").unwrap();
            rank.endpoint().close().unwrap();
            rank.barrier();
        },
        |rank| {
            rank.barrier();
            let mut bytes = [0; 8];
            assert_eq!(rank.endpoint().read(&mut bytes).unwrap(), 5);
            assert_eq!(&bytes[..5], b"hello");
            assert_eq!(rank.endpoint().read(&mut bytes).unwrap(), 0);
            fails(rank.endpoint().read_exact(&mut bytes), ErrorKind::Closed);
        },
    );
}

#[test]
fn a_cancelled_read_loses_no_bytes() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        let mut empty = endpoint.start_read(vec![0; 4]);
        empty.cancel();
        fails(empty.wait(), ErrorKind::Cancelled);
        let mut partial = endpoint.start_read_exact(vec![0; 4]);
        rank.barrier();
        endpoint.write(b"ab").unwrap();
        endpoint.flush().unwrap();
        rank.barrier();
        partial.cancel();
        assert_eq!(partial.wait().unwrap(), (b"ab\0\0".to_vec(), 2));
        rank.barrier();
        endpoint.write(b"c").unwrap();
        assert_eq!(endpoint.start_read(vec![0; 2]).wait().unwrap(), (b"c\0".to_vec(), 1));
    });
}

#[test]
fn cancelling_a_read_after_an_abort_hands_back_no_buffer_that_the_peer_can_write() {
    Job::pair().over("mm").set("UCX_RNDV_SCHEME", "put_zcopy").sides(
        |rank| {
            let write = rank.endpoint().start_write(zeros(rank, Memory::HOST, LONG));
            rank.endpoint().send(1, b"announced").unwrap();
            rank.barrier();
            rank.barrier();
            drop(write);
        },
        |rank| {
            let endpoint = rank.endpoint();
            endpoint.recv(1, &mut [0; 9]).unwrap();
            rank.barrier();
            rank.freeze(0);
            let mut read = endpoint.start_read_exact(zeros(rank, Memory::HOST, 2 * LONG));
            endpoint.abort();
            read.cancel();
            let buffer = read.wait().unwrap_err().into_buffer();
            rank.thaw(0);
            assert!(buffer.is_none());
            rank.barrier();
        },
    );
}
