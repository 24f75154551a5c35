//! Streams, events, copies and fills.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use cubecl_hip_sys::*;

use crate::backend::*;
use crate::device::enter;
use crate::entry::{call, export, require};

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetStreamDeviceId(stream: hipStream_t) -> c_int {
    let (mut context, mut ordinal) = (0, -1);
    // SAFETY: the outputs are valid, and the backend checks the handle.
    call(|| unsafe {
        enter()?;
        cuStreamGetCtx(stream, &mut context)?;
        cuCtxSetCurrent(context)?;
        cuCtxGetDevice(&mut ordinal)
    });
    ordinal
}

export! {
    fn hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: c_uint) {
        require([hipStreamDefault, hipStreamNonBlocking].contains(&flags))?;
        enter()?;
        cuStreamCreate(stream, (flags == hipStreamNonBlocking).into())
    }

    fn hipStreamDestroy(stream: hipStream_t) {
        // A stream whose work failed is destroyed all the same.
        cuStreamSynchronize(stream).ok();
        cuStreamDestroy_v2(stream)
    }

    fn hipStreamQuery(stream: hipStream_t) {
        enter()?;
        cuStreamQuery(stream)
    }

    fn hipStreamSynchronize(stream: hipStream_t) {
        enter()?;
        cuStreamSynchronize(stream)
    }

    fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint) {
        enter()?;
        cuStreamWaitEvent(stream, event, flags)
    }

    fn hipStreamAddCallback(
        stream: hipStream_t,
        callback: hipStreamCallback_t,
        data: *mut c_void,
        flags: c_uint,
    ) {
        enter()?;
        cuStreamAddCallback(stream, callback, data, flags)
    }

    fn hipLaunchHostFunc(stream: hipStream_t, function: hipHostFn_t, data: *mut c_void) {
        enter()?;
        cuLaunchHostFunc(stream, function, data)
    }

    fn hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint) {
        let known = hipEventBlockingSync | hipEventDisableTiming | hipEventReleaseToSystem;
        require(flags & !known == 0)?;
        enter()?;
        cuEventCreate(event, 0)
    }

    fn hipEventDestroy(event: hipEvent_t) {
        cuEventDestroy_v2(event)
    }

    fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) {
        enter()?;
        cuEventRecord(event, stream)
    }

    fn hipEventQuery(event: hipEvent_t) {
        cuEventQuery(event)
    }

    fn hipEventSynchronize(event: hipEvent_t) {
        cuEventSynchronize(event)
    }

    fn hipMemcpy(to: *mut c_void, from: *const c_void, length: usize, kind: hipMemcpyKind) {
        require(kind <= hipMemcpyKind_hipMemcpyDefault)?;
        enter()?;
        cuMemcpyAsync(to, from, length, ptr::null_mut())?;
        cuStreamSynchronize(ptr::null_mut())
    }

    fn hipMemcpyAsync(
        to: *mut c_void,
        from: *const c_void,
        length: usize,
        kind: hipMemcpyKind,
        stream: hipStream_t,
    ) {
        require(kind <= hipMemcpyKind_hipMemcpyDefault)?;
        enter()?;
        cuMemcpyAsync(to, from, length, stream)
    }

    fn hipMemsetAsync(to: *mut c_void, byte: c_int, length: usize, stream: hipStream_t) {
        enter()?;
        cuMemsetD8Async(to, byte as u8, length, stream)
    }
}
