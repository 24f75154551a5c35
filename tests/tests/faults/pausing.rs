//! Peers that are busy, or are suspended together, are not taken for dead.

use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use ucxide::{Access, Blocks};
use ucxide_tests::{Job, Rank, machine};

use crate::fixture::*;
use crate::phases::{timeout, watchful};

/// Confines this thread, and those that it starts from now on, to one processor.
fn share_one_processor() {
    let mut processors = CpuSet::new();
    processors.set(sched_getcpu());
    sched_setaffinity(None, &processors).unwrap();
}

#[test]
fn a_peer_that_only_makes_short_gets_is_not_declared_dead() {
    const WORDS: usize = 1000;
    // Over sm a get needs nothing of its target. On one processor the service thread runs only by
    // interrupting the getter, which is nearly always inside a call.
    watchful().over("sm").unconnected().run(|rank| {
        share_one_processor();
        rank.connect();
        let endpoint = rank.endpoint();
        if rank.index() == 0 {
            let _region = expose(rank, vec![1; 256 * WORDS].into(), Access::Read);
            endpoint.recv(1, &mut []).unwrap();
            return;
        }
        let (mut words, mut bytes) = (Blocks::new(), vec![0; 8 * WORDS]);
        words.push_strided(&hear_key(rank), 0, 8, 256, WORDS).unwrap();
        let start = Instant::now();
        while start.elapsed() < timeout() * 2 {
            endpoint.get(&mut bytes, &words).unwrap();
        }
        assert_all(&bytes, 1);
        endpoint.send(1, &[]).unwrap();
    });
}

/// The rank that stops and continues the other two, as a scheduler does.
const SCHEDULER: usize = 2;

/// Lets each of the two begin to connect while the other is frozen, and then leaves both frozen.
fn suspend_in_the_handshake(rank: &Rank, pause: Duration) {
    rank.freeze(0);
    for dialler in [1, 0] {
        rank.thaw(dialler);
        rank.tell(dialler, &[]);
        rank.passive_hear(dialler);
        rank.freeze(dialler);
    }
    thread::sleep(pause);
    rank.thaw(0);
    rank.thaw(1);
}

fn connect_across_a_suspension(transports: &str) {
    let limit = machine::time(Duration::from_secs(2));
    let job = Job::new(3).over(transports).set("UCX_CONNECT_TIMEOUT", limit.as_secs_f64());
    job.unconnected().run(|rank| {
        let addresses = rank.addresses(rank.worker());
        rank.barrier();
        if rank.index() == SCHEDULER {
            return suspend_in_the_handshake(rank, limit * 5 / 4);
        }
        rank.passive_hear(SCHEDULER);
        let endpoint = rank.worker().connect(&addresses[1 - rank.index()]).unwrap();
        let mut receive = endpoint.start_recv(1, vec![0]);
        let send = endpoint.start_send(1, vec![7]);
        receive.wait_for(GLANCE);
        rank.tell(SCHEDULER, &[]);
        assert_eq!(receive.wait().unwrap().0, [7]);
        send.wait().unwrap();
    });
}

#[test]
fn two_peers_that_are_suspended_in_their_handshake_connect_over_shm() {
    connect_across_a_suspension("sm");
}

#[test]
fn two_peers_that_are_suspended_in_their_handshake_connect_over_tcp() {
    connect_across_a_suspension("tcp");
}
