//! The driver's statuses. They stay integers, since a newer driver has more than our enum.

use std::ffi::{CStr, c_char, c_uint};
use std::ptr;

use cuda_driver_sys::CUresult;
use uct::{Error, ErrorKind};

use crate::api::Cuda;

/// What a call returns.
pub type Status = c_uint;

/// A call that did not succeed.
#[derive(Clone, Copy)]
pub struct Failure<'a> {
    cuda: &'a Cuda,
    call: &'static str,
    /// `None` if this driver lacks the function.
    pub status: Option<Status>,
}

impl<'a> Failure<'a> {
    pub fn new(cuda: &'a Cuda, call: &'static str, status: Option<Status>) -> Self {
        Self { cuda, call, status }
    }

    pub fn is(self, status: CUresult) -> bool {
        self.status == Some(status as Status)
    }

    /// Whether it was a graph capture that forbade the call.
    pub fn is_from_capture(self) -> bool {
        let first = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as Status;
        let last = CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as Status;
        self.status.is_some_and(|status| (first..=last).contains(&status))
    }

    fn kind(self) -> ErrorKind {
        [
            (CUresult::CUDA_ERROR_INVALID_VALUE, ErrorKind::Invalid),
            (CUresult::CUDA_ERROR_OUT_OF_MEMORY, ErrorKind::Exhausted),
            // An older mapping of the exporter's address is in the way until its user closes it.
            (CUresult::CUDA_ERROR_ALREADY_MAPPED, ErrorKind::Exhausted),
            (CUresult::CUDA_ERROR_DEINITIALIZED, ErrorKind::Closed),
            (CUresult::CUDA_ERROR_NO_DEVICE, ErrorKind::NoDevice),
            (CUresult::CUDA_ERROR_INVALID_DEVICE, ErrorKind::NoDevice),
            (CUresult::CUDA_ERROR_NOT_SUPPORTED, ErrorKind::Unsupported),
        ]
        .into_iter()
        .find_map(|(status, kind)| self.is(status).then_some(kind))
        .unwrap_or(ErrorKind::Failed)
    }
}

impl From<Failure<'_>> for Error {
    fn from(failure: Failure<'_>) -> Self {
        let Failure { cuda, call, status } = failure;
        let Some(status) = status else {
            return Self::new(
                ErrorKind::Unsupported,
                format!("this NVIDIA driver is too old to have {call}"),
            );
        };
        let (mut name, mut meaning): (*const c_char, *const c_char) = (ptr::null(), ptr::null());
        // SAFETY: on success each call stores a pointer to a static C string.
        let words = unsafe {
            let found = cuda.cuGetErrorName(status, &mut name).is_ok()
                && cuda.cuGetErrorString(status, &mut meaning).is_ok();
            found.then(|| [name, meaning].map(|text| CStr::from_ptr(text).to_string_lossy()))
        };
        let reason = match words {
            Some([name, meaning]) => format!("{call} failed: {meaning} ({name})"),
            None => format!("{call} failed with status {status}"),
        };
        Self::new(failure.kind(), reason)
    }
}
