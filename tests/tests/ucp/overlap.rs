//! Transfers go on while their sender computes, and makes no calls.

use std::sync::Arc;
use std::thread;

use ucxide::Endpoint;
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;
use crate::idling::assert_idle;

fn receive(endpoint: &Endpoint, seed: u64, length: usize) {
    pattern::check(seed, &endpoint.start_recv(seed, vec![0; length]).wait().unwrap().0);
}

#[test]
fn messages_of_any_length_arrive_before_their_sender_calls_again() {
    let lengths = || LENGTHS.into_iter().chain([machine::size(32 << 20)]);
    Job::pair().sides(
        |rank| {
            for length in lengths() {
                let start = |seed| rank.endpoint().start_send(seed, pattern::bytes(seed, length));
                let sends = [1, 2].map(start);
                rank.passive_barrier();
                sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            }
        },
        |rank| {
            for length in lengths() {
                (1..=2).for_each(|seed| receive(rank.endpoint(), seed, length));
                rank.barrier();
            }
        },
    );
}

#[test]
fn a_sender_that_has_left_sleeps_until_its_message_is_received() {
    Job::pair().sides(
        |rank| {
            let send = rank.endpoint().start_send(1, pattern::bytes(1, LONG));
            assert_idle();
            (0..2).for_each(|_| rank.passive_barrier());
            assert_idle();
            send.wait().unwrap();
        },
        |rank| {
            rank.barrier();
            receive(rank.endpoint(), 1, LONG);
            rank.barrier();
        },
    );
}

#[test]
fn a_sender_can_come_back_at_any_moment() {
    let rounds = machine::count(200) as u64;
    Job::pair().sides(
        |rank| {
            for round in 0..rounds {
                let send = rank.endpoint().start_send(round, pattern::bytes(round, LONG / 3));
                thread::sleep(std::time::Duration::from_micros(round * 37 % 1200));
                send.wait().unwrap();
            }
        },
        |rank| (0..rounds).for_each(|round| receive(rank.endpoint(), round, LONG / 3)),
    );
}

#[test]
fn one_workers_transfers_do_not_wait_for_anothers() {
    const BACKLOG: usize = 64;
    Job::pair().unconnected().run(|rank| {
        let [stalled, other] = [(); 2].map(|()| {
            let worker = rank.context().worker().unwrap();
            let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
            endpoint.flush().unwrap();
            endpoint
        });
        if rank.index() == 0 {
            let bytes = Arc::new(pattern::bytes(1, LONG));
            (0..BACKLOG).for_each(|_| drop(stalled.start_send(1, bytes.clone())));
            drop(other.start_send(2, pattern::bytes(2, LONG)));
        } else {
            receive(&stalled, 1, LONG);
            receive(&other, 2, LONG);
            (1..BACKLOG).for_each(|_| receive(&stalled, 1, LONG));
        }
        rank.passive_barrier();
    });
}
