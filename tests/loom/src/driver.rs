//! Threads that share a worker.

#[path = "../../../ucp/src/driver/bell.rs"]
mod bell;
#[path = "../../../ucp/src/driver/bias.rs"]
mod bias;
#[path = "../../../ucp/src/driver/cell.rs"]
mod cell;
#[path = "../../../ucp/src/driver/lock.rs"]
mod lock;
#[path = "../../../ucp/src/driver/wait.rs"]
mod wait;

mod tether {
    #[derive(Default)]
    pub struct Tethers(());
}

use std::model::{explore, prepare, writes};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

pub(crate) use bell::Bell;
use cell::Cell;
use lock::{Held, Lock};

use crate::engine::Engine;

fn add(mut held: Held<'_, u32>) {
    writes(&raw const *held);
    *held += 1;
}

/// One thread takes a lock twice, having taken it `turns` times before, while another is `rival`.
fn contend(turns: u32, rival: fn(&Lock<u32>) -> u32) {
    let lock = Arc::new(Lock::new(0));
    prepare(|| {
        bias::enable();
        (0..turns).for_each(|_| drop(lock.lock()));
    });
    let theirs = Arc::clone(&lock);
    let rival = thread::spawn(move || rival(&theirs));
    (0..2).for_each(|_| add(lock.lock()));
    let added = rival.join().unwrap();
    assert_eq!(*lock.lock(), 2 + added);
}

fn waits_its_turn(lock: &Lock<u32>) -> u32 {
    add(lock.lock());
    1
}

/// No two threads hold a lock that favours nobody.
pub fn a_plain_lock_excludes() {
    explore(3, || contend(0, waits_its_turn));
}

/// Nor one that favours one of them, or comes to just then.
pub fn a_favour_is_withdrawn_safely() {
    explore(3, || contend(lock::TURNS_FOR_FAVOUR + 1, waits_its_turn));
    explore(3, || contend(lock::TURNS_FOR_FAVOUR, waits_its_turn));
}

/// Nor when the other only tries, as the service thread does.
pub fn a_favour_is_given_back_safely() {
    explore(3, || {
        contend(lock::TURNS_FOR_FAVOUR + 1, |lock| lock.try_lock().map(add).is_some().into())
    });
}

fn await_message(cell: &Cell) {
    drop(cell.wait_until(cell.lock(), Duration::ZERO, None, |engine| engine.received > 0));
}

/// A thread waits for a message while `other` uses the same worker, and a peer sends it.
fn share_a_worker(other: fn(&Cell)) {
    let cell = Arc::new(Cell::new(Engine::new(), false));
    let threads = [await_message, other].map(|role| {
        let cell = Arc::clone(&cell);
        thread::spawn(move || role(&cell))
    });
    cell.poller.send(1);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// A sleeper wakes although another has taken the transport's one signal.
pub fn two_sleepers_both_wake() {
    explore(2, || share_a_worker(await_message));
}

/// A sleeper wakes although a caller has disarmed the transport, or has received the message.
pub fn a_passing_caller_leaves_the_sleeper_wakeable() {
    explore(2, || {
        share_a_worker(|cell| {
            let mut engine = cell.lock();
            engine.expect_signals();
            engine.progress();
        })
    });
}
