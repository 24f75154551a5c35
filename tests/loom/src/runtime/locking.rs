//! Models of the lock.

use std::model::{explore, prepare, writes};
use std::sync::Arc;
use std::thread;

use super::bias;
use super::lock::{Lock, TURNS_FOR_BIAS};

fn add(lock: &Lock<u32, ()>) {
    let mut guard = lock.lock();
    writes(&raw const *guard);
    *guard += 1;
}

/// One thread takes a lock twice, having taken it `turns` times before, and another takes it once.
fn contend(turns: u32) {
    let lock = Arc::new(Lock::new(0, ()));
    prepare(|| {
        bias::enable();
        (0..turns).for_each(|_| drop(lock.lock()));
    });
    let theirs = Arc::clone(&lock);
    let rival = thread::spawn(move || add(&theirs));
    (0..2).for_each(|_| add(&lock));
    rival.join().unwrap();
    assert_eq!(*lock.lock(), 3);
}

/// No two threads hold a lock that has no bias.
pub fn a_plain_lock_excludes() {
    explore(3, || contend(0));
}

/// Nor one that is biased to one of them, or comes to be just then.
pub fn a_bias_is_withdrawn_safely() {
    explore(3, || contend(TURNS_FOR_BIAS));
    explore(3, || contend(TURNS_FOR_BIAS - 1));
}
