//! How long payloads are written: through the caches, or past them.
//!
//! Between cores that share a cache, the caches are the fastest way. Between cores that do not,
//! taking each line from the reader and handing it back is less than half as fast as going through
//! memory. Threads move, and so do virtual cores, so the writer times a copy now and then.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

use ucs::bytes::copy_past_caches;
use ucs::volatile::VolatileSlice;

/// Shorter payloads gain more from having their lines fetched ahead.
pub const SHORTEST: usize = 8 << 10;
/// One copy in this many goes through the caches and is timed.
const TRIAL_EVERY: u8 = 32;
/// Through the caches, a copy is slow if it takes longer than this and a nanosecond for each 7 bytes.
const ALLOWANCE: Duration = Duration::from_nanos(150);
const BYTES_A_NANOSECOND: usize = 7;
/// The trials in a row that change the way, since any one may meet a page fault or an interrupt.
const CONVINCING: u8 = 3;

#[derive(Debug, Default)]
pub struct Stores {
    /// Whether going past the caches can pay on this processor.
    has_choice: bool,
    past_caches: bool,
    until_trial: u8,
    /// The latest trials that spoke for the other way.
    dissent: u8,
}

impl Stores {
    pub fn new(has_choice: bool) -> Self {
        Self { has_choice, ..Self::default() }
    }

    /// Whether copies go through the caches for now.
    pub fn are_cached(&self) -> bool {
        !self.past_caches
    }

    /// Whether the next copy is timed, so that its lines must not be fetched ahead.
    pub fn is_trial_next(&self) -> bool {
        self.has_choice && self.until_trial == 0
    }

    /// Copies `payload`. A later release orders the bytes as it would any others.
    ///
    /// # Safety
    /// `to` is writable for the payload's length, and does not overlap it.
    #[inline]
    pub unsafe fn copy(&mut self, payload: VolatileSlice<'_>, to: *mut u8) {
        // SAFETY: by this function's contract.
        let through = || unsafe { payload.copy_to(to) };
        if !self.has_choice {
            return through();
        }
        let Some(left) = self.until_trial.checked_sub(1) else {
            let start = Instant::now();
            through();
            fence(SeqCst);
            let bound = Duration::from_nanos((payload.len() / BYTES_A_NANOSECOND) as u64);
            return self.judge(start.elapsed() > ALLOWANCE + bound);
        };
        self.until_trial = left;
        if !self.past_caches {
            return through();
        }
        // SAFETY: by this function's contract.
        unsafe { copy_past_caches(payload.as_ptr(), to, payload.len()) }
    }

    fn judge(&mut self, slow: bool) {
        self.dissent = if slow == self.past_caches { 0 } else { self.dissent + 1 };
        if self.dissent == CONVINCING {
            (self.past_caches, self.dissent) = (slow, 0);
        }
        self.until_trial = if self.dissent == 0 { TRIAL_EVERY - 1 } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trials_in_a_row_change_the_way() {
        let mut stores = Stores::default();
        let mut after = |trials: &[bool]| {
            trials.iter().for_each(|&slow| stores.judge(slow));
            stores.past_caches
        };
        assert!(!after(&[true, true, false, true, true]));
        assert!(after(&[true]));
        assert!(after(&[false, false, true, false]));
        assert!(!after(&[false, false]));
    }
}
