//! The controls of the simulated drivers. They act on the whole process.

use std::ffi::CStr;

use super::raw;

/// Has the next `times` calls of a function give `status`: all of them if negative, none if zero.
pub fn fail(function: &CStr, status: usize, times: isize) {
    raw("simCudaFail", &[function.as_ptr() as usize, status, times as usize]);
}

/// How often a function has been called.
pub fn calls(function: &CStr) -> usize {
    raw("simCudaCalls", &[function.as_ptr() as usize])
}

/// How many objects of a kind exist.
pub fn live(what: &CStr) -> usize {
    raw("simCudaLive", &[what.as_ptr() as usize])
}

/// Stops or resumes all streams.
pub fn hold(on: bool) {
    raw("simCudaHold", &[on.into()]);
}

/// Lets a NIC, and the CPU too, reach the plain device allocation that holds `pointer`.
pub fn open_to_peers(pointer: *mut u8) {
    raw("simCudaOpenToPeers", &[pointer as usize]);
}

/// Whether the driver that the loader finds is the simulated one.
pub fn is_in_use() -> bool {
    std::env::var_os("UCXIDE_SIM_CUDA").is_some()
}
