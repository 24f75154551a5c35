//! Taking cache lines back from the reader by storing to them, many at once where that is possible.
//!
//! On a Zen 4 a prefetch for writing often does nothing to a line that another core has read, so that
//! each message waits for its lines in turn. The misses of stores that follow each other do overlap.

use std::ops::Range;

use crate::ring::{LINE, Ring};

/// How many slots, and how many bytes of the data area, are taken at once.
pub const SLOTS_AT_ONCE: u64 = 32;
pub const DATA_AT_ONCE: usize = 8 << 10;

/// What the last bursts took.
#[derive(Debug, Default)]
pub struct Bursts {
    slots_until: u64,
    data: Range<usize>,
}

impl Bursts {
    /// Whether the slot of `position` has been taken.
    #[inline]
    pub fn has_slot(&self, position: u64) -> bool {
        position < self.slots_until
    }

    /// Takes the first of the `free` slots, with their second lines if `wide`.
    ///
    /// # Safety
    /// The reader has given those slots back.
    pub unsafe fn take_slots(&mut self, ring: &Ring, free: Range<u64>, wide: bool) {
        self.slots_until = free.end.min(free.start + SLOTS_AT_ONCE);
        // SAFETY: by this function's contract.
        (free.start..self.slots_until).for_each(|at| unsafe { touch_slot(ring, at, wide) });
    }

    /// Takes the start of `free`, unless room for another run of `size` bytes has been taken there.
    ///
    /// # Safety
    /// `free` is a part of the data area that holds no message.
    pub unsafe fn take_data(&mut self, ring: &Ring, free: Range<usize>, size: usize) {
        if self.data.start <= free.start && free.start + size <= self.data.end {
            return;
        }
        self.data = free.start..free.end.min(free.start + DATA_AT_ONCE);
        // SAFETY: by this function's contract.
        unsafe { touch_data(ring, self.data.clone()) };
    }
}

/// # Safety
/// The reader has given the slot of `position` back.
#[inline]
pub unsafe fn touch_slot(ring: &Ring, position: u64, wide: bool) {
    let bytes = ring.slot(position).bytes.get().cast::<u8>();
    // SAFETY: both lie in the slot's bytes, which are free by this function's contract.
    unsafe {
        bytes.write_volatile(0);
        if wide {
            bytes.add(LINE).write_volatile(0);
        }
    }
}

/// # Safety
/// `free` is a part of the data area that holds no message.
#[inline]
pub unsafe fn touch_data(ring: &Ring, free: Range<usize>) {
    for at in free.step_by(LINE) {
        // SAFETY: by this function's contract.
        unsafe { ring.data.get().cast::<u8>().add(at).write_volatile(0) };
    }
}
