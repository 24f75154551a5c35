//! Taking a cache line ahead of its use.

/// Starts taking ownership of a cache line, on the processors that heed this.
#[inline(always)]
pub fn prefetch_for_write<T>(line: *const T) {
    // SAFETY: a prefetch changes no memory, and is a no-op on the processors that lack it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Starts fetching a cache line that will be read.
#[inline(always)]
pub fn prefetch_for_read<T>(line: *const T) {
    // SAFETY: a prefetch changes no memory, and every x86-64 processor has this one.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(line.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
