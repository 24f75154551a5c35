//! A peer is killed or frozen while requests are in every phase.

use std::io::{Read, pipe};
use std::time::{Duration, Instant};

use ucxide::{Access, ErrorKind, Memory};
use ucxide_tests::loss::Loss;
use ucxide_tests::{Job, machine};

use crate::fixture::*;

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
        let job = Job::pair().set_on(0, "UCX_KEEPALIVE_TIMEOUT", "2s");
        job.run(|rank| loss.play(rank, || rank.freeze(1), Some(&|| rank.thaw(1))));
    }
}

#[test]
fn a_killed_peer_whose_forked_child_keeps_its_sockets_open_counts_as_frozen() {
    Job::pair().set_on(0, "UCX_KEEPALIVE_TIMEOUT", "1s").sides(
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
                std::thread::sleep(Duration::from_secs(4));
                // SAFETY: the child ends here.
                unsafe { libc::_exit(0) }
            }
            rank.barrier();
            rank.barrier();
        },
    );
}

#[test]
fn a_peer_that_only_puts_and_so_never_waits_is_not_declared_dead() {
    Job::pair().over("mm").set_on(0, "UCX_KEEPALIVE_TIMEOUT", "1500ms").sides(
        |rank| {
            let _region = expose(rank, zeros(rank, Memory::HOST, 8), Access::Write);
            rank.endpoint().recv(1, &mut []).unwrap();
        },
        |rank| {
            let (key, start) = (hear_key(rank), Instant::now());
            while start.elapsed() < Duration::from_millis(2500) {
                rank.endpoint().put(&[1; 8], &key).unwrap();
            }
            rank.endpoint().send(1, &[]).unwrap();
        },
    );
}
