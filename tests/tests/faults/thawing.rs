//! A receiver that thaws after a blocking send has failed never reports the reused buffer's bytes.

use std::thread;
use std::time::Duration;

use ucxide::{Buffer, ErrorKind, Memory};
use ucxide_tests::{Job, Rank, machine, pattern};

use crate::fixture::*;

/// The receiver reads the sender's memory by itself, wherever the transports let it.
fn reading() -> Job {
    Job::pair().set("UCX_RNDV_SCHEME", "get_zcopy").set_on(0, "UCX_KEEPALIVE_TIMEOUT", "1s")
}

/// Rank 0's part: a send of pattern 1, which may fail, and then other bytes in its buffer.
fn send_and_reuse(
    rank: &Rank,
    buffer: &mut Buffer,
    send: impl FnOnce(&Buffer) -> ucxide::Result<()>,
) -> bool {
    let sent = send(buffer).is_ok();
    pattern::fill_at(2, 0, buffer.as_mut_slice().unwrap());
    rank.thaw(1);
    rank.barrier();
    sent
}

/// Connects the lane for reading and has the sender vouch for its memory, just before the freeze.
fn warm_up(rank: &Rank, buffer: &mut Buffer) {
    match rank.index() {
        0 => rank.endpoint().send(0, buffer).unwrap(),
        _ => drop(rank.endpoint().recv(0, buffer).unwrap()),
    }
}

#[test]
fn a_receive_that_was_posted_before_the_freeze_fails() {
    for (memory, streams) in [(Memory::HEAP, false), (Memory::HOST, false), (Memory::HEAP, true)] {
        reading().run(|rank| {
            let (endpoint, mut buffer) = (rank.endpoint(), filled(rank, memory, 1, LONG));
            warm_up(rank, &mut buffer);
            if rank.index() == 0 {
                rank.hear(1);
                rank.freeze(1);
                let send = |buffer: &_| {
                    if streams { endpoint.write(buffer) } else { endpoint.send(1, buffer) }
                };
                return assert!(!send_and_reuse(rank, &mut buffer, send));
            }
            let (receive, read) =
                (endpoint.start_recv(1, buffer), endpoint.start_read_exact(vec![0; LONG]));
            rank.tell(0, &[]);
            fails(receive.wait(), ErrorKind::PeerLost);
            fails(read.wait(), ErrorKind::PeerLost);
            rank.barrier();
        });
    }
}

#[test]
fn a_message_that_was_claimed_before_an_abort_fails() {
    for memory in MEMORIES {
        // With no thread, the receiver learns nothing until it calls.
        reading().set_on(1, "UCX_SERVICE_THREAD", "n").run(|rank| {
            let (endpoint, mut buffer) = (rank.endpoint(), filled(rank, memory, 1, LONG));
            warm_up(rank, &mut buffer);
            if rank.index() == 1 {
                let incoming = endpoint.start_claim(1).wait().unwrap();
                rank.tell(0, &[]);
                rank.passive_barrier();
                return assert!(incoming.recv(&mut buffer).is_err());
            }
            thread::scope(|scope| {
                scope.spawn(|| {
                    rank.passive_hear(1);
                    endpoint.abort();
                });
                assert!(!send_and_reuse(rank, &mut buffer, |buffer| endpoint.send(1, buffer)));
            });
        });
    }
}

#[test]
fn a_receiver_that_is_frozen_in_mid_copy_gets_the_bytes_or_an_error() {
    let length = machine::size(64 << 20);
    for memory in MEMORIES {
        reading().set_on(0, "UCX_KEEPALIVE_TIMEOUT", "2s").run(|rank| {
            let (endpoint, mut buffer) = (rank.endpoint(), filled(rank, memory, 1, length));
            rank.barrier();
            if rank.index() == 1 {
                while endpoint.recv(1, &mut buffer).is_ok() {
                    // The end is copied last.
                    pattern::check_at(1, length - 64, &buffer.as_slice().unwrap()[length - 64..]);
                }
                return rank.barrier();
            }
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(50));
                    rank.freeze(1);
                });
                let send =
                    |buffer: &_| std::iter::repeat(()).try_for_each(|()| endpoint.send(1, buffer));
                send_and_reuse(rank, &mut buffer, send);
            });
        });
    }
}
