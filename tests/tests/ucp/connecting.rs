//! Connecting by address.

use ucxide::ErrorKind;
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn only_one_side_connects_and_may_send_at_once() {
    Job::pair().unconnected().sides(
        |rank| {
            let endpoint = rank.worker().connect(&rank.addresses(rank.worker())[1]).unwrap();
            let sends = LENGTHS.map(|length| endpoint.start_send(1, pattern::bytes(1, length)));
            endpoint.recv(2, &mut [0]).unwrap();
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        },
        |rank| {
            rank.addresses(rank.worker());
            let messages = LENGTHS.map(|length| {
                let (bytes, message) = rank.worker().start_recv(1, vec![0; length]).wait().unwrap();
                pattern::check(1, &bytes);
                message
            });
            rank.worker().endpoint(messages[0].sender()).send(2, &[0]).unwrap();
        },
    );
}

#[test]
fn workers_that_connect_at_once_lose_and_repeat_nothing() {
    Job::pair().unconnected().run(|rank| {
        for round in 0..machine::count(30) {
            let worker = rank.context().worker().unwrap();
            let address = &rank.addresses(&worker)[rank.peer()];
            (0..round * rank.index() * 5).for_each(|_| _ = worker.progress());
            let endpoint = worker.connect(address).unwrap();
            (0..4).for_each(|number| drop(endpoint.start_send(0, vec![number])));
            for number in 0..4 {
                assert_eq!(endpoint.start_recv(0, vec![9]).wait().unwrap().0, [number]);
            }
            endpoint.flush().unwrap();
            rank.barrier();
            assert!(worker.probe(0).unwrap().is_none());
        }
    });
}

#[test]
fn either_side_reconnects_straight_after_a_close_or_an_abort() {
    Job::pair().unconnected().run(|rank| {
        let (worker, address) = (rank.worker(), &rank.addresses(rank.worker())[rank.peer()]);
        for round in 0..machine::count(24) as u64 {
            if rank.index() as u64 == round / 4 % 2 {
                let endpoint = worker.connect(address).unwrap();
                endpoint.send_sync(round, &pattern::bytes(round, LONG)).unwrap();
                if round % 2 == 0 {
                    endpoint.close().unwrap()
                } else {
                    endpoint.abort()
                }
                fails(endpoint.send(0, &[0]), ErrorKind::Closed);
            } else {
                let (bytes, message) = worker.start_recv(round, vec![0; LONG]).wait().unwrap();
                pattern::check(round, &bytes);
                if round % 4 == 3 {
                    // This side dials next, and would be given the endpoint that is about to end.
                    let old = worker.endpoint(message.sender());
                    assert!(old.recv(u64::MAX, &mut []).is_err());
                }
            }
        }
    });
}

#[test]
fn a_worker_that_has_gone_is_unreachable() {
    Job::pair().unconnected().set("UCX_CONNECT_TIMEOUT", "2s").run(|rank| {
        let addresses = rank.addresses(&rank.context().worker().unwrap());
        rank.barrier();
        let sent = rank.worker().connect(&addresses[rank.peer()]).and_then(|to| to.send(0, &[0]));
        fails(sent, ErrorKind::Unreachable);
        assert!(rank.worker().endpoint(addresses[rank.peer()].worker()).send(0, &[0]).is_err());
    });
}

#[test]
fn many_workers_talk_to_one() {
    let count = machine::count(40);
    Job::pair().unconnected().sides(
        |rank| {
            let address = &rank.addresses(rank.worker())[1];
            let connect = |_| rank.context().worker().unwrap().connect(address).unwrap();
            let endpoints: Vec<_> = (0..count).map(connect).collect();
            (0..).zip(&endpoints).for_each(|(tag, endpoint)| endpoint.send(tag, &[]).unwrap());
            for (tag, endpoint) in (0..).zip(&endpoints) {
                assert_eq!(endpoint.recv(ucxide::Tags::ANY, &mut []).unwrap().tag(), tag);
            }
        },
        |rank| {
            rank.addresses(rank.worker());
            for tag in (0..count as u64).rev() {
                let sender = rank.worker().recv(tag, &mut []).unwrap().sender();
                rank.worker().endpoint(sender).send(tag, &[]).unwrap();
            }
        },
    );
}
