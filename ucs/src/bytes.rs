//! Copies that beat `memcpy`: of a few bytes, and past the caches.

use std::ptr;

/// Copies bytes, with no call to `memcpy` if they are few.
///
/// # Safety
/// `to` is writable for `from.len()` bytes, and does not overlap `from`.
#[inline(always)]
pub unsafe fn copy(from: &[u8], to: *mut u8) {
    // SAFETY: by this function's contract.
    unsafe { copy_raw(from.as_ptr(), to, from.len()) }
}

/// As [`copy`], from a pointer.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes, and they do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_raw(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: by this function's contract.
    unsafe {
        if length <= 128 {
            copy_both_ends(from, to, length)
        } else {
            ptr::copy_nonoverlapping(from, to, length)
        }
    }
}

/// As [`copy`], for up to 128 bytes.
///
/// # Safety
/// `to` is writable for `from.len()` bytes, which are at most 128, and does not overlap `from`.
#[inline(always)]
pub unsafe fn copy_short(from: &[u8], to: *mut u8) {
    // SAFETY: by this function's contract.
    unsafe { copy_both_ends(from.as_ptr(), to, from.len()) }
}

/// Copies up to 128 bytes as two moves of a fixed size that overlap, which beats calling `memcpy`.
#[inline(always)]
unsafe fn copy_both_ends(from: *const u8, to: *mut u8, length: usize) {
    #[inline(always)]
    unsafe fn moves<const N: usize>(from: *const u8, to: *mut u8, length: usize) {
        let last = length - N;
        // SAFETY: `N` is at most the length, so both moves are within it.
        unsafe {
            ptr::copy_nonoverlapping(from, to, N);
            ptr::copy_nonoverlapping(from.add(last), to.add(last), N);
        }
    }
    // SAFETY: the callers vouch for both sides; each size is at least half of its lengths.
    unsafe {
        match length {
            8..=16 => moves::<8>(from, to, length),
            17..=32 => moves::<16>(from, to, length),
            33..=64 => moves::<32>(from, to, length),
            65.. => moves::<64>(from, to, length),
            4..=7 => moves::<4>(from, to, length),
            2..=3 => moves::<2>(from, to, length),
            1 => to.write(from.read()),
            0 => {}
        }
    }
}

/// Copies bytes without reading the destination into a cache. A later release orders them as it would
/// any others.
///
/// # Safety
/// `from` is readable and `to` is writable for `length` bytes, and they do not overlap.
pub unsafe fn copy_past_caches(from: *const u8, to: *mut u8, length: usize) {
    #[cfg(target_arch = "x86_64")]
    let (from, to, length) = {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

        use crate::processor::{Maker, maker};
        const LINE: usize = 64;
        const PAGE: usize = 4096;
        const PAGES: usize = 4;
        // SAFETY: each line lies within both sides, and starts a line of the destination.
        let line = |at: usize| unsafe {
            let (from, to) = (from.add(at).cast::<__m128i>(), to.add(at).cast::<__m128i>());
            let vectors = [0, 1, 2, 3].map(|index| _mm_loadu_si128(from.add(index)));
            (0..4).for_each(|index| _mm_stream_si128(to.add(index), vectors[index]));
        };
        let head = to.align_offset(LINE).min(length);
        let mut done = head;
        // A Xeon fetches ahead within each page, so several at once are up to twice as fast. On an
        // EPYC they are four times as slow.
        while length - done >= PAGES * PAGE && maker() == Maker::Intel {
            for at in (done..done + PAGE).step_by(LINE) {
                (0..PAGES).for_each(|page| line(at + page * PAGE));
            }
            done += PAGES * PAGE;
        }
        while length - done >= LINE {
            line(done);
            done += LINE;
        }
        // SAFETY: the head and the rest lie within both sides. The fence puts the lines in order
        // before anything else touches their bytes.
        unsafe {
            _mm_sfence();
            ptr::copy_nonoverlapping(from, to, head);
            (from.add(done), to.add(done), length - done)
        }
    };
    // SAFETY: by this function's contract.
    unsafe { ptr::copy_nonoverlapping(from, to, length) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_caches_writes_its_bytes_and_no_others() {
        let bytes: Vec<u8> = (0..40_000).map(|at| (at % 251) as u8 + 1).collect();
        for length in [0, 1, 63, 64, 65, 2049, 16_383, 16_448, 39_000] {
            for start in [0, 1, 16, 47, 63] {
                let (mut sink, payload) = (vec![0; bytes.len()], &bytes[3..][..length]);
                // SAFETY: the sink is long enough.
                unsafe { copy_past_caches(payload.as_ptr(), sink.as_mut_ptr().add(start), length) };
                let written = sink.drain(start..start + length);
                assert!(written.eq(payload.iter().copied()), "{length} bytes at {start}");
                assert!(sink.iter().all(|&byte| byte == 0), "{length} bytes at {start}");
            }
        }
    }
}
