//! Graph capture, and the releases in which a call ignores the thread's capture mode.

use std::sync::atomic::{AtomicUsize, Ordering};

use cubecl_hip_sys::*;

use crate::backend::*;
use crate::device::enter;
use crate::entry::{ROCM, Result, export};

static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// Makes a call of the backend as if the thread were in `mode`.
pub fn in_mode(mut mode: hipStreamCaptureMode, call: impl FnOnce() -> Result) -> Result {
    // SAFETY: the mode is valid.
    let mut swap = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
    swap()?;
    let outcome = call();
    swap().and(outcome)
}

/// Queries or waits for an event. ROCm 7.0 takes every thread to be in the global mode for that.
pub fn on_event(call: impl FnOnce() -> Result) -> Result {
    if *ROCM == 7 { in_mode(hipStreamCaptureMode_hipStreamCaptureModeGlobal, call) } else { call() }
}

/// Queries or waits for a stream. During a capture ROCm 5 refuses that for all but the null stream,
/// whatever the thread's mode, and leaves the capture valid.
pub fn on_stream(stream: hipStream_t, call: impl FnOnce() -> Result) -> Result {
    if *ROCM == 5 && !stream.is_null() && UNDER_WAY.load(Ordering::Acquire) > 0 {
        return Err(hipError_t_hipErrorStreamCaptureUnsupported);
    }
    call()
}

export! {
    fn hipThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode) {
        cuThreadExchangeStreamCaptureMode(mode)
    }

    fn hipStreamBeginCapture(stream: hipStream_t, mode: hipStreamCaptureMode) {
        cuStreamBeginCapture_v2(stream, mode).map(|()| _ = UNDER_WAY.fetch_add(1, Ordering::Release))
    }

    fn hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t) {
        UNDER_WAY.fetch_sub(1, Ordering::Release);
        cuStreamEndCapture(stream, graph)
    }

    fn hipStreamIsCapturing(stream: hipStream_t, status: *mut hipStreamCaptureStatus) {
        enter()?;
        cuStreamIsCapturing(stream, status)
    }
}
