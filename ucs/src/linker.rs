//! Asking the dynamic linker.

use std::ffi::{c_int, c_void};

/// How many objects the dynamic linker has ever loaded, the program included. It never falls, and is never 0.
#[inline]
pub fn objects_loaded() -> u64 {
    unsafe extern "C" fn read(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the linker passes a valid entry, and the pointer that it was given below.
        unsafe { *count.cast::<u64>() = (*info).dlpi_adds };
        1
    }
    let mut count = 0_u64;
    // SAFETY: the callback only writes `count`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read), (&raw mut count).cast()) };
    // No count is 0, so that can stand for none.
    count + 1
}
