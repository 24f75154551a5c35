//! Models of waiting. In each, a wake-up or a hand-over that is lost leaves a thread asleep for ever.

use std::event::{Doorbell, PollFd, PollFlags, poll};
use std::model::{explore, prepare};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use super::reactor::Reactor;
use super::shared::SharedCore;
use super::takeover::{LINGERING_LOOKS, Observer};
use super::traffic::CALLS_TO_BECOME_BUSY;
use super::wait::wait;
use crate::raw::{Core, RequestId};

/// What one thread of the application does.
type Role = fn(&SharedCore);

fn new_worker(reactor: &Arc<Reactor>) -> Arc<SharedCore> {
    Arc::new(SharedCore::new(Core::new(), false, reactor, 0).unwrap())
}

/// Runs each of `roles` on a thread, while a peer sends `messages`.
fn play(shared: &Arc<SharedCore>, roles: &[Role], messages: u64) {
    let spawn = |&role: &Role| {
        let shared = Arc::clone(shared);
        thread::spawn(move || role(&shared))
    };
    let threads: Vec<_> = roles.iter().map(spawn).collect();
    (1..=messages).for_each(|number| shared.public().poller.send(number));
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn without_service(roles: &[Role], messages: u64) {
    play(&new_worker(&Arc::new(Reactor::new(false))), roles, messages);
}

/// Runs `application` beside a service thread, which has first done `earlier`.
fn with_service(earlier: fn(&SharedCore, &mut Observer), application: fn(&Arc<SharedCore>)) {
    let reactor = Arc::new(Reactor::new(true));
    let (shared, mut observer) = (new_worker(&reactor), Observer::default());
    prepare(|| earlier(&shared, &mut observer));
    let (its_reactor, its_worker) = (Arc::clone(&reactor), Arc::clone(&shared));
    let service = thread::spawn(move || its_reactor.run(&its_worker, observer));
    application(&shared);
    reactor.stop();
    service.join().unwrap();
}

fn sleep_on(descriptors: &[&dyn AsFd]) {
    let watch = |it: &&dyn AsFd| PollFd::new(it.as_fd(), PollFlags::IN);
    poll(&mut descriptors.iter().map(watch).collect::<Vec<_>>(), None).unwrap();
}

/// Blocks until the peer's message `NUMBER` has come.
fn receive<const NUMBER: u64>(shared: &SharedCore) {
    drop(wait(shared, shared.lock(), RequestId(NUMBER), &Duration::ZERO, None));
}

/// Likewise, having spun for one round.
fn spin_and_receive<const NUMBER: u64>(shared: &SharedCore) {
    drop(wait(shared, shared.lock(), RequestId(NUMBER), &Duration::from_nanos(1), None));
}

fn wait_for_any_message(shared: &SharedCore) {
    let has_come = |core: &mut Core| core.events() > 0;
    drop(wait(shared, shared.lock(), has_come, &Duration::ZERO, None));
}

fn progress_once(shared: &SharedCore) {
    let mut guard = shared.lock();
    guard.expect_signals();
    guard.progress();
}

/// Makes the last of enough calls for the worker to be busy.
fn call_often_and_leave(shared: &SharedCore) {
    let mut guard = shared.lock();
    (0..CALLS_TO_BECOME_BUSY).for_each(|_| guard.state().traffic.count_call());
    guard.expect_signals();
    guard.progress();
}

/// An executor that polls a future for the message `NUMBER`, and sleeps until it is woken.
fn await_future<const NUMBER: u64>(shared: &SharedCore) {
    struct Task(Doorbell);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.ring();
        }
    }

    let task = Arc::new(Task(Doorbell::new().unwrap()));
    let mut guard = shared.lock();
    guard.progress();
    if !guard.has_ended(RequestId(NUMBER)) {
        guard.wake_future_on_end(RequestId(NUMBER), &Waker::from(Arc::clone(&task)));
        drop(guard);
        sleep_on(&[&task.0]);
    }
}

fn run_event_loop(shared: &SharedCore) {
    let doorbell = Arc::new(Doorbell::new().unwrap());
    loop {
        let mut guard = shared.lock();
        if !guard.remove_event_loop(&doorbell) {
            doorbell.clear();
        }
        guard.expect_signals();
        guard.progress();
        if guard.has_ended(RequestId(1)) {
            return;
        }
        if guard.add_event_loop(&doorbell) {
            drop(guard);
            sleep_on(&[&*shared.public().poller, &*doorbell]);
        }
    }
}

/// Whichever of two threads leads, both wake, although the first leaves before the second's message.
pub fn a_leader_that_leaves_hands_over() {
    explore(2, || without_service(&[receive::<1>, receive::<2>], 2));
}

/// Likewise if they spin first, and so can replace each other.
pub fn a_spinner_that_leaves_hands_over() {
    explore(2, || without_service(&[spin_and_receive::<1>, spin_and_receive::<2>], 2));
}

/// A thread that waits for no operation wakes although another has taken the transport's one signal.
pub fn any_event_wakes_a_thread_with_no_operation() {
    explore(2, || without_service(&[receive::<1>, wait_for_any_message], 1));
}

/// A sleeper wakes although a caller has disarmed the transport, or has received the message.
pub fn a_passing_caller_leaves_the_sleeper_wakeable() {
    explore(2, || without_service(&[receive::<1>, progress_once], 1));
}

/// So does an event loop.
pub fn a_passing_caller_leaves_an_event_loop_wakeable() {
    explore(2, || without_service(&[run_event_loop, progress_once], 1));
}

/// A sleeper that stands by takes over when the calls stop.
pub fn a_sleeper_takes_over_from_a_busy_caller() {
    explore(2, || without_service(&[receive::<1>, call_often_and_leave], 1));
}

/// The service thread wakes a future, also if a blocked thread had relieved it for a while.
pub fn a_future_is_woken_after_a_blocked_thread_has_left() {
    explore(1, || with_service(|_, _| {}, |it| play(it, &[await_future::<2>, receive::<1>], 2)));
}

/// And also if it was standing by.
pub fn a_future_is_woken_after_a_busy_caller_has_left() {
    explore(1, || {
        with_service(|_, _| {}, |it| play(it, &[await_future::<1>, call_often_and_leave], 1));
    });
}

/// The service thread finishes a transfer that is left just as it stops standing by.
pub fn a_transfer_that_is_left_is_finished() {
    fn linger_until_the_last_look(shared: &SharedCore, observer: &mut Observer) {
        shared.lock().start_transfer();
        let mut guard = shared.lock();
        guard.progress();
        guard.set_deferred_work(true);
        drop(guard);
        (1..LINGERING_LOOKS).for_each(|_| observer.look(shared));
    }
    explore(2, || {
        with_service(linger_until_the_last_look, |shared| {
            shared.lock().start_transfer();
            sleep_on(&[&shared.public().poller.delivered]);
        });
    });
}
