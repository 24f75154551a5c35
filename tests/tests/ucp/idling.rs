//! Waiting costs no CPU time, and no wake-up is lost.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use ucxide::{Owned, Request, Wakeup, WorkerOptions};
use ucxide_tests::idling::{come_to_rest, rest_during, window};
use ucxide_tests::{Job, Rank, machine};

use crate::asynchronous::runtime;
use crate::fixture::*;

/// A loaded machine only lowers the share of a core, and a process that spins takes far more.
const MOST: f64 = 0.1;

/// Asserts that the process comes to rest while this thread makes no calls.
#[track_caller]
pub fn assert_idle() {
    come_to_rest(MOST, || thread::sleep(window()));
}

/// An event loop with no time limit of its own, so that a lost wake-up hangs.
pub fn sleep_until_ended<B: Owned, O>(wakeup: &mut Wakeup, request: &mut Request<B, O>) {
    while !request.test() {
        if wakeup.arm().unwrap() {
            poll(&mut [PollFd::new(&wakeup.as_fd(), PollFlags::IN)], None).ok();
        }
    }
}

fn sleep_until_done<B: Owned, O: ucxide::Output<B>>(
    wakeup: &mut Wakeup,
    mut request: Request<B, O>,
) -> O {
    sleep_until_ended(wakeup, &mut request);
    request.wait().unwrap()
}

#[test]
fn blocking_calls_futures_and_event_loops_sleep() {
    Job::pair().sides(
        |rank| {
            for _ in 0..3 {
                assert_idle();
                rank.passive_hear(1);
                rank.endpoint().send(1, &[]).unwrap();
            }
        },
        |rank| {
            let (runtime, mut wakeup) = (runtime(), rank.worker().wakeup().unwrap());
            let (receive, wake) =
                (|| rank.worker().start_recv(1, Vec::new()), || rank.tell(0, &[]));
            rest_during(MOST, || drop(receive().wait().unwrap()), wake);
            rest_during(MOST, || drop(runtime.block_on(receive()).unwrap()), wake);
            rest_during(MOST, || drop(sleep_until_done(&mut wakeup, receive())), wake);
        },
    );
}

#[test]
fn a_sender_sleeps_while_its_queue_is_full_and_after_its_peer_has_died() {
    Job::pair().set("UCX_EAGER_WINDOW", "64m").set("UCX_RNDV_THRESH", "inf").sides(
        |rank| {
            rank.freeze(1);
            let bytes = std::sync::Arc::new(vec![1; 60_000]);
            (0..500).for_each(|_| drop(rank.endpoint().start_send(1, bytes.clone())));
            let mut flush = rank.endpoint().start_flush();
            come_to_rest(MOST, || assert!(!flush.wait_for(window())));
            rank.kill(1);
            assert!(flush.wait().is_err());
            come_to_rest(MOST, || assert!(!rank.worker().start_claim(1).wait_for(window())));
        },
        |_| {},
    );
}

#[test]
fn background_progress_sleeps_after_its_peer_has_closed() {
    Job::pair().unconnected().run(|rank| {
        let options = WorkerOptions::default().background_progress(true);
        let worker = rank.context().worker_with(options).unwrap();
        let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
        endpoint.flush().unwrap();
        rank.barrier();
        endpoint.close().unwrap();
        assert_idle();
    });
}

/// A ping-pong whose pauses fall on either side of the moment when the peer goes to sleep.
fn jittery_ping_pong(
    rank: &Rank,
    mut finish: impl FnMut(Request<Vec<u8>, (Vec<u8>, ucxide::Message)>),
) {
    for round in 0..machine::count(400) as u64 {
        if rank.index() as u64 == round % 2 {
            thread::sleep(Duration::from_micros(round * 37 % 300));
            let length = if round % 16 < 2 { LONG / 3 } else { SHORT };
            drop(rank.endpoint().start_send(round, vec![1; length]));
        } else {
            finish(rank.endpoint().start_recv(round, vec![0; LONG / 3]));
        }
    }
}

#[test]
fn an_event_loop_misses_no_wake_up() {
    for service_thread in ["y", "n"] {
        Job::pair().set("UCX_SERVICE_THREAD", service_thread).run(|rank| {
            let mut wakeup = rank.worker().wakeup().unwrap();
            jittery_ping_pong(rank, |receive| {
                let (bytes, message) = sleep_until_done(&mut wakeup, receive);
                assert_all(&bytes[..message.len()], 1);
            });
        });
    }
}

#[test]
fn a_future_misses_no_wake_up() {
    Job::pair().set("UCX_SERVICE_THREAD", "n").run(|rank| {
        let runtime = runtime();
        jittery_ping_pong(rank, |receive| {
            let (bytes, message) = runtime.block_on(receive).unwrap();
            assert_all(&bytes[..message.len()], 1);
        });
    });
}
