//! A lock that costs one atomic instruction where a mutex costs two.
//!
//! A small message takes its worker's lock several times, nearly always uncontended, and an atomic
//! instruction is a good part of its whole cost. So unlocking here is a plain store, and wakes
//! nobody. A thread that finds the lock taken queues on an ordinary mutex, and the first in that
//! queue polls.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, thread};

use parking_lot::Mutex;

/// Most holders let go within the spins. One that copies a long message outlasts the yields too.
const SPINS: u32 = 256;
const YIELDS: u32 = 16;
const NAP: Duration = Duration::from_micros(20);

pub(super) struct Lock<T> {
    taken: AtomicBool,
    /// Whether a thread is polling. Others then queue behind it, so that a holder that lets go and
    /// comes straight back cannot starve it.
    wanted: AtomicBool,
    queue: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through the one guard that exists at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(super) struct Held<'a, T> {
    lock: &'a Lock<T>,
    _as_if_borrowed: PhantomData<&'a mut T>,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self {
            taken: AtomicBool::new(false),
            wanted: AtomicBool::new(false),
            queue: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<Held<'_, T>> {
        // Pairs with the release in the guard's drop.
        (!self.taken.swap(true, Acquire)).then(|| Held { lock: self, _as_if_borrowed: PhantomData })
    }

    #[inline]
    pub fn lock(&self) -> Held<'_, T> {
        let at_once = if self.wanted.load(Relaxed) { None } else { self.try_lock() };
        at_once.unwrap_or_else(|| self.lock_in_turn())
    }

    #[cold]
    fn lock_in_turn(&self) -> Held<'_, T> {
        let _turn = self.queue.lock();
        self.wanted.store(true, Relaxed);
        let mut polls = 0;
        loop {
            if !self.taken.load(Relaxed)
                && let Some(held) = self.try_lock()
            {
                self.wanted.store(false, Relaxed);
                return held;
            }
            polls += 1;
            match polls {
                ..SPINS => hint::spin_loop(),
                _ if polls < SPINS + YIELDS => thread::yield_now(),
                _ => thread::sleep(NAP),
            }
        }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.taken.store(false, Release);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_contend_lose_no_update() {
        let lock = Lock::new(0u64);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| *lock.lock() += 1));
            }
        });
        assert_eq!(*lock.lock(), 80_000);
    }

    #[test]
    fn a_failed_attempt_leaves_the_lock_taken() {
        let lock = Lock::new(());
        let held = lock.lock();
        assert!(lock.try_lock().is_none() && lock.try_lock().is_none());
        drop(held);
        assert!(lock.try_lock().is_some());
    }
}
