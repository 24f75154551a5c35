//! What every exported function shares: the release that is played, and the thread's last error.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::LazyLock;

use cubecl_hip_sys::*;

use crate::backend::cuInit;

pub type Result<T = ()> = std::result::Result<T, hipError_t>;

/// The major version. A malformed one panics, since a test without its setting would prove nothing.
pub static ROCM: LazyLock<c_int> = LazyLock::new(|| {
    std::env::var("SIM_HIP_ROCM").map_or(7, |text| text.parse().expect("SIM_HIP_ROCM is a number"))
});

thread_local! {
    static LAST_ERROR: Cell<hipError_t> = const { Cell::new(hipError_t_hipSuccess) };
}

/// Exports functions that have the signatures of AMD's header. Each body gives a [`Result`], and
/// may rely on what the header demands of the caller.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> hipError_t {
            const _: unsafe extern "C" fn($($type),*) -> hipError_t = cubecl_hip_sys::$name;
            // SAFETY: the C caller vouches for the arguments.
            #[allow(unused_unsafe)]
            $crate::entry::call(|| unsafe { $body })
        }
    )*};
}
pub(crate) use export;

/// Runs the body of a function. As in the real runtime, any call initialises it.
pub fn call(body: impl FnOnce() -> Result) -> hipError_t {
    let _call = crate::exit::Call::begin();
    // SAFETY: it may be called at any time.
    let status = unsafe { cuInit(0) }.and_then(|()| body()).err().unwrap_or(hipError_t_hipSuccess);
    if *ROCM < 7 || ![hipError_t_hipSuccess, hipError_t_hipErrorNotReady].contains(&status) {
        LAST_ERROR.set(status);
    }
    status
}

/// Fails with `hipErrorInvalidValue` unless `condition` holds.
pub fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(hipError_t_hipErrorInvalidValue) }
}

/// Stands for a symbol that releases before `major` do not export.
pub fn since(major: c_int) -> Result {
    if *ROCM >= major { Ok(()) } else { Err(hipError_t_hipErrorNotSupported) }
}

export! {
    fn hipInit(flags: c_uint) {
        require(flags == 0)
    }

    fn hipRuntimeGetVersion(version: *mut c_int) {
        *version = match *ROCM {
            5 => hip_sys::hiprt::HIP_VERSION as c_int,
            major => major * 10_000_000,
        };
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> hipError_t {
    let _call = crate::exit::Call::begin();
    LAST_ERROR.replace(hipError_t_hipSuccess)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: hipError_t) -> *const c_char {
    let names = [
        (hipError_t_hipSuccess, c"hipSuccess"),
        (hipError_t_hipErrorInvalidValue, c"hipErrorInvalidValue"),
        (hipError_t_hipErrorOutOfMemory, c"hipErrorOutOfMemory"),
        (hipError_t_hipErrorNoDevice, c"hipErrorNoDevice"),
        (hipError_t_hipErrorInvalidDevice, c"hipErrorInvalidDevice"),
        (hipError_t_hipErrorIllegalAddress, c"hipErrorIllegalAddress"),
        (hipError_t_hipErrorNotSupported, c"hipErrorNotSupported"),
    ];
    names.iter().find(|name| name.0 == status).map_or(c"hipErrorUnknown", |name| name.1).as_ptr()
}
