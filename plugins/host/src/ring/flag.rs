//! Asking to be told of a change, with no lost wake-up.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

/// One side raises the flag and then looks for a change. The other makes a change and then looks
/// at the flag. Each has a full fence between its two steps, so at least one sees the other.
#[repr(transparent)]
pub struct Flag(AtomicU32);

impl Flag {
    /// Asks to be told. The caller looks for the change afterwards.
    pub fn raise(&self) {
        // Pairs with the acquire in `take`.
        self.0.store(1, Release);
        fence(SeqCst);
    }

    /// Withdraws the request.
    pub fn lower(&self) {
        self.0.store(0, Relaxed);
    }

    /// Whether the other side must be told of the change that the caller has just made.
    #[inline]
    pub fn is_raised(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) != 0
    }

    /// As [`Flag::is_raised`], and lowers it, so that the other side is told once.
    #[inline]
    pub fn take(&self) -> bool {
        // Pairs with the release in `raise`.
        self.is_raised() && self.0.swap(0, Acquire) != 0
    }
}
