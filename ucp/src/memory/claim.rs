//! A shared word by which two processes settle which of them does a piece of work.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::Slot;

/// The word holds its stamp until either side claims the work. Stamps are not reused, so a late
/// claim cannot touch the word's next use.
#[derive(Debug)]
pub(crate) struct ClaimWord {
    slot: Slot,
    stamp: u64,
}

impl ClaimWord {
    pub fn new(slot: Slot) -> Self {
        // The high bit keeps them apart from the stamps of leases, which share the pool.
        static STAMPS: AtomicU64 = AtomicU64::new(1 << 63);
        let stamp = STAMPS.fetch_add(1, Relaxed);
        // SAFETY: the slot is aligned host memory that is ours, and is only used atomically.
        unsafe { AtomicU64::from_ptr(slot.span().address as *mut u64) }.store(stamp, Release);
        Self { slot, stamp }
    }

    pub fn slot(&self) -> &Slot {
        &self.slot
    }

    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    /// Claims the work for this side, unless the peer has.
    pub fn claim(self) -> bool {
        // SAFETY: as in `new`.
        unsafe { Self::claim_at(self.slot.span().address, self.stamp) }
    }

    /// The same for the peer, which has mapped the word.
    ///
    /// # Safety
    /// `address` is an aligned word of live host memory, to which no reference exists.
    pub unsafe fn claim_at(address: usize, stamp: u64) -> bool {
        // SAFETY: by this function's contract.
        let word = unsafe { AtomicU64::from_ptr(address as *mut u64) };
        word.compare_exchange(stamp, 0, AcqRel, Relaxed).is_ok()
    }
}
