//! Copying a few bytes quickly.

use std::ptr;

/// Copies bytes, with no call to `memcpy` if they are few.
///
/// # Safety
/// `to` is writable for `from.len()` bytes, and does not overlap `from`.
#[inline(always)]
pub unsafe fn copy(from: &[u8], to: *mut u8) {
    // SAFETY: by this function's contract.
    unsafe {
        if from.len() <= 128 {
            copy_short(from, to)
        } else {
            ptr::copy_nonoverlapping(from.as_ptr(), to, from.len())
        }
    }
}

/// Copies up to 128 bytes as two moves of a fixed size that overlap, which beats calling `memcpy`.
///
/// # Safety
/// `to` is writable for `from.len()` bytes, which are at most 128, and does not overlap `from`.
#[inline(always)]
pub unsafe fn copy_short(from: &[u8], to: *mut u8) {
    #[inline(always)]
    unsafe fn both_ends<const N: usize>(from: &[u8], to: *mut u8) {
        let last = from.len() - N;
        // SAFETY: `N` is at most the length, so both moves are within it.
        unsafe {
            ptr::copy_nonoverlapping(from.as_ptr(), to, N);
            ptr::copy_nonoverlapping(from.as_ptr().add(last), to.add(last), N);
        }
    }
    // SAFETY: by this function's contract; each size is at least half of its lengths.
    unsafe {
        match from.len() {
            8..=16 => both_ends::<8>(from, to),
            17..=32 => both_ends::<16>(from, to),
            33..=64 => both_ends::<32>(from, to),
            65.. => both_ends::<64>(from, to),
            4..=7 => both_ends::<4>(from, to),
            2..=3 => both_ends::<2>(from, to),
            1 => to.write(from[0]),
            0 => {}
        }
    }
}
