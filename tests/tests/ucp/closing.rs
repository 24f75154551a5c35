//! Closing endpoints, dropping handles, and exiting.

use std::any::Any;
use std::time::Duration;
use std::{fs, process};

use ucxide::{Access, Context, Endpoint, ErrorKind, RemoteKey, Request};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn a_close_delivers_all_that_was_sent_and_then_ends_the_peers_receives() {
    Job::pair().sides(
        |rank| {
            let endpoint = rank.endpoint();
            drop(endpoint.start_send(1, pattern::bytes(1, LONG)));
            (0..100).for_each(|number| drop(endpoint.start_send(2, vec![number])));
            let mut close = endpoint.start_close();
            assert!(!close.wait_for(GLANCE));
            rank.barrier();
            close.wait().unwrap();
            endpoint.close().unwrap();
            endpoint.flush().unwrap();
            fails(endpoint.send(1, &[0]), ErrorKind::Closed);
        },
        |rank| {
            let endpoint = rank.endpoint();
            let (named, mut any) = (endpoint.start_recv(3, vec![0]), rank.worker().start_claim(3));
            rank.barrier();
            pattern::check(1, &endpoint.start_recv(1, vec![0; LONG]).wait().unwrap().0);
            fails(named.wait(), ErrorKind::Closed);
            assert!(!any.test());
            for number in 0..100 {
                assert_eq!(endpoint.start_recv(2, vec![0]).wait().unwrap().0, [number]);
            }
            fails(endpoint.recv(2, &mut [0]), ErrorKind::Closed);
            fails(endpoint.send(2, &[0]), ErrorKind::Closed);
        },
    );
}

#[test]
fn both_sides_close_at_once() {
    Job::pair().unconnected().run(|rank| {
        for _ in 0..machine::count(20) {
            let worker = rank.context().worker().unwrap();
            let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
            endpoint.send(1, &[1]).unwrap();
            endpoint.recv(1, &mut [0]).unwrap();
            endpoint.close().unwrap();
        }
    });
}

#[test]
fn an_abort_fails_what_is_in_flight_on_both_sides() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        let (send, receive) =
            (endpoint.start_send(1, vec![1; LONG]), endpoint.start_recv(2, vec![0]));
        let flush = endpoint.start_flush();
        rank.until(|| endpoint.probe(1).unwrap().is_some());
        rank.barrier();
        if rank.index() == 0 {
            endpoint.abort();
        }
        fails(send.wait(), ErrorKind::Closed);
        fails(receive.wait(), ErrorKind::Closed);
        fails(flush.wait(), ErrorKind::Closed);
        let mut bytes = vec![0; LONG];
        fails(endpoint.recv(1, &mut bytes), ErrorKind::Closed);
        assert_all(&bytes, 0);
    });
}

#[test]
fn a_process_that_drops_its_handles_and_exits_straight_after_sending_loses_nothing() {
    let count = machine::count(3000);
    Job::pair().unconnected().set("UCX_CLOSE_TIMEOUT", "10m").sides(
        |rank| {
            {
                let worker = Context::new().unwrap().worker().unwrap();
                let endpoint = worker.connect(&rank.addresses(&worker)[1]).unwrap();
                (0..count).for_each(|_| drop(endpoint.start_send(1, vec![1; 1000])));
                drop(endpoint.start_send(2, pattern::bytes(1, LONG)));
            }
            process::exit(0);
        },
        |rank| {
            rank.addresses(rank.worker());
            for _ in 0..count {
                assert_all(&rank.worker().start_recv(1, vec![0; 1000]).wait().unwrap().0, 1);
            }
            pattern::check(1, &rank.worker().start_recv(2, vec![0; LONG]).wait().unwrap().0);
        },
    );
}

