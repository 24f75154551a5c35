//! How long payloads are written: through the caches, or past them.
//!
//! Between cores that share a cache, the caches are the fastest way. Between cores that do not,
//! taking each line from the reader and handing it back is less than half as fast as going through
//! memory. Threads move, and so do virtual cores, so the writer times a copy now and then.

use std::ptr;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

/// Shorter payloads gain more from having their lines fetched ahead.
pub const SHORTEST: usize = 2 << 10;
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

    /// Copies `payload`. A later release orders the bytes as it would any others.
    ///
    /// # Safety
    /// `to` starts a cache line, is writable for the payload's length, and does not overlap it.
    #[inline]
    pub unsafe fn copy(&mut self, payload: &[u8], to: *mut u8) {
        // SAFETY: by this function's contract.
        let through = || unsafe { ptr::copy_nonoverlapping(payload.as_ptr(), to, payload.len()) };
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
        // SAFETY: by this function's contract.
        if self.past_caches { unsafe { stream(payload, to) } } else { through() }
    }

    fn judge(&mut self, slow: bool) {
        self.dissent = if slow == self.past_caches { 0 } else { self.dissent + 1 };
        if self.dissent == CONVINCING {
            (self.past_caches, self.dissent) = (slow, 0);
        }
        self.until_trial = if self.dissent == 0 { TRIAL_EVERY - 1 } else { 0 };
    }
}

/// # Safety
/// As for [`Stores::copy`].
unsafe fn stream(payload: &[u8], to: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    let (payload, to) = {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        let (lines, rest) = payload.split_at(payload.len() / super::LINE * super::LINE);
        let (from, vectors) = (lines.as_ptr().cast::<__m128i>(), to.cast::<__m128i>());
        // SAFETY: the vectors lie within both sides, and those stored are aligned. The fence puts
        // these stores in order before anything else touches their bytes.
        unsafe {
            for index in 0..lines.len() / size_of::<__m128i>() {
                _mm_stream_si128(vectors.add(index), _mm_loadu_si128(from.add(index)));
            }
            _mm_sfence();
            (rest, to.add(lines.len()))
        }
    };
    // SAFETY: by this function's contract.
    unsafe { ptr::copy_nonoverlapping(payload.as_ptr(), to, payload.len()) }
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

    #[test]
    fn a_copy_past_the_caches_writes_its_bytes_and_no_others() {
        #[repr(align(64))]
        struct Lines([u8; 4096]);
        let bytes: Vec<u8> = (0..4096).map(|at| (at % 251) as u8 + 1).collect();
        for length in [SHORTEST, SHORTEST + 1, SHORTEST + 63, 4000] {
            let (mut sink, payload) = (Lines([0; 4096]), &bytes[3..][..length]);
            // SAFETY: the sink is aligned and long enough.
            unsafe { stream(payload, sink.0.as_mut_ptr()) };
            assert_eq!(&sink.0[..length], payload);
            assert!(sink.0[length..].iter().all(|&byte| byte == 0));
        }
    }
}
