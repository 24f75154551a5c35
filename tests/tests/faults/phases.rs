//! A peer is killed or frozen while requests are in every phase.

use std::io::{Read, pipe};
use std::time::{Duration, Instant};

use ucxide::{Access, ErrorKind, Memory};
use ucxide_tests::loss::Loss;
use ucxide_tests::{Job, machine};

use crate::fixture::*;

/// A pair whose rank 0 reports silence within `timeout`. With frequent rounds, a peer that a loaded
/// machine holds up has most of that time to answer.
pub fn watchful(timeout: &str) -> Job {
    let job = Job::pair().set_on(0, "UCX_KEEPALIVE_INTERVAL", "100ms");
    job.set_on(0, "UCX_KEEPALIVE_TIMEOUT", timeout)
}

#[test]
fn a_killed_peer_ends_every_request_with_no_keepalive() {
    for loss in Loss::both_ways(machine::time(Duration::from_secs(10))) {
        let job = Job::pair().set("UCX_KEEPALIVE_INTERVAL", "inf");
        job.run(|rank| loss.play(rank, || rank.kill(1), None));
    }
}

#[test]
fn a_frozen_peer_ends_every_request_and_the_two_reconnect() {
    for loss in Loss::both_ways(Duration::from_secs(10)) {
        watchful("2s").run(|rank| loss.play(rank, || rank.freeze(1), Some(&|| rank.thaw(1))));
    }
}

#[test]
fn a_killed_peer_whose_forked_child_keeps_its_sockets_open_counts_as_frozen() {
    watchful("2s").sides(
        |rank| {
            rank.barrier();
            rank.kill(1);
            assert_mentions(
                &fails(rank.endpoint().recv(1, &mut []), ErrorKind::PeerLost),
                &["UCX_KEEPALIVE_TIMEOUT"],
            );
        },
        |rank| {
            let (mut parent_alive, writer) = pipe().unwrap();
            // SAFETY: the child makes only system calls.
            if unsafe { libc::fork() } == 0 {
                drop(writer);
                parent_alive.read_exact(&mut [0]).ok();
                std::thread::sleep(Duration::from_secs(6));
                // SAFETY: the child ends here.
                unsafe { libc::_exit(0) }
            }
            rank.barrier();
            rank.barrier();
        },
    );
}

fn only_puts(length: usize) {
    watchful("1500ms").over("mm").sides(
        |rank| {
            let _region = expose(rank, zeros(rank, Memory::HOST, length), Access::Write);
            rank.endpoint().recv(1, &mut []).unwrap();
        },
        |rank| {
            let (key, bytes, start) = (hear_key(rank), vec![1; length], Instant::now());
            while start.elapsed() < Duration::from_millis(2500) {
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
