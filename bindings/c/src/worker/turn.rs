//! The lock of a worker that several threads may call.
//!
//! A client such as NIXL has a thread that calls progress without a pause, while another posts
//! thousands of blocks. If they simply competed, each block would cost the poster microseconds of
//! sleeping and waking. So the calls that only poll give way to the others, for a bounded time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

/// A thread that has not added to its list for this long has stopped. It is also how long a thread
/// tries for the lock before it sleeps, which outlasts most calls.
pub const PAUSE: Duration = Duration::from_micros(20);
/// The longest that one poll gives way to a list.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Turn {
    lock: ReentrantMutex<()>,
    /// The threads that wait for the lock.
    waiting: AtomicUsize,
    /// The blocks that have been posted since a list last went, and the thread that posted the latest.
    blocks: AtomicUsize,
    poster: AtomicU64,
    /// Whether the latest poll advanced a transfer, which may then need the next at once.
    is_advancing: AtomicBool,
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() }
}

impl Turn {
    #[inline]
    pub fn take(&self) -> ReentrantMutexGuard<'_, ()> {
        self.lock.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> ReentrantMutexGuard<'_, ()> {
        self.waiting.fetch_add(1, Relaxed);
        let mut guard = None;
        pause_until(|| {
            guard = (!self.lock.is_locked()).then(|| self.lock.try_lock()).flatten();
            guard.is_some()
        });
        let guard = guard.unwrap_or_else(|| self.lock.lock());
        self.waiting.fetch_sub(1, Relaxed);
        guard
    }

    /// Takes it after the threads that wait for it, or are in the middle of a list.
    #[inline]
    pub fn take_to_poll(&self) -> ReentrantMutexGuard<'_, ()> {
        if self.waiting.load(Relaxed) | self.blocks.load(Relaxed) != 0 {
            self.stand_back();
        }
        // A thread that is advancing a transfer does this one's work too, and needs the CPU.
        if self.is_advancing.load(Relaxed) { self.lock.lock() } else { self.take() }
    }

    #[cold]
    fn stand_back(&self) {
        if self.lock.is_owned_by_current_thread() {
            return;
        }
        pause_until(|| self.waiting.load(Relaxed) == 0);
        if self.is_advancing.load(Relaxed) {
            return;
        }
        let (start, mut seen) = (Instant::now(), 0);
        while self.poster.load(Relaxed) != this_thread() && start.elapsed() < LONGEST_WAIT {
            let blocks = self.blocks.load(Relaxed);
            if blocks == 0 || blocks == std::mem::replace(&mut seen, blocks) {
                return;
            }
            // Look rarely, since each look takes the lock's cache line from the poster.
            pause_until(|| false);
        }
    }

    /// Notes that this thread, which has the turn, has added a block to a list.
    #[inline]
    pub fn on_block(&self) {
        self.blocks.store(self.blocks.load(Relaxed) + 1, Relaxed);
        self.poster.store(this_thread(), Relaxed);
    }

    #[inline]
    pub fn on_poll(&self, has_advanced: bool) {
        self.is_advancing.store(has_advanced, Relaxed);
    }

    pub fn on_list_sent(&self) {
        self.blocks.store(0, Relaxed);
    }
}

/// Waits until `is_over`, or for a [`PAUSE`]. The thread that it waits for may need this CPU.
fn pause_until(mut is_over: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_over() && start.elapsed() < PAUSE {
        std::thread::yield_now();
    }
}
