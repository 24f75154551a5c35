//! The time, as a worker reads it.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

#[cfg(any(test, fuzzing))]
thread_local! {
    /// The time that this thread's workers see, if a test has set it.
    pub(crate) static FROZEN: std::cell::Cell<Option<Duration>> = const { std::cell::Cell::new(None) };
}

#[inline]
fn read(clock: ClockId) -> Duration {
    #[cfg(any(test, fuzzing))]
    if let Some(now) = FROZEN.get() {
        return now;
    }
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[inline]
pub(crate) fn now() -> Duration {
    read(ClockId::Monotonic)
}

/// The kernel's tick: a few milliseconds coarse, and much quicker to read.
#[inline]
pub(crate) fn tick() -> Duration {
    read(ClockId::MonotonicCoarse)
}
