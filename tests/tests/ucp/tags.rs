//! Matching tagged messages.

use ucxide::{ErrorKind, Tags};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn a_mask_takes_the_oldest_message_that_fits() {
    Job::pair().sides(
        |rank| {
            for tag in [0x21, 0x11, 0x12, u64::MAX, 0] {
                rank.endpoint().send(tag, &tag.to_le_bytes()).unwrap();
            }
            rank.endpoint().flush().unwrap();
            rank.barrier();
        },
        |rank| {
            rank.barrier();
            let tens = Tags::masked(0x1f, 0xf0);
            let wanted = [0.into(), tens, tens, Tags::ANY, Tags::ANY];
            for (tags, expected) in wanted.into_iter().zip([0, 0x11, 0x12, 0x21, u64::MAX]) {
                let mut bytes = [0; 8];
                let message = rank.worker().recv(tags, &mut bytes).unwrap();
                assert_eq!((message.tag(), u64::from_le_bytes(bytes)), (expected, expected));
                assert_eq!(message.sender(), rank.endpoint().peer());
            }
        },
    );
}

#[test]
fn receives_are_matched_in_the_order_posted_whatever_their_filters() {
    Job::pair().sides(
        |rank| {
            rank.barrier();
            (0..6).for_each(|number| rank.endpoint().send(5, &[number]).unwrap());
        },
        |rank| {
            let (worker, endpoint, odd) = (rank.worker(), rank.endpoint(), Tags::masked(1, 1));
            let requests = [
                endpoint.start_recv(5, vec![9]),
                worker.start_recv(Tags::ANY, vec![9]),
                worker.start_recv(5, vec![9]),
                endpoint.start_recv(odd, vec![9]),
                endpoint.start_recv(5, vec![9]),
                worker.start_recv(odd, vec![9]),
            ];
            rank.barrier();
            for (number, request) in (0..).zip(requests) {
                assert_eq!(request.wait().unwrap().0, [number]);
            }
        },
    );
}

