//! A worker's lock.
//!
//! A small message takes it several times, and an atomic instruction costs a quarter of the whole
//! message. So a thread that has taken it many times in a row gets the [bias](super::bias), and pays
//! none. Any other pays one. Either way unlocking is a plain store, and wakes nobody: a thread that
//! finds the lock taken queues on an ordinary mutex, and the first in that queue polls.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{hint, ptr, thread};

use parking_lot::Mutex;
use ucs::fork::Birth;

use super::bias::{self, Bias, FREE};

/// Most holders let go within the spins. One that copies a long message outlasts the yields too.
const SPINS: u32 = 256;
const YIELDS: u32 = 16;
const NAP: Duration = Duration::from_micros(20);
/// The turns in a row that earn the bias. They save about what withdrawing it costs.
pub(super) const TURNS_FOR_BIAS: u32 = 1024;
const TAKEN: usize = 0;

/// A lock around a `T`, with a `U` beside it that any thread may use at any time. A guard reaches
/// both through one pointer.
// The bias comes first, so that its address, which a mark holds, is the lock's own.
#[repr(C)]
pub(super) struct Lock<T, U> {
    bias: Bias,
    /// [`FREE`] or [`TAKEN`]. The owner of the bias leaves it alone.
    word: AtomicUsize,
    /// Whether a thread is polling. Others then queue behind it, so that a holder that lets go and
    /// comes straight back cannot starve it.
    polled: AtomicBool,
    queue: Mutex<()>,
    birth: Birth,
    /// Only the thread that has taken `word` touches this.
    turns: UnsafeCell<Turns>,
    pub unguarded: U,
    value: UnsafeCell<T>,
}

/// Which thread took the lock last, and how many times in a row.
#[derive(Default)]
struct Turns {
    thread: usize,
    count: u32,
}

// SAFETY: the value is reached only through the one guard that exists at a time.
unsafe impl<T: Send, U: Sync> Sync for Lock<T, U> {}

pub(super) struct LockGuard<'a, T, U> {
    lock: &'a Lock<T, U>,
    /// What holds the lock: its own word, or the thread's mark.
    word: &'a AtomicUsize,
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

impl<T, U> Lock<T, U> {
    pub fn new(value: T, unguarded: U) -> Self {
        Self {
            bias: Bias::default(),
            word: AtomicUsize::new(FREE),
            polled: AtomicBool::new(false),
            queue: Mutex::new(()),
            birth: Birth::now(),
            turns: UnsafeCell::default(),
            unguarded,
            value: UnsafeCell::new(value),
        }
    }

    /// Takes the lock, in the process that made it.
    #[inline(always)]
    pub fn lock(&self) -> LockGuard<'_, T, U> {
        self.guard(self.bias.enter().unwrap_or_else(|| self.take()))
    }

    /// Takes the lock, unless this is a forked child, in which it may be held for ever.
    #[inline(always)]
    pub fn lock_unless_forked(&self) -> Option<LockGuard<'_, T, U>> {
        let word = match self.bias.enter() {
            Some(mark) => mark,
            None => self.take_unless_forked()?,
        };
        Some(self.guard(word))
    }

    /// Whether a thread seems to hold it. Asking does not disturb the bias.
    pub fn is_held(&self) -> bool {
        self.word.load(Relaxed) != FREE
            || self.bias.owner().is_some_and(|mark| self.bias.is_held_by(mark))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, word: &'a AtomicUsize) -> LockGuard<'a, T, U> {
        LockGuard { lock: self, word, _bound_to_its_thread: PhantomData }
    }

    fn try_take(&self) -> bool {
        // Pairs with the release in the guard's drop.
        self.word.load(Relaxed) == FREE && self.word.swap(TAKEN, Acquire) == FREE
    }

    #[cold]
    #[inline(never)]
    fn take_unless_forked(&self) -> Option<&AtomicUsize> {
        (!self.birth.inherited()).then(|| self.take())
    }

    /// Takes the lock for a thread that lacks the bias, and gives the word that holds it.
    #[inline(never)]
    fn take(&self) -> &AtomicUsize {
        if self.polled.load(Relaxed) || !self.try_take() {
            let _first_in_queue = self.queue.lock();
            self.polled.store(true, Relaxed);
            poll(|| self.try_take());
            self.polled.store(false, Relaxed);
        }
        if let Some(mark) = self.bias.withdraw() {
            poll(|| !self.bias.is_held_by(mark));
        }

        // SAFETY: this thread has taken `word`.
        let turns = unsafe { &mut *self.turns.get() };
        let thread = bias::thread_id();
        turns.count = if turns.thread == thread { turns.count + 1 } else { 1 };
        turns.thread = thread;
        if turns.count < TURNS_FOR_BIAS {
            return &self.word;
        }
        turns.count = 0;
        // The mark is set before `word` is given back, so the lock is held throughout.
        let Some(mark) = self.bias.grant() else { return &self.word };
        self.word.store(FREE, Release);
        mark
    }
}

impl<'a, T, U> LockGuard<'a, T, U> {
    #[inline(always)]
    pub fn unguarded(&self) -> &'a U {
        &self.lock.unguarded
    }

    /// Whether another thread seems to wait for the lock.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.lock.polled.load(Relaxed) || (self.is_biased() && self.lock.word.load(Relaxed) != FREE)
    }

    #[inline]
    fn is_biased(&self) -> bool {
        !ptr::eq(self.word, &self.lock.word)
    }
}

impl<T, U> Drop for LockGuard<'_, T, U> {
    #[inline(always)]
    fn drop(&mut self) {
        self.word.store(FREE, Release);
    }
}

impl<T, U> Deref for LockGuard<'_, T, U> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, U> DerefMut for LockGuard<'_, T, U> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn biased_to_this_thread() -> Lock<u64, ()> {
        bias::enable();
        let lock = Lock::new(0, ());
        (0..TURNS_FOR_BIAS).for_each(|_| drop(lock.lock()));
        lock
    }

    #[test]
    fn no_update_is_lost_while_the_bias_changes_hands() {
        const TURNS: u64 = 400_000;
        let lock = biased_to_this_thread();
        let add = || {
            let mut guard = lock.lock();
            *guard = hint::black_box(*guard) + 1;
        };
        let interruptions = thread::scope(|scope| {
            let workers = [(); 2].map(|()| scope.spawn(|| (0..TURNS).for_each(|_| add())));
            let mut interruptions = 0;
            while !workers.iter().all(|worker| worker.is_finished()) {
                add();
                interruptions += 1;
                thread::sleep(Duration::from_micros(50));
            }
            interruptions
        });
        assert_eq!(*lock.lock(), 2 * TURNS + interruptions);
    }

    #[test]
    fn a_holder_keeps_another_thread_out_and_sees_it_waiting() {
        let lock = biased_to_this_thread();
        assert!(!lock.is_held());
        thread::scope(|scope| {
            let mut guard = lock.lock();
            assert!(lock.is_held() && !guard.is_contended());
            scope.spawn(|| assert_eq!(*lock.lock(), 1));
            poll(|| guard.is_contended());
            *guard = 1;
        });
    }

    #[test]
    fn a_thread_holds_one_of_two_nested_locks_by_bias() {
        let (outer, inner) = (biased_to_this_thread(), biased_to_this_thread());
        let _outer = outer.lock();
        assert!(!inner.lock().is_biased());
        assert!(outer.is_held() && !inner.is_held());
    }
}
