//! `CUresult` codes and their texts.

use std::ffi::{CStr, c_char, c_int};

use crate::entry::{Out, call_uninitialized};

/// A `CUresult`. It is an integer because a test may inject any code.
pub(crate) type Status = c_int;

pub(crate) type Result<T = ()> = std::result::Result<T, Status>;

pub(crate) const SUCCESS: Status = 0;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        $(pub(crate) const $name: Status = $code;)*

        /// The name and the description of a code, each ending in a NUL.
        fn describe(status: Status) -> Result<(&'static str, &'static CStr)> {
            match status {
                SUCCESS => Ok(("CUDA_SUCCESS\0", c"no error")),
                $($name => Ok((concat!("CUDA_ERROR_", stringify!($name), "\0"), $text)),)*
                _ => Err(INVALID_VALUE),
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, c"invalid argument";
    OUT_OF_MEMORY = 2, c"out of memory";
    NOT_INITIALIZED = 3, c"initialization error";
    DEINITIALIZED = 4, c"driver shutting down";
    STUB_LIBRARY = 34, c"the driver is a stub library";
    DEVICE_UNAVAILABLE = 46, c"the device is busy or unavailable";
    NO_DEVICE = 100, c"no CUDA-capable device is detected";
    INVALID_DEVICE = 101, c"invalid device ordinal";
    INVALID_IMAGE = 200, c"device kernel image is invalid";
    INVALID_CONTEXT = 201, c"invalid device context";
    MAP_FAILED = 205, c"mapping of buffer object failed";
    ALREADY_MAPPED = 208, c"resource already mapped";
    ECC_UNCORRECTABLE = 214, c"uncorrectable ECC error encountered";
    PEER_ACCESS_UNSUPPORTED = 217, c"peer access is not supported between these two devices";
    INVALID_PTX = 218, c"a PTX JIT compilation failed";
    JIT_COMPILER_NOT_FOUND = 221, c"PTX JIT compiler library not found";
    UNSUPPORTED_PTX_VERSION = 222, c"the PTX version is not supported";
    OPERATING_SYSTEM = 304, c"OS call failed or operation not supported on this OS";
    INVALID_HANDLE = 400, c"invalid resource handle";
    ILLEGAL_STATE = 401, c"the object is in the wrong state for this call";
    NOT_FOUND = 500, c"named symbol not found";
    NOT_READY = 600, c"device not ready";
    ILLEGAL_ADDRESS = 700, c"an illegal memory access was encountered";
    PEER_ACCESS_ALREADY_ENABLED = 704, c"peer access is already enabled";
    CONTEXT_IS_DESTROYED = 709, c"context is destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, c"part or all of the memory range is already mapped";
    HOST_MEMORY_NOT_REGISTERED = 713, c"pointer does not correspond to a registered memory region";
    LAUNCH_FAILED = 719, c"unspecified launch failure";
    NOT_PERMITTED = 800, c"operation not permitted";
    NOT_SUPPORTED = 801, c"operation not supported";
    SYSTEM_DRIVER_MISMATCH = 803, c"the display driver and the CUDA driver do not match";
    STREAM_CAPTURE_UNSUPPORTED = 900, c"a graph capture forbids this call";
    STREAM_CAPTURE_INVALIDATED = 901, c"an earlier error has invalidated the capture";
    STREAM_CAPTURE_UNJOINED = 904, c"the capture has work in a stream that was not joined";
    STREAM_CAPTURE_IMPLICIT = 906, c"the null stream would depend on a capturing stream";
    CAPTURED_EVENT = 907, c"the event was last recorded in a capturing stream";
    UNKNOWN = 999, c"unknown error";
}

/// Fails with `status` unless `condition` holds.
pub(crate) fn require(condition: bool, status: Status) -> Result {
    if condition { Ok(()) } else { Err(status) }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: Status, name: Out<*const c_char>) -> Status {
    call_uninitialized("cuGetErrorName", || {
        name.set(std::ptr::null())?;
        name.set(describe(status)?.0.as_ptr().cast())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: Out<*const c_char>) -> Status {
    call_uninitialized("cuGetErrorString", || {
        text.set(std::ptr::null())?;
        text.set(describe(status)?.1.as_ptr())
    })
}