#[test]
fn order_holds_across_lengths_whether_receives_come_early_or_late() {
    let lengths = [LONG, 0, SHORT, 70_000, 1, LONG, 9000, 250_000, SHORT];
    Job::pair().run(|rank| {
        for posted_first in [true, false] {
            let endpoint = rank.endpoint();
            let post = || lengths.map(|_| endpoint.start_recv(1, vec![0; LONG]));
            let early = posted_first.then(post);
            rank.barrier();
            let sends: Vec<_> = (0..)
                .zip(lengths)
                .map(|(seed, length)| endpoint.start_send(1, pattern::bytes(seed, length)))
                .collect();
            endpoint.send(2, &[0]).unwrap();
            endpoint.recv(2, &mut [0]).unwrap();
            for (seed, receive) in early.unwrap_or_else(post).into_iter().enumerate() {
                let (bytes, message) = receive.wait().unwrap();
                assert_eq!(message.len(), lengths[seed]);
                pattern::check(seed as u64, &bytes[..message.len()]);
                assert_all(&bytes[message.len()..], 0);
            }
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
    });
}

#[test]
fn an_endpoint_receives_only_from_its_own_peer() {
    Job::new(3).run(|rank| {
        for sender in [1, 2] {
            if rank.index() == sender {
                rank.endpoint_to(0).send(7, &[sender as u8]).unwrap();
                rank.endpoint_to(0).flush().unwrap();
            }
            rank.barrier();
        }
        if rank.index() == 0 {
            let mut byte = [0];
            rank.endpoint_to(2).recv(7, &mut byte).unwrap();
            assert_eq!(byte, [2]);
            assert!(rank.endpoint_to(2).probe(7).unwrap().is_none());
            let message = rank.worker().recv(7, &mut byte).unwrap();
            assert_eq!((byte, message.sender()), ([1], rank.endpoint_to(1).peer()));
        }
    });
}

#[test]
fn a_probe_leaves_a_message_and_a_claim_hides_it() {
    Job::pair().sides(
        |rank| {
            for length in LENGTHS {
                rank.barrier();
                rank.endpoint().send(3, &pattern::bytes(1, length)).unwrap();
            }
        },
        |rank| {
            let worker = rank.worker();
            for length in LENGTHS {
                assert!(worker.claim(3).unwrap().is_none());
                rank.barrier();
                rank.until(|| worker.probe(Tags::ANY).unwrap().is_some());
                assert!(worker.probe(4).unwrap().is_none());
                let probed = worker.probe(3).unwrap().unwrap();
                assert_eq!((probed.tag(), probed.len()), (3, length));

                let incoming = worker.claim(3).unwrap().unwrap();
                assert!(worker.probe(3).unwrap().is_none());
                assert!(!worker.start_recv(3, vec![0; length]).test());
                let mut bytes = vec![0; incoming.message().len()];
                assert_eq!(incoming.recv(&mut bytes).unwrap().len(), length);
                pattern::check(1, &bytes);
            }
        },
    );
}

#[test]
fn a_claim_that_is_dropped_completes_its_send() {
    Job::pair().sides(
        |rank| {
            for length in LENGTHS {
                rank.endpoint().send_sync(3, &vec![1; length]).unwrap();
            }
        },
        |rank| {
            for length in LENGTHS {
                assert_eq!(rank.worker().start_claim(3).wait().unwrap().message().len(), length);
            }
        },
    );
}

#[test]
fn a_synchronous_send_ends_only_once_it_is_matched() {
    Job::pair().sides(
        |rank| {
            for length in LENGTHS {
                let mut send = rank.endpoint().start_send_sync(1, pattern::bytes(2, length));
                rank.barrier();
                assert!(!send.wait_for(GLANCE));
                rank.barrier();
                send.wait().unwrap();
            }
        },
        |rank| {
            for length in LENGTHS {
                rank.until(|| rank.worker().probe(1).unwrap().is_some());
                rank.barrier();
                rank.barrier();
                let (bytes, _) = rank.worker().start_recv(1, vec![0; length]).wait().unwrap();
                pattern::check(2, &bytes);
            }
        },
    );
}

#[test]
fn a_message_that_is_too_long_is_consumed_and_writes_nothing() {
    let cases = || LENGTHS.into_iter().flat_map(|length| [(length, true), (length, false)]);
    Job::pair().sides(
        |rank| {
            for (length, _) in cases() {
                rank.barrier();
                rank.endpoint().send(1, &vec![1; length]).unwrap();
                rank.endpoint().send(1, &[2]).unwrap();
            }
        },
        |rank| {
            for (length, posted_first) in cases() {
                let post = || rank.worker().start_recv(1, vec![7; length - 1]);
                let early = posted_first.then(post);
                rank.barrier();
                rank.until(|| posted_first || rank.worker().probe(1).unwrap().is_some());
                let failure = early.unwrap_or_else(post).wait().unwrap_err();
                assert_eq!(failure.error().kind(), ErrorKind::Truncated);
                assert_mentions(&failure.to_string(), &[&length.to_string()]);
                assert_all(&failure.into_buffer().unwrap(), 7);
                assert_eq!(rank.worker().recv(1, &mut [0; 4]).unwrap().len(), 1);
            }
        },
    );
}

#[test]
fn a_worker_sends_to_itself() {
    for job in [Job::new(1), Job::new(1).once().also("self")] {
        job.run(|rank| {
            let endpoint = rank.worker().connect(&rank.worker().address()).unwrap();
            for (memory, length) in memories().into_iter().flat_map(|m| LENGTHS.map(|l| (m, l))) {
                let send = endpoint.start_send_sync(1, filled(rank, memory, 4, length));
                let receive = endpoint.start_recv(1, zeros(rank, memory, length));
                let (buffer, message) = receive.wait().unwrap();
                assert_eq!(message.sender(), rank.worker().id());
                pattern::check_buffer(4, &buffer);
                send.wait().unwrap();
            }
            endpoint.close().unwrap();
        });
    }
}

#[test]
fn all_ranks_exchange_with_each_other_at_once() {
    Job::new(4).run(|rank| {
        let others = || (0..4).filter(|&other| other != rank.index());
        for round in 0..machine::count(12) {
            let (length, memory) = (LENGTHS[round % 3], memories()[round % 2]);
            let seed = |from: usize, to: usize| (round * 16 + from * 4 + to) as u64;
            let send = |to| {
                let buffer = filled(rank, memory, seed(rank.index(), to), length);
                rank.endpoint_to(to).start_send(0, buffer)
            };
            let sends: Vec<_> = others().map(send).collect();
            for from in others() {
                let mut buffer = zeros(rank, memory, length);
                rank.endpoint_to(from).recv(0, &mut buffer).unwrap();
                pattern::check_buffer(seed(from, rank.index()), &buffer);
            }
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
    });
}
