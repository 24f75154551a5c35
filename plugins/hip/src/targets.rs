//! The GPUs that AMD's compiler knows. Asked to compile for any other, it crashes the process.

use std::ffi::{CStr, c_char, c_uint};
use std::ptr;

use libloading::os::unix::Library;

/// The library that does the compiling for hiprtc, which has loaded it once a program exists.
const COMGR: [&str; 3] = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];

type Count = unsafe extern "C" fn(count: *mut usize) -> c_uint;
type Name = unsafe extern "C" fn(index: usize, name: *mut *const c_char) -> c_uint;

/// Whether the compiler knows the processor of an architecture such as `gfx90a:xnack-`, if it says.
pub fn compiler_knows(architecture: &str) -> Option<bool> {
    let wanted = processor(architecture);
    // SAFETY: a library of such a name is AMD's and is loaded already, its functions have these
    // types, and each name that it gives is a static C string.
    unsafe {
        let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD;
        let comgr = COMGR.iter().find_map(|name| Library::open(Some(name), flags).ok())?;
        let get_count = comgr.get::<Count>(b"amd_comgr_get_isa_count\0").ok()?;
        let get_name = comgr.get::<Name>(b"amd_comgr_get_isa_name\0").ok()?;
        let (mut count, mut name) = (0, ptr::null());
        (get_count(&mut count) == 0).then_some(())?;
        Some((0..count).any(|index| {
            get_name(index, &mut name) == 0
                && CStr::from_ptr(name).to_str().is_ok_and(|known| processor(known) == wanted)
        }))
    }
}

/// The `gfx90a` of `amdgcn-amd-amdhsa--gfx90a:xnack-`, in which the first and last parts are optional.
fn processor(target: &str) -> &str {
    let without_features = target.split_once(':').map_or(target, |(start, _)| start);
    without_features.rsplit_once("--").map_or(without_features, |(_, end)| end)
}
