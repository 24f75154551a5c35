//! The runtime's statuses. They stay integers, since a newer runtime has more than our enum.

use std::ffi::{CStr, c_uint};

use hip_sys::hiprt::hipError_t::{self, *};
use uct::{Error, ErrorKind};
use uct_gpu::driver::exit;

use crate::api::Api;

/// What a call returns.
pub type Status = c_uint;

/// Makes a call, unless the process is exiting. The runtime then tears itself down, and unlike CUDA's
/// driver it does not refuse later calls but crashes in them.
#[inline]
pub fn unless_exiting(call: impl FnOnce() -> Status) -> Status {
    exit::Call::begin().map_or(hipErrorDeinitialized as Status, |_under_way| call())
}

/// A call that did not succeed.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    api: &'a Api,
    call: &'static str,
    /// `None` if this runtime lacks the function.
    status: Option<Status>,
}

impl<'a> Failure<'a> {
    /// The runtime also keeps a failure as the thread's last error, where the application would
    /// take it for one of its own. This clears that.
    pub fn new(api: &'a Api, call: &'static str, status: Option<Status>) -> Self {
        match status {
            // Older runtimes keep every status, so a success replaces this one. Newer ones never
            // kept it, and `hipGetLastError` would take an error of the application's from them.
            Some(status) if status == hipErrorNotReady as Status => {
                // SAFETY: the output is valid.
                let _ = unsafe { api.hipGetDevice(&mut 0) };
            }
            // SAFETY: it may be called at any time.
            Some(_) => _ = unless_exiting(|| unsafe { (api.hipGetLastError)() }),
            None => {}
        }
        Self { api, call, status }
    }

    pub fn is(self, status: hipError_t) -> bool {
        self.status == Some(status as Status)
    }

    /// Whether it was a graph capture that forbade the call.
    pub fn is_from_capture(self) -> bool {
        let all =
            hipErrorStreamCaptureUnsupported as Status..=hipErrorStreamCaptureWrongThread as Status;
        self.status.is_some_and(|status| all.contains(&status))
    }

    fn kind(self) -> ErrorKind {
        [
            (hipErrorInvalidValue, ErrorKind::Invalid),
            (hipErrorInvalidDevicePointer, ErrorKind::Invalid),
            (hipErrorOutOfMemory, ErrorKind::Exhausted),
            (hipErrorAlreadyMapped, ErrorKind::Exhausted),
            (hipErrorDeinitialized, ErrorKind::Closed),
            (hipErrorNoDevice, ErrorKind::NoDevice),
            (hipErrorInvalidDevice, ErrorKind::NoDevice),
            (hipErrorNotSupported, ErrorKind::Unsupported),
        ]
        .into_iter()
        .find_map(|(status, kind)| self.is(status).then_some(kind))
        .unwrap_or(ErrorKind::Failed)
    }
}

impl From<Failure<'_>> for Error {
    fn from(failure: Failure<'_>) -> Self {
        let Failure { api, call, status } = failure;
        let Some(status) = status else {
            return Self::new(ErrorKind::Unsupported, format!("this ROCm does not have {call}"));
        };
        let Some(_under_way) = exit::Call::begin() else {
            return Self::new(ErrorKind::Closed, format!("{call} failed: the process is exiting"));
        };
        // SAFETY: any number gives a static C string, or null.
        let name = unsafe {
            let name = (api.hipGetErrorName)(status);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        };
        let name = name.unwrap_or_default();
        Self::new(failure.kind(), format!("{call} failed: {name} ({status})"))
    }
}
