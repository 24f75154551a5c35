//! Streams, events, copies and fills.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::Mutex;

use cubecl_hip_sys::*;

use crate::backend::*;
use crate::capture::{in_mode, on_event, on_stream};
use crate::device::enter;
use crate::entry::{Result, call, export, require};
use crate::pointer::{Kind, find};

const RELAXED: hipStreamCaptureMode = hipStreamCaptureMode_hipStreamCaptureModeRelaxed;

/// The events that keep time.
static TIMED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The stream in which each event was last recorded, or `None` if that has been destroyed.
static RECORDED: Mutex<BTreeMap<usize, Option<usize>>> = Mutex::new(BTreeMap::new());

/// Ends a call that has put work in the null stream. It waits only if that touches host memory.
fn wait_if_on_host(pointers: &[*const c_void]) -> Result {
    for &pointer in pointers {
        if find(pointer)?.is_none_or(|found| found.kind == Kind::Host || found.range.start == 0) {
            // SAFETY: the null stream is always valid.
            return unsafe { cuStreamSynchronize(ptr::null_mut()) };
        }
    }
    Ok(())
}

/// # Safety
/// The output is valid.
unsafe fn create_stream(stream: *mut hipStream_t, flags: c_uint, priority: c_int) -> Result {
    require([hipStreamDefault, hipStreamNonBlocking].contains(&flags))?;
    enter()?;
    // SAFETY: by this function's contract.
    unsafe { cuStreamCreateWithPriority(stream, (flags == hipStreamNonBlocking).into(), priority) }
}

/// Stands for the look that the real runtime takes at the stream in which an event was recorded.
fn read_stream_of(event: hipEvent_t) {
    let stream = RECORDED.lock().unwrap().get(&(event as usize)).copied();
    assert_ne!(stream, Some(None), "the runtime would read the event's destroyed stream");
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetStreamDeviceId(stream: hipStream_t) -> c_int {
    let (mut context, mut ordinal) = (0, -1);
    // SAFETY: the outputs are valid, and the backend checks the handle.
    call(|| unsafe {
        if stream as usize <= 2 {
            enter()?;
        }
        cuStreamGetCtx(stream, &mut context)?;
        cuCtxSetCurrent(context)?;
        cuCtxGetDevice(&mut ordinal)
    });
    ordinal
}

export! {
    fn hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: c_uint) {
        create_stream(stream, flags, 0)
    }

    fn hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int) {
        create_stream(stream, flags, priority)
    }

    fn hipStreamDestroy(stream: hipStream_t) {
        // A stream whose work failed is destroyed all the same.
        in_mode(RELAXED, || cuStreamSynchronize(stream)).ok();
        for recorded in RECORDED.lock().unwrap().values_mut() {
            recorded.take_if(|own| *own == stream as usize);
        }
        cuStreamDestroy_v2(stream)
    }

    fn hipStreamQuery(stream: hipStream_t) {
        enter()?;
        on_stream(stream, || cuStreamQuery(stream))
    }

    fn hipStreamSynchronize(stream: hipStream_t) {
        enter()?;
        on_stream(stream, || cuStreamSynchronize(stream))
    }

    fn hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint) {
        enter()?;
        read_stream_of(event);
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
        cuEventCreate(event, 0)?;
        TIMED.lock().unwrap().extend((flags & hipEventDisableTiming == 0).then_some(*event as usize));
        Ok(())
    }

    fn hipEventDestroy(event: hipEvent_t) {
        TIMED.lock().unwrap().remove(&(event as usize));
        RECORDED.lock().unwrap().remove(&(event as usize));
        cuEventDestroy_v2(event)
    }

    fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) {
        enter()?;
        RECORDED.lock().unwrap().insert(event as usize, Some(stream as usize));
        cuEventRecord(event, stream)
    }

    fn hipEventQuery(event: hipEvent_t) {
        read_stream_of(event);
        on_event(|| cuEventQuery(event))
    }

    fn hipEventSynchronize(event: hipEvent_t) {
        read_stream_of(event);
        on_event(|| cuEventSynchronize(event))
    }

    fn hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, stop: hipEvent_t) {
        *milliseconds = 0.0;
        [start, stop].into_iter().try_for_each(|event| {
            let timed = TIMED.lock().unwrap().contains(&(event as usize));
            timed.then_some(()).ok_or(hipError_t_hipErrorInvalidHandle)?;
            in_mode(RELAXED, || cuEventQuery(event))
        })
    }

    fn hipMemcpy(to: *mut c_void, from: *const c_void, length: usize, kind: hipMemcpyKind) {
        require(kind <= hipMemcpyKind_hipMemcpyDefault)?;
        enter()?;
        cuMemcpyAsync(to, from, length, ptr::null_mut())?;
        wait_if_on_host(&[to, from])
    }

    fn hipMemset(to: *mut c_void, byte: c_int, length: usize) {
        enter()?;
        cuMemsetD8Async(to, byte as u8, length, ptr::null_mut())?;
        wait_if_on_host(&[to])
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
