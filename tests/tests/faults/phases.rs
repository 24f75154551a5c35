//! A peer is killed or frozen while requests are in every phase.

use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};
use ucxide::{Access, ErrorKind, Memory};
use ucxide_tests::loss::{Fault, Loss};
use ucxide_tests::{Job, machine};

use crate::fixture::*;

pub fn timeout() -> Duration {
    machine::time(Duration::from_secs(2))
}

/// A pair whose rank 0 reports silence within [`timeout`]. With frequent rounds, a peer that a loaded
/// machine holds up has most of that time to answer.
pub fn watchful() -> Job {
    let job = Job::pair().set_on(0, "UCX_KEEPALIVE_INTERVAL", (timeout() / 20).as_secs_f64());
    job.set_on(0, "UCX_KEEPALIVE_TIMEOUT", timeout().as_secs_f64())
}

#[test]
fn a_killed_peer_ends_every_request_with_no_keepalive() {
    for loss in Loss::both_ways(machine::time(Duration::from_secs(10))) {
        loss.run(Job::pair().set("UCX_KEEPALIVE_INTERVAL", "inf"), Fault::Kill);
    }
}

#[test]
fn a_frozen_peer_ends_every_request_and_the_two_reconnect() {
    for loss in Loss::both_ways(machine::time(Duration::from_secs(10))) {
        loss.run(watchful(), Fault::Freeze);
    }
}

#[test]
fn a_killed_peer_whose_forked_child_keeps_its_sockets_open_counts_as_frozen() {
    watchful().sides(
        |rank| {
            rank.barrier();
            rank.kill(1);
            assert_mentions(
                &fails(rank.endpoint().recv(1, &mut []), ErrorKind::PeerLost),
                &["UCX_KEEPALIVE_TIMEOUT"],
            );
            // The closing barrier would wait for the child, which waits for this process.
            std::process::exit(0);
        },
        |rank| {
            let watcher = Pid::from_raw(rank.pid(0) as i32).unwrap();
            // SAFETY: the child makes only system calls.
            if unsafe { libc::fork() } == 0 {
                let start = Instant::now();
                while test_kill_process(watcher).is_ok() && start.elapsed() < 2 * patience() {
                    std::thread::sleep(GLANCE);
                }
                // SAFETY: the child ends here.
                unsafe { libc::_exit(0) }
            }
            rank.barrier();
            rank.barrier();
        },
    );
}

fn only_puts(length: usize) {
    watchful().over("mm").sides(
        |rank| {
            let _region = expose(rank, zeros(rank, Memory::HOST, length), Access::Write);
            rank.endpoint().recv(1, &mut []).unwrap();
        },
        |rank| {
            let (key, bytes, start) = (hear_key(rank), vec![1; length], Instant::now());
            while start.elapsed() < timeout() * 3 / 2 {
                rank.endpoint().put(&bytes, &key).unwrap();
            }
            rank.endpoint().send(1, &[]).unwrap();
        },
    );
}

#[test]
fn a_peer_that_only_puts_and_so_never_waits_is_not_declared_dead() {
    only_puts(8);
}

#[test]
fn a_peer_whose_long_puts_keep_its_worker_locked_is_not_declared_dead() {
    only_puts(16 << 20);
}
