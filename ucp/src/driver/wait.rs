//! Waiting on a worker: spinning, and then sleeping.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use ucs::fork::Birth;

use super::cell::Guard;
use super::{Bell, Cell};
use crate::engine::Engine;

/// The progress calls that a waiter makes before it lets other threads have the lock.
const SPINS_PER_LOCK: usize = 32;
/// After this long with no work a waiter yields between spins, in case its peer needs this core.
const YIELD_AFTER: Duration = Duration::from_micros(10);

impl Cell {
    /// Advances the worker until it is `done`, or `timeout` has passed, and gives the lock back.
    /// It sleeps once there has been nothing to do for `spin`.
    #[inline]
    pub fn wait_until<'a>(
        &'a self,
        mut guard: Guard<'a>,
        spin: Duration,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Engine) -> bool,
    ) -> Guard<'a> {
        // The clock is first read after a round of spinning, which is all that most waits take.
        let (mut start, mut idle_since) = (None, None);
        loop {
            for _ in 0..SPINS_PER_LOCK {
                if done(&mut guard) {
                    return guard;
                }
                if guard.progress() {
                    idle_since = None;
                }
                if timeout.is_some() && start.is_none() {
                    break;
                }
            }
            if done(&mut guard) {
                return guard;
            }
            let now = Instant::now();
            let left = timeout.map_or(Duration::MAX, |timeout| {
                timeout.saturating_sub(now - *start.get_or_insert(now))
            });
            let idle = now - *idle_since.get_or_insert(now);
            if left.is_zero() {
                return guard;
            }
            guard = if idle >= spin {
                self.sleep(guard, left)
            } else {
                drop(guard);
                if idle >= YIELD_AFTER {
                    std::thread::yield_now();
                }
                self.lock()
            };
        }
    }

    /// Sleeps until something happens, for at most `longest`.
    fn sleep<'a>(&'a self, mut guard: Guard<'a>, longest: Duration) -> Guard<'a> {
        let Some(bell) = thread_bell() else {
            // With no descriptor to spare, napping is all that is left.
            drop(guard);
            std::thread::sleep(longest.min(Duration::from_millis(1)));
            return self.lock();
        };
        if !guard.add_sleeper(&bell) {
            drop(guard);
            return self.lock();
        }
        let timeout = longest.min(guard.patience()).try_into().ok();
        drop(guard);
        let mut descriptors =
            [PollFd::new(&*self.poller, PollFlags::IN), PollFd::new(&*bell, PollFlags::IN)];
        // However this ends, the caller looks at the engine and decides again.
        let _ = poll(&mut descriptors, timeout.as_ref());

        let mut guard = self.lock();
        if !guard.remove_sleeper(&bell) {
            bell.clear();
        }
        guard.expect_signals();
        guard
    }
}

/// This thread's bell. One that was inherited through `fork` is the parent's too, and is replaced.
fn thread_bell() -> Option<Arc<Bell>> {
    thread_local! {
        static BELL: RefCell<Option<(Birth, Arc<Bell>)>> = const { RefCell::new(None) };
    }
    let own = BELL.try_with(|bell| {
        let mut bell = bell.borrow_mut();
        if bell.as_ref().is_none_or(|(birth, _)| birth.inherited()) {
            *bell = Bell::new().ok().map(|new| (Birth::now(), Arc::new(new)));
        }
        bell.as_ref().map(|(_, bell)| Arc::clone(bell))
    });
    own.ok().flatten()
}