#[test]
fn a_flushed_message_can_be_received_after_its_sender_has_exited() {
    Job::pair().sides(
        |rank| {
            rank.endpoint().send(1, &pattern::bytes(1, SHORT)).unwrap();
            rank.endpoint().flush().unwrap();
            process::exit(0);
        },
        |rank| {
            fails(rank.endpoint().recv(2, &mut []), ErrorKind::PeerLost);
            pattern::check(1, &rank.endpoint().start_recv(1, vec![0; SHORT]).wait().unwrap().0);
        },
    );
}

#[test]
fn a_send_succeeds_although_its_receiver_leaves_straight_after_receiving() {
    for (length, drops_handles) in [(SHORT, true), (SHORT, false), (LONG, true), (LONG, false)] {
        Job::pair().unconnected().sides(
            |rank| {
                let endpoint = rank.worker().connect(&rank.addresses(rank.worker())[1]).unwrap();
                endpoint.send_sync(1, &pattern::bytes(1, length)).unwrap();
            },
            |rank| {
                let worker = Context::new().unwrap().worker().unwrap();
                rank.addresses(&worker);
                worker.start_recv(1, vec![0; length]).wait().unwrap();
                if drops_handles {
                    drop(worker);
                }
                process::exit(0);
            },
        );
    }
}

#[test]
fn a_long_send_fails_if_its_receiver_closes_without_it() {
    Job::pair().unconnected().sides(
        |rank| {
            let endpoint = rank.worker().connect(&rank.addresses(rank.worker())[1]).unwrap();
            fails(endpoint.send(1, &vec![1; LONG]), ErrorKind::Closed);
        },
        |rank| {
            let worker = rank.context().worker().unwrap();
            rank.addresses(&worker);
            rank.until(|| worker.probe(1).unwrap().is_some());
        },
    );
}

#[test]
fn handles_are_dropped_in_any_order_and_leave_no_descriptor_or_thread() {
    let entries = |folder| fs::read_dir(folder).unwrap().count();
    let usage = || (entries("/proc/self/fd"), entries("/proc/self/task"));
    Job::pair().unconnected().run(|rank| {
        let mut baseline = None;
        for round in 0..machine::count(16) {
            let context = Context::new().unwrap();
            let worker = context.worker().unwrap();
            let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
            let buffer = pattern::buffer(&context, usual(), 1, LONG);
            let region = context.register(buffer, Access::ReadWrite).unwrap();
            let key = ucxide::RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes()));
            let got = endpoint.start_get(context.allocate(usual(), 64).unwrap(), &key.unwrap());
            let got = got.wait().unwrap();
            endpoint.send(1, &[1]).unwrap();
            let mut handles: Vec<Box<dyn Any>> = vec![
                Box::new(worker.start_claim(1).wait().unwrap()),
                Box::new(worker.start_recv(2, region.clone())),
                Box::new(worker.listen("127.0.0.1:0").unwrap()),
                Box::new(worker.wakeup().unwrap()),
            ];
            handles.extend::<[Box<dyn Any>; 4]>([
                Box::new(context),
                Box::new(worker),
                Box::new(endpoint),
                Box::new(region),
            ]);
            rank.barrier();
            while !handles.is_empty() {
                handles.remove((round * 7 + round / 8 + rank.index()) % handles.len());
            }
            pattern::check_buffer(1, &got);
            drop(got);
            // The first round makes what lasts as long as the thread. Some may come only later.
            let (descriptors, threads) = *baseline.get_or_insert_with(usage);
            rank.until(|| usage().0 <= descriptors + 1 && usage().1 <= threads);
        }
    });
}

#[test]
fn a_synchronous_send_fails_if_it_reaches_a_worker_that_is_closing() {
    Job::new(1).unconnected().run(|_| {
        let settings = [("UCX_SERVICE_THREAD", "n"), ("UCX_CLOSE_TIMEOUT", "200ms")];
        let context = context_with(&settings).unwrap();
        let (sender, receiver) = (context.worker().unwrap(), context.worker().unwrap());
        let endpoint = sender.connect(&receiver.address()).unwrap();
        let mut connected = endpoint.start_flush();
        while !connected.test() {
            receiver.progress();
            std::thread::yield_now();
        }
        // The receiver stays open for as long as it lacks proof that this has arrived.
        receiver.endpoint(sender.id()).send(1, b"unproven").unwrap();
        let mut send = endpoint.start_send_sync(2, vec![0; SHORT]);
        assert!(!send.test());
        drop(receiver);
        fails(send.wait(), ErrorKind::Closed);
    });
}

