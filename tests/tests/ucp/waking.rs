//! Each thread, future and event loop that waits on a worker is woken when it should be, whatever the
//! others do. Most tests run without the service thread, whose ticks would hide a lost wake-up.

use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::{fs, thread};

use ucxide::ErrorKind;
use ucxide_tests::{Job, Rank, machine};

use crate::asynchronous::runtime;
use crate::fixture::*;
use crate::idling::{assert_idle, sleep_until_ended};

const PING: u64 = 1000;

fn without_service_thread() -> Job {
    Job::pair().set("UCX_SERVICE_THREAD", "n")
}

/// Enough round trips, one after the other, for a thread that sleeps to start standing by.
fn ping_pong(rank: &Rank) -> usize {
    let rounds = machine::count(2000);
    for turn in 0..2 * rounds {
        if turn % 2 == rank.index() {
            rank.endpoint().send(PING, &[0; 8]).unwrap();
        } else {
            rank.endpoint().recv(PING, &mut [0; 8]).unwrap();
        }
    }
    rounds
}

fn receive_own(rank: &Rank, tag: u64) {
    let mut byte = [0];
    rank.endpoint().recv(tag, &mut byte).unwrap();
    assert_eq!(byte, [tag as u8]);
}

fn send_own(rank: &Rank, tag: u64) {
    rank.endpoint().send(tag, &[tag as u8]).unwrap();
}

/// How often the calling thread has gone to sleep.
fn sleeps() -> usize {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.map_or(0, |count| count.trim().parse().unwrap())
}

#[test]
fn blocked_threads_sleep_through_another_threads_messages() {
    const THREADS: u64 = 31;
    without_service_thread().sides(
        |rank| {
            ping_pong(rank);
            (0..THREADS).for_each(|tag| send_own(rank, tag));
        },
        |rank| {
            thread::scope(|scope| {
                let block = |tag| {
                    scope.spawn(move || {
                        receive_own(rank, tag);
                        sleeps()
                    })
                };
                let threads: Vec<_> = (0..THREADS).map(block).collect();
                thread::sleep(GLANCE);
                let rounds = ping_pong(rank);
                let mut sleeps: Vec<_> = threads.into_iter().map(|it| it.join().unwrap()).collect();
                sleeps.sort();
                // Starting and ending take some, and so does a turn as the leader.
                assert!(sleeps[sleeps.len() / 2] < 200 + rounds / 4, "{sleeps:?}");
            });
        },
    );
}

#[test]
fn blocked_threads_can_leave_in_any_order() {
    let orders = [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]];
    for spin in ["auto", "0"] {
        without_service_thread().set("UCX_WAIT_SPIN", spin).sides(
            |rank| {
                for tag in orders.into_iter().flatten() {
                    rank.hear(1);
                    send_own(rank, tag);
                }
            },
            |rank| {
                for order in orders {
                    thread::scope(|scope| {
                        let mut threads = [0, 1, 2, 3].map(|tag| {
                            let thread = scope.spawn(move || receive_own(rank, tag));
                            thread::sleep(GLANCE / 10);
                            Some(thread)
                        });
                        for tag in order {
                            rank.tell(0, &[]);
                            threads[tag as usize].take().unwrap().join().unwrap();
                        }
                    });
                }
            },
        );
    }
}

#[test]
fn a_blocked_thread_takes_over_and_sleeps_when_a_busy_one_stops_calling() {
    without_service_thread().sides(
        |rank| {
            ping_pong(rank);
            rank.hear(1);
            send_own(rank, 1);
        },
        |rank| {
            thread::scope(|scope| {
                scope.spawn(|| receive_own(rank, 1));
                thread::sleep(GLANCE);
                ping_pong(rank);
                assert_idle();
                rank.tell(0, &[]);
            });
        },
    );
}

#[test]
fn a_blocked_thread_receives_while_another_only_sends() {
    without_service_thread().sides(
        |rank| {
            let mut count = 0;
            while rank.endpoint().recv(PING, &mut [0]).unwrap().is_empty() {
                count += 1;
                if count == machine::count(2000) {
                    send_own(rank, 1);
                }
            }
        },
        |rank| {
            thread::scope(|scope| {
                let receiver = scope.spawn(|| receive_own(rank, 1));
                thread::sleep(GLANCE);
                while !receiver.is_finished() {
                    rank.endpoint().send(PING, &[]).unwrap();
                }
                rank.endpoint().send(PING, &[0]).unwrap();
            });
        },
    );
}

