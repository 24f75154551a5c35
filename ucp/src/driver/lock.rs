//! A worker's lock.
//!
//! A small message takes it several times, and an atomic instruction costs a quarter of the whole
//! message. So a thread that has taken it many times running is [favoured](super::bias), and pays
//! none. Any other pays one: unlocking is a plain store, and wakes nobody. A thread that finds the
//! lock taken queues on an ordinary mutex, and the first in that queue polls.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, ptr, thread};

use parking_lot::Mutex;

use super::bias::{self, Bias, Record};

/// Most holders let go within the spins. One that copies a long message outlasts the yields too.
const SPINS: u32 = 256;
const YIELDS: u32 = 16;
const NAP: Duration = Duration::from_micros(20);
/// The turns in a row that earn a favour. They save about what withdrawing it costs.
pub(super) const TURNS_FOR_FAVOUR: u32 = 1024;

pub(super) struct Lock<T> {
    bias: Bias,
    taken: AtomicBool,
    /// Whether a thread is polling. Others then queue behind it, so that a holder that lets go and
    /// comes straight back cannot starve it.
    wanted: AtomicBool,
    queue: Mutex<()>,
    /// Who set `taken` last, and how many times running. Only its holder touches this.
    streak: UnsafeCell<(usize, u32)>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through the one guard that exists at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(super) struct Held<'a, T> {
    lock: &'a Lock<T>,
    /// Present if it holds the lock by favour, and not by `taken`.
    favoured: Option<&'static Record>,
    _bound_to_its_thread: PhantomData<*mut T>,
}

/// Waits until `ready`.
fn poll(mut ready: impl FnMut() -> bool) {
    for polls in (0..u32::MAX).cycle() {
        match polls {
            _ if ready() => return,
            ..SPINS => hint::spin_loop(),
            _ if polls < SPINS + YIELDS => thread::yield_now(),
            _ => thread::sleep(NAP),
        }
    }
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let (taken, wanted) = (AtomicBool::new(false), AtomicBool::new(false));
        Self {
            bias: Bias::default(),
            taken,
            wanted,
            queue: Mutex::new(()),
            streak: UnsafeCell::default(),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Held<'_, T> {
        let favoured = self.bias.enter();
        self.held(favoured.or_else(|| self.lock_unfavoured()))
    }

    /// Takes the lock if nobody holds it.
    pub fn try_lock(&self) -> Option<Held<'_, T>> {
        if !self.try_take() {
            return None;
        }
        if let Some(holder) = self.bias.withdraw().filter(|&record| self.bias.is_held_by(record)) {
            self.bias.grant(holder);
            self.taken.store(false, Release);
            return None;
        }
        // SAFETY: `taken` is ours.
        unsafe { *self.streak.get() = (0, 0) };
        Some(self.held(None))
    }

    #[inline(always)]
    fn held(&self, favoured: Option<&'static Record>) -> Held<'_, T> {
        Held { lock: self, favoured, _bound_to_its_thread: PhantomData }
    }

    fn try_take(&self) -> bool {
        // Pairs with the release in the guard's drop.
        !self.taken.load(Relaxed) && !self.taken.swap(true, Acquire)
    }

    /// Takes the lock, and gives the thread's record if it now holds it by favour.
    #[inline(never)]
    fn lock_unfavoured(&self) -> Option<&'static Record> {
        if self.wanted.load(Relaxed) || !self.try_take() {
            let _turn = self.queue.lock();
            self.wanted.store(true, Relaxed);
            poll(|| self.try_take());
            self.wanted.store(false, Relaxed);
        }
        if let Some(record) = self.bias.withdraw() {
            poll(|| !self.bias.is_held_by(record));
        }

        let record = Record::current()?;
        // SAFETY: `taken` is ours.
        let (last, turns) = unsafe { &mut *self.streak.get() };
        let this = ptr::from_ref(record) as usize;
        *turns = if std::mem::replace(last, this) == this { *turns + 1 } else { 0 };
        if *turns < TURNS_FOR_FAVOUR {
            return None;
        }
        *turns = 0;
        if bias::is_enabled() {
            self.bias.grant(record);
        }
        // The favour is taken up before `taken` is given back, so the lock is held throughout.
        self.bias.enter().inspect(|_| self.taken.store(false, Release))
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.favoured {
            Some(record) => record.leave(),
            None => self.lock.taken.store(false, Release),
        }
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_while_the_favour_changes_hands() {
        const TURNS: u64 = 400_000;
        bias::enable();
        let lock = Lock::new(0u64);
        let add = |mut held: Held<'_, u64>| *held = hint::black_box(*held) + 1;
        let interruptions = thread::scope(|scope| {
            let workers =
                [(); 2].map(|()| scope.spawn(|| (0..TURNS).for_each(|_| add(lock.lock()))));
            let mut interruptions = 0;
            while !workers.iter().all(|worker| worker.is_finished()) {
                interruptions += u64::from(lock.try_lock().map(add).is_some());
                thread::sleep(Duration::from_micros(50));
            }
            interruptions
        });
        assert_eq!(*lock.lock(), 2 * TURNS + interruptions);
    }

    #[test]
    fn a_lock_held_by_favour_keeps_other_threads_out() {
        bias::enable();
        let lock = Lock::new(());
        (0..=TURNS_FOR_FAVOUR).for_each(|_| drop(lock.lock()));
        let held = lock.lock();
        assert_eq!(held.favoured.is_some(), bias::is_enabled());
        let another_gets_it =
            || thread::scope(|scope| scope.spawn(|| lock.try_lock().is_some()).join().unwrap());
        assert!(!another_gets_it() && !another_gets_it());
        drop(held);
        assert!(another_gets_it());
    }
}
