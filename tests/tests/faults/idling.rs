//! Every way of waiting takes under a hundredth of a core.

use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use ucxide_tests::idling::rest_during;
use ucxide_tests::{Job, Rank};

fn assert_idle(rank: &Rank, name: &str, wait: impl FnOnce() + Send, wake: impl FnOnce()) {
    let share = rest_during(0.01, wait, wake);
    rank.record(&format!("{name} takes {:.2}% of a core", share * 100.0));
}

#[test]
fn every_way_of_waiting_takes_under_a_hundredth_of_a_core() {
    let job = Job::pair().set("UCX_EAGER_WINDOW", "64m").set("UCX_RNDV_THRESH", "inf");
    job.sides(
        |rank| {
            let (worker, endpoint) = (rank.worker(), rank.endpoint());
            let (receive, wake) = (|| worker.start_recv(1, Vec::new()), || rank.tell(1, &[]));
            assert_idle(rank, "a blocking call", || drop(receive().wait().unwrap()), wake);
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            assert_idle(rank, "a future", || drop(runtime.block_on(receive()).unwrap()), wake);
            let event_loop = || {
                let (mut wakeup, mut request) = (worker.wakeup().unwrap(), receive());
                while !request.test() {
                    if wakeup.arm().unwrap() {
                        poll(&mut [PollFd::new(&wakeup.as_fd(), PollFlags::IN)], None).ok();
                    }
                }
            };
            assert_idle(rank, "an event loop", event_loop, wake);

            rank.freeze(1);
            let bytes = Arc::new(vec![1; 60_000]);
            (0..500).for_each(|_| drop(endpoint.start_send(2, bytes.clone())));
            assert_idle(
                rank,
                "a full queue",
                || drop(endpoint.flush().unwrap_err()),
                || rank.kill(1),
            );
            let from_itself = || worker.connect(&worker.address()).unwrap().send(1, &[]).unwrap();
            assert_idle(
                rank,
                "a wait after a death",
                || drop(receive().wait().unwrap()),
                from_itself,
            );
        },
        |rank| loop {
            rank.passive_hear(0);
            rank.endpoint().send(1, &[]).unwrap();
        },
    );
}