#[test]
fn a_future_is_woken_after_a_busy_thread_has_stopped_calling() {
    without_service_thread().sides(
        |rank| {
            ping_pong(rank);
            rank.hear(1);
            send_own(rank, 1);
        },
        |rank| {
            let runtime = runtime();
            let task = runtime.spawn(rank.endpoint().start_recv(1, vec![0]));
            thread::sleep(GLANCE);
            ping_pong(rank);
            rank.tell(0, &[]);
            assert_eq!(runtime.block_on(task).unwrap().unwrap().0, [1]);
        },
    );
}

#[test]
fn a_leader_whose_time_is_up_hands_over() {
    without_service_thread().sides(
        |rank| {
            rank.hear(1);
            send_own(rank, 1);
        },
        |rank| {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(GLANCE / 3);
                    assert!(!rank.endpoint().start_recv(2, vec![0]).wait_for(GLANCE / 3));
                    receive_own(rank, 1);
                });
                assert!(!rank.endpoint().start_recv(3, vec![0]).wait_for(GLANCE * 2));
                rank.tell(0, &[]);
            });
        },
    );
}

#[test]
fn an_event_loop_wakes_for_a_time_out() {
    without_service_thread().unconnected().set("UCX_CONNECT_TIMEOUT", "200ms").run(|rank| {
        let [worker, never_called] = [(); 2].map(|()| rank.context().worker().unwrap());
        let mut flush = worker.connect(&never_called.address()).unwrap().start_flush();
        sleep_until_ended(&mut worker.wakeup().unwrap(), &mut flush);
        assert_mentions(&fails(flush.wait(), ErrorKind::Unreachable), &["UCX_CONNECT_TIMEOUT"]);
    });
}

/// A waker that runs a closure.
struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll_once(future: &mut (impl Future + Unpin), on_wake: impl Fn() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(OnWake(on_wake)));
    assert!(Pin::new(future).poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn a_task_whose_request_is_waited_for_meanwhile_is_told_to_poll_it_again() {
    Job::new(1).run(|rank| {
        let (mut receive, is_woken) =
            (rank.worker().start_recv(1, vec![0]), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&is_woken);
        poll_once(&mut receive, move || flag.store(true, SeqCst));
        assert!(!receive.wait_for(GLANCE));
        assert!(is_woken.load(SeqCst));
    });
}

#[test]
fn a_waker_that_a_blocked_thread_runs_can_block_on_the_same_worker() {
    ["auto", "0"].into_iter().for_each(block_in_a_waker);
}

fn block_in_a_waker(spin: &str) {
    without_service_thread().set("UCX_WAIT_SPIN", spin).sides(
        |rank| {
            for tag in 1..=3 {
                rank.hear(1);
                send_own(rank, tag);
            }
        },
        |rank| {
            let (steps, taken) = mpsc::channel();
            let (mut first, endpoint) =
                (rank.endpoint().start_recv(1, vec![0]), rank.endpoint().clone());
            poll_once(&mut first, move || {
                steps.send(()).unwrap();
                endpoint.recv(2, &mut [0]).unwrap();
                steps.send(()).unwrap();
            });
            thread::scope(|scope| {
                scope.spawn(|| receive_own(rank, 3));
                thread::sleep(GLANCE);
                for _ in 0..2 {
                    rank.tell(0, &[]);
                    taken.recv().unwrap();
                }
                rank.tell(0, &[]);
            });
        },
    );
}

#[test]
fn a_leader_that_a_waker_makes_panic_hands_over() {
    without_service_thread().sides(
        |rank| {
            for tag in [1, 2] {
                rank.hear(1);
                send_own(rank, tag);
            }
        },
        |rank| {
            let (panicked, has_panicked) = mpsc::channel();
            let mut first = rank.endpoint().start_recv(1, vec![0]);
            poll_once(&mut first, move || {
                panicked.send(()).unwrap();
                std::panic::resume_unwind(Box::new(()));
            });
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                let leader = scope.spawn(|| {
                    let mut never = rank.endpoint().start_recv(3, vec![0]);
                    while !is_over.load(SeqCst) {
                        never.wait_for(ucxide_tests::idling::window());
                    }
                });
                thread::sleep(GLANCE);
                // On a slow machine this thread can come to lead, and to run the waker.
                let follower = scope.spawn(|| receive_own(rank, 2));
                thread::sleep(GLANCE);
                rank.tell(0, &[]);
                has_panicked.recv().unwrap();
                rank.tell(0, &[]);
                drop(follower.join());
                is_over.store(true, SeqCst);
                drop(leader.join());
            });
        },
    );
}
