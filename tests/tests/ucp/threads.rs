//! Several threads in one process.

use std::thread;

use ucxide::{Endpoint, ErrorKind};
use ucxide_tests::{Job, Rank, machine, pattern};

use crate::fixture::*;

fn ping_pong(rank: &Rank, endpoint: &Endpoint, tag: u64) {
    for round in 0..machine::count(60) {
        let (seed, length) = (tag * 1000 + round as u64, [SHORT, 20_001, 300_000][round % 3]);
        let memory = memories()[round / 6 % 2];
        if rank.index() == round % 2 {
            endpoint.send(tag, &filled(rank, memory, seed, length)).unwrap();
        } else {
            let mut buffer = zeros(rank, memory, length);
            endpoint.recv(tag, &mut buffer).unwrap();
            pattern::check_buffer(seed, &buffer);
        }
    }
}

#[test]
fn threads_block_on_one_worker() {
    for spin in ["auto", "0"] {
        Job::pair().set("UCX_WAIT_SPIN", spin).run(|rank| {
            thread::scope(|scope| {
                for tag in 0..4 {
                    scope.spawn(move || ping_pong(rank, rank.endpoint(), tag));
                }
            });
        });
    }
}

#[test]
fn each_thread_has_a_worker_with_tags_of_its_own() {
    Job::pair().unconnected().run(|rank| {
        let workers = [0; 4].map(|_| rank.context().worker().unwrap());
        let addresses = workers.each_ref().map(|worker| rank.addresses(worker).remove(rank.peer()));
        thread::scope(|scope| {
            for (worker, address) in workers.iter().zip(&addresses) {
                scope.spawn(|| ping_pong(rank, &worker.connect(address).unwrap(), 0));
            }
        });
        rank.barrier();
    });
}

#[test]
fn an_abort_on_one_thread_ends_a_blocking_call_on_another() {
    Job::pair().sides(
        |rank| {
            thread::scope(|scope| {
                scope.spawn(|| fails(rank.endpoint().recv(1, &mut [0]), ErrorKind::Closed));
                scope.spawn(|| fails(rank.endpoint().send(1, &vec![0; LONG]), ErrorKind::Closed));
                thread::sleep(GLANCE);
                rank.endpoint().abort();
            });
        },
        |_| {},
    );
}
