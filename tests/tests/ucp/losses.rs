//! What is lost with a connection is never passed over: no later message or byte takes its place.

use std::thread;

use ucxide::{Endpoint, ErrorKind, Tags};
use ucxide_tests::{Job, Rank};

use crate::fixture::*;

/// The tag of a message that says that all before it have arrived, or been announced.
const MARK: u64 = 1 << 40;

/// Rank 0 runs `send`, and stays until it is killed.
fn sender(send: impl Fn(&Endpoint)) -> impl Fn(&Rank) {
    move |rank| {
        send(rank.endpoint());
        rank.endpoint().send(MARK, &[]).unwrap();
        rank.barrier();
    }
}

fn await_mark(rank: &Rank) {
    rank.endpoint().recv(MARK, &mut []).unwrap();
}

fn await_end(endpoint: &Endpoint) {
    endpoint.recv_active(u32::MAX).unwrap_err();
}

fn kill_sender(rank: &Rank) {
    await_mark(rank);
    rank.kill(0);
    await_end(rank.endpoint());
}

fn short_long_short(tags: [u64; 3]) -> impl Fn(&Endpoint) {
    move |endpoint| {
        for (tag, (value, length)) in tags.into_iter().zip([(1, SHORT), (2, LONG), (3, SHORT)]) {
            drop(endpoint.start_send(tag, vec![value; length]));
        }
        drop(endpoint.start_send(9, vec![4; SHORT]));
    }
}

#[test]
fn no_receive_gets_a_message_that_follows_a_lost_one_of_its_tag() {
    for from_anybody in [false, true] {
        Job::pair().sides(sender(short_long_short([7; 3])), |rank| {
            kill_sender(rank);
            let (worker, endpoint, mut buffer) = (rank.worker(), rank.endpoint(), vec![0; LONG]);
            let mut receive = |tag: u64| {
                let message = match from_anybody {
                    true => worker.recv(tag, &mut buffer),
                    false => endpoint.recv(tag, &mut buffer),
                };
                message.map(|_| buffer[0])
            };
            assert_eq!(receive(7).unwrap(), 1);
            fails(receive(7), ErrorKind::PeerLost);
            assert!(worker.probe(7).unwrap().is_none());
            assert_eq!(receive(9).unwrap(), 4);
        });
    }
}

#[test]
fn a_receive_with_a_mask_gets_nothing_that_follows_a_lost_message_which_it_accepts() {
    Job::pair().sides(sender(short_long_short([0, 1, 2])), |rank| {
        kill_sender(rank);
        let (endpoint, mut buffer, tags) = (rank.endpoint(), vec![0; LONG], Tags::masked(0, !3));
        assert_eq!(endpoint.recv(tags, &mut buffer).unwrap().tag(), 0);
        (0..2).for_each(|_| drop(fails(endpoint.recv(tags, &mut buffer), ErrorKind::PeerLost)));
        assert_eq!(endpoint.recv(Tags::ANY, &mut buffer).unwrap().tag(), 9);
    });
}

#[test]
fn receives_that_were_posted_ahead_do_not_end_past_a_lost_message() {
    // The sender has to supply the long one, and is frozen by then.
    Job::pair().set("UCX_RNDV_SCHEME", "am").sides(sender(short_long_short([7; 3])), |rank| {
        await_mark(rank);
        rank.freeze(0);
        let receives = [7, 7, 7, 9].map(|tag| rank.worker().start_recv(tag, vec![0; LONG]));
        let [first, lost, third, other] = receives;
        assert_eq!((first.wait().unwrap().0[0], other.wait().unwrap().0[0]), (1, 4));
        rank.kill(0);
        fails(third.wait(), ErrorKind::PeerLost);
        fails(lost.wait(), ErrorKind::PeerLost);
    });
}

#[test]
fn no_active_message_follows_a_lost_one_of_its_id() {
    let send = |endpoint: &Endpoint| {
        for length in [SHORT, LONG, SHORT] {
            drop(endpoint.start_send_active(7, &[], vec![0; length]));
        }
    };
    for is_claimed_before in [false, true] {
        Job::pair().sides(sender(send), |rank| {
            let (endpoint, mut buffer) = (rank.endpoint(), vec![0; LONG]);
            endpoint.recv_active(7).unwrap().recv(&mut buffer).unwrap();
            let claimed = is_claimed_before.then(|| endpoint.recv_active(7).unwrap());
            kill_sender(rank);
            let lost = claimed.unwrap_or_else(|| endpoint.recv_active(7).unwrap());
            fails(lost.recv(&mut buffer), ErrorKind::PeerLost);
            fails(endpoint.recv_active(7), ErrorKind::PeerLost);
        });
    }
}

fn write_around_a_long_one(endpoint: &Endpoint) {
    endpoint.write(b"AAAA").unwrap();
    endpoint.flush().unwrap();
    drop(endpoint.start_write(vec![b'B'; LONG]));
    drop(endpoint.start_write(b"CCCC".to_vec()));
}