type Start = fn(&Endpoint) -> Request<Vec<u8>>;

/// Each way of sending that ends only once the peer has received.
const AWAITING_RECEIPT: [Start; 4] = [
    |endpoint| endpoint.start_send(1, pattern::bytes(1, LONG)),
    |endpoint| endpoint.start_send_sync(2, pattern::bytes(2, SHORT)),
    |endpoint| endpoint.start_send_active(3, b"header", pattern::bytes(3, LONG)),
    |endpoint| endpoint.start_write(pattern::bytes(4, LONG)),
];

#[test]
fn two_sides_that_close_with_unreceived_sends_both_end_and_those_sends_fail() {
    Job::pair().unconnected().run(|rank| {
        for start in AWAITING_RECEIPT {
            // Both close at once, or rank 1 closes when rank 0 is already waiting.
            for delay in [Duration::ZERO, GLANCE] {
                let worker = rank.context().worker().unwrap();
                let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
                endpoint.flush().unwrap();
                rank.barrier();
                let mut send = start(&endpoint);
                rank.barrier();
                if rank.index() == 1 {
                    send.wait_for(delay);
                }
                assert!(endpoint.start_close().wait_for(patience()), "the close never ended");
                fails(send.wait(), ErrorKind::Closed);
                rank.barrier();
            }
        }
    });
}

#[test]
fn a_write_whose_read_is_posted_arrives_though_both_sides_close() {
    Job::pair().sides(
        |rank| {
            let endpoint = rank.endpoint();
            let key = RemoteKey::from_bytes(&rank.hear(1)).unwrap();
            // Until this is received, the peer's close stays open.
            let claimed = endpoint.start_claim(1).wait().unwrap();
            // The first access asks about its key, so the write is announced after the close is.
            let put = endpoint.start_put(vec![0; 8], &key);
            endpoint.fence().unwrap();
            let write = endpoint.start_write(vec![1; LONG]);
            let close = endpoint.start_close();
            put.wait().unwrap();
            write.wait().unwrap();
            drop((claimed, close.wait()));
        },
        |rank| {
            let endpoint = rank.endpoint();
            let region = rank.context().register(vec![0; 8].into(), Access::ReadWrite).unwrap();
            let read = endpoint.start_read_exact(vec![0; LONG]);
            let _send = endpoint.start_send_sync(1, vec![0; LONG]);
            let close = endpoint.start_close();
            rank.tell(0, &region.key().to_bytes());
            assert!(read.wait().unwrap().0 == vec![1; LONG]);
            drop(close.wait());
        },
    );
}

#[test]
fn every_kind_of_send_can_still_be_received_while_only_its_sender_closes() {
    Job::pair().sides(
        |rank| {
            let sends = AWAITING_RECEIPT.map(|start| start(rank.endpoint()));
            let mut close = rank.endpoint().start_close();
            assert!(!close.wait_for(GLANCE));
            rank.barrier();
            close.wait().unwrap();
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        },
        |rank| {
            let (endpoint, mut bytes) = (rank.endpoint(), vec![0; LONG]);
            rank.barrier();
            endpoint.recv(1, &mut bytes).unwrap();
            pattern::check(1, &bytes);
            endpoint.recv(2, &mut bytes).unwrap();
            pattern::check(2, &bytes[..SHORT]);
            endpoint.recv_active(3).unwrap().recv(&mut bytes).unwrap();
            pattern::check(3, &bytes);
            endpoint.read_exact(&mut bytes).unwrap();
            pattern::check(4, &bytes);
        },
    );
}
