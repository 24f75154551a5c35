//! Graph capture: which calls it forbids, and what invalidates it. The graphs cannot be launched.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::driver::{self, Driver, Handle};
use crate::entry::{Out, call};
use crate::status::*;

// `CUstreamCaptureMode`.
const GLOBAL: c_int = 0;
const RELAXED: c_int = 2;

/// The calls that a capture forbids to a thread that is not in the relaxed mode. NVIDIA gives no
/// list, so this has all that wait, query, or change what memory or code a context has. That is more
/// than driver 580 forbids: it lets IPC handles be opened, VMM chunks mapped and modules loaded.
const UNSAFE_CALLS: &[&str] = &[
    "cuCtxEnablePeerAccess",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuIpcCloseMemHandle",
    "cuIpcGetMemHandle",
    "cuIpcOpenMemHandle",
    "cuMemAlloc",
    "cuMemAllocAsync",
    "cuMemAllocHost",
    "cuMemAllocManaged",
    "cuMemCreate",
    "cuMemExportToShareableHandle",
    "cuMemFree",
    "cuMemFreeHost",
    "cuMemGetHandleForAddressRange",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuMemImportFromShareableHandle",
    "cuMemMap",
    "cuMemSetAccess",
    "cuMemUnmap",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuPointerSetAttribute",
    "cuStreamQuery",
    "cuStreamSynchronize",
];

/// How many captures are under way. It spares calls the lock while there is none.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MODE: Cell<c_int> = const { Cell::new(GLOBAL) };
}

fn this_thread() -> usize {
    MODE.with(|mode| mode.as_ptr() as usize)
}

pub(crate) struct Capture {
    /// The stream that began it, then those that have waited for one of its events.
    streams: Vec<Handle>,
    context: Handle,
    /// The context whose null stream cannot be used meanwhile, if the stream is a blocking one.
    blocks: Option<Handle>,
    mode: c_int,
    thread: usize,
    /// Why it can no longer give a graph.
    failure: Option<Status>,
}

impl Driver {
    /// The capture that a stream is part of.
    pub(super) fn capture_of(&self, stream: Handle) -> Option<Handle> {
        let mut all = self.captures.iter();
        all.find(|(_, capture)| capture.streams.contains(&stream)).map(|(&handle, _)| handle)
    }

    /// Makes a stream part of a capture.
    pub(super) fn fork(&mut self, capture: Handle, stream: Handle) {
        self.captures.entry(capture).and_modify(|capture| capture.streams.push(stream));
    }

    /// Notes that a capturing stream was given work. Only the first stream's is ever joined.
    pub(super) fn add_node(&mut self, capture: Handle, stream: Handle) {
        let capture = self.captures.get_mut(&capture).expect("the capture is under way");
        if capture.streams[0] != stream {
            capture.failure.get_or_insert(STREAM_CAPTURE_UNJOINED);
        }
    }

    /// Fails with `status` if any capture `forbids` the call, and invalidates those that do.
    fn forbid(&mut self, status: Status, forbids: impl Fn(Handle, &Capture) -> bool) -> Result {
        let mut outcome = Ok(());
        for (_, capture) in self.captures.iter_mut().filter(|(handle, it)| forbids(**handle, it)) {
            capture.failure = Some(STREAM_CAPTURE_INVALIDATED);
            outcome = Err(status);
        }
        outcome
    }

    /// Refuses, in every mode, a call that would wait for or query what `capture` holds.
    pub(super) fn forbid_query(&mut self, capture: Option<Handle>, status: Status) -> Result {
        self.forbid(status, |handle, _| Some(handle) == capture)
    }

    /// Refuses, in every mode, a wait for all the work of a context in which a stream is capturing.
    pub(crate) fn forbid_context_wait(&mut self, context: Handle) -> Result {
        self.forbid(STREAM_CAPTURE_UNSUPPORTED, |_, capture| capture.context == context)
    }

    /// Refuses, in every mode, a use of the null stream while a blocking stream is capturing.
    pub(super) fn forbid_null_stream(&mut self, context: Handle) -> Result {
        self.forbid(STREAM_CAPTURE_IMPLICIT, |_, capture| capture.blocks == Some(context))
    }
}

/// Refuses an unsafe call if the thread's mode and the captures under way forbid it.
pub(crate) fn check(name: &str) -> Result {
    let mode = MODE.get();
    if UNDER_WAY.load(Ordering::Acquire) == 0 || mode == RELAXED || !UNSAFE_CALLS.contains(&name) {
        return Ok(());
    }
    driver::lock().forbid(STREAM_CAPTURE_UNSUPPORTED, |_, capture| {
        let own = capture.thread == this_thread() && capture.mode != RELAXED;
        own || (mode == GLOBAL && capture.mode == GLOBAL)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Out<c_int>) -> Status {
    call("cuThreadExchangeStreamCaptureMode", || {
        // SAFETY: this argument is an input too.
        let wanted = unsafe { mode.get() }?;
        require((GLOBAL..=RELAXED).contains(&wanted), INVALID_VALUE)?;
        mode.set(MODE.replace(wanted))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: c_int) -> Status {
    call("cuStreamBeginCapture", || {
        require((GLOBAL..=RELAXED).contains(&mode), INVALID_VALUE)?;
        let mut driver = driver::lock();
        let found = driver.streams.get(&stream).ok_or(STREAM_CAPTURE_UNSUPPORTED)?;
        let (context, blocks) = (found.context, found.is_blocking().then_some(found.context));
        require(driver.capture_of(stream).is_none(), ILLEGAL_STATE)?;
        let (streams, thread) = (vec![stream], this_thread());
        let capture = Capture { streams, context, blocks, mode, thread, failure: None };
        driver.captures.insert(driver::new_handle(), capture);
        UNDER_WAY.fetch_add(1, Ordering::Release);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Status {
    call("cuStreamEndCapture", || {
        let mut driver = driver::lock();
        let handle = driver.capture_of(stream).ok_or(ILLEGAL_STATE)?;
        let failure = driver.captures.remove(&handle).and_then(|capture| capture.failure);
        UNDER_WAY.fetch_sub(1, Ordering::Release);
        failure.map_or_else(|| graph.set(handle), Err)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<c_int>) -> Status {
    call("cuStreamIsCapturing", || {
        let mut driver = driver::lock();
        let context = driver.stream_context(stream)?;
        let blocked = driver.captures.values().any(|capture| capture.blocks == Some(context));
        // This refusal alone leaves the capture valid.
        require(!blocked || driver.streams.contains_key(&stream), STREAM_CAPTURE_IMPLICIT)?;
        let capture = driver.capture_of(stream).map(|handle| &driver.captures[&handle]);
        // `CUstreamCaptureStatus`: none, active or invalidated.
        status.set(capture.map_or(0, |capture| 1 + c_int::from(capture.failure.is_some())))
    })
}