/// Reads in pieces of `room` until that fails, and then sees it go on failing.
fn read_to_the_error(endpoint: &Endpoint, room: usize) -> Vec<u8> {
    let (mut read, mut buffer) = (Vec::new(), vec![0; room]);
    while let Ok(count) = endpoint.read(&mut buffer) {
        assert_ne!(count, 0, "a clean end after {}", read.escape_ascii());
        read.extend(&buffer[..count]);
    }
    (0..3).for_each(|_| drop(fails(endpoint.read(&mut buffer), ErrorKind::PeerLost)));
    read
}

#[test]
fn a_stream_that_is_cut_in_a_long_write_gives_what_was_flushed_and_then_the_error() {
    for room in [3, 2 * LONG] {
        Job::pair().sides(sender(write_around_a_long_one), |rank| {
            kill_sender(rank);
            assert_eq!(read_to_the_error(rank.endpoint(), room), b"AAAA");
        });
        Job::pair().sides(
            |rank| {
                sender(write_around_a_long_one)(rank);
                rank.endpoint().abort();
            },
            |rank| {
                await_mark(rank);
                rank.barrier();
                await_end(rank.endpoint());
                assert_eq!(read_to_the_error(rank.endpoint(), room), b"AAAA");
            },
        );
    }
}

#[test]
fn reads_that_were_posted_ahead_do_not_end_past_lost_bytes() {
    Job::pair().set("UCX_RNDV_SCHEME", "am").sides(sender(write_around_a_long_one), |rank| {
        await_mark(rank);
        rank.freeze(0);
        let reads = [4, LONG, 4, 4].map(|room| rank.endpoint().start_read(vec![0; room]));
        let [first, rest @ ..] = reads;
        assert_eq!(first.wait().unwrap().0, b"AAAA");
        rank.kill(0);
        rest.into_iter().rev().for_each(|read| drop(fails(read.wait(), ErrorKind::PeerLost)));
    });
}

#[test]
fn an_abort_with_writes_that_never_left_is_no_clean_end() {
    Job::pair().sides(
        |rank| {
            let endpoint = rank.endpoint();
            endpoint.write(b"AAAA").and_then(|()| endpoint.flush()).unwrap();
            // The write waits behind a fence, for a get that the frozen peer does not answer.
            let key = ucxide::RemoteKey::from_bytes(&rank.hear(1)).unwrap();
            rank.freeze(1);
            drop(endpoint.start_get(vec![0; 8], &key));
            endpoint.fence().unwrap();
            drop(endpoint.start_write(b"BBBB".to_vec()));
            thread::sleep(GLANCE);
            endpoint.abort();
            rank.thaw(1);
        },
        |rank| {
            let _region = expose(rank, vec![0; 8].into(), ucxide::Access::Read);
            assert_eq!(read_to_the_error(rank.endpoint(), 64), b"AAAA");
        },
    );
}

#[test]
fn a_write_that_is_refused_ends_the_stream_before_later_ones() {
    Job::pair().set("UCX_MAX_ANNOUNCEMENTS", 1).sides(
        |rank| {
            let endpoint = rank.endpoint();
            let [first, refused] = [1, 2].map(|value| endpoint.start_write(vec![value; LONG]));
            let later = endpoint.start_write(vec![3; SHORT]);
            fails(refused.wait(), ErrorKind::Exhausted);
            assert_mentions(&fails(later.wait(), ErrorKind::Exhausted), &["earlier write"]);
            endpoint.send(MARK, &[]).unwrap();
            first.wait().unwrap();
        },
        |rank| {
            await_mark(rank);
            assert!(read_to_the_error(rank.endpoint(), LONG / 2) == vec![1; LONG]);
        },
    );
}

#[test]
fn a_write_that_waited_for_the_connection_and_is_then_refused_ends_the_stream_too() {
    Job::pair().unconnected().set("UCX_MAX_ANNOUNCEMENTS", 1).run(|rank| {
        let worker = rank.worker();
        let addresses = rank.addresses(worker);
        if rank.index() == 1 {
            let greeting = worker.start_claim(MARK).wait().unwrap();
            assert!(read_to_the_error(&greeting.reply(), LONG / 2) == vec![1; LONG]);
            return rank.barrier();
        }
        let endpoint = worker.connect(&addresses[1]).unwrap();
        let [first, refused] = [1, 2].map(|value| endpoint.start_write(vec![value; LONG]));
        let later = endpoint.start_write(vec![3; SHORT]);
        fails(refused.wait(), ErrorKind::Exhausted);
        assert_mentions(&fails(later.wait(), ErrorKind::Exhausted), &["earlier write"]);
        endpoint.send(MARK, &[]).unwrap();
        first.wait().unwrap();
        rank.barrier();
    });
}
