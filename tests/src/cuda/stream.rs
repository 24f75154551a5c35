//! An application's stream, which a test can hold up.

use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ucxide::{After, Buffer};

use super::{call, copy, either, get, is_hip, synchronize};
use crate::machine;

/// A stream that is not ordered with the null stream, and an event to record in it.
#[derive(Debug)]
pub struct Stream {
    stream: usize,
    event: usize,
}

/// Holds a stream up, as a long kernel would, until it is dropped.
#[derive(Debug)]
pub struct Stall(Sender<()>);

impl Stream {
    /// Makes one in this thread's context.
    pub fn create() -> Self {
        Self::with_flags(1)
    }

    /// Makes one that is ordered with the null stream after all.
    pub fn blocking() -> Self {
        Self::with_flags(0)
    }

    fn with_flags(flags: usize) -> Self {
        Self {
            stream: get(either("cuStreamCreate", "hipStreamCreateWithFlags"), &[flags]),
            event: get(either("cuEventCreate", "hipEventCreateWithFlags"), &[2]),
        }
    }

    /// Queues work that ends when the result is dropped. It gives up after a while, so that a call
    /// which waits for it fails its test and does not hang.
    pub fn stall(&self) -> Stall {
        Stall::of(self.stream)
    }

    pub(super) fn raw(&self) -> usize {
        self.stream
    }

    /// Queues work that does nothing.
    pub(super) fn add_nothing(&self) {
        extern "C" fn nothing(_: usize) {}
        launch(self.stream, nothing as *const (), 0);
    }

    /// Queues a copy between two buffers of one length.
    ///
    /// # Safety
    /// Both stay allocated until the stream has done the copy.
    pub unsafe fn copy(&self, destination: &Buffer, source: &Buffer) {
        assert_eq!(destination.len(), source.len());
        let (to, from) = (destination.as_ptr() as usize, source.as_ptr() as usize);
        copy(to, from, source.len(), self.stream);
    }

    /// `buffer`, after the work that is queued, named by the stream or `by_event`.
    ///
    /// # Safety
    /// The stream outlives the posting of the result.
    pub unsafe fn then<B>(&self, by_event: bool, buffer: B) -> After<B> {
        let vendor = machine::gpu().memory_type();
        if by_event {
            call(either("cuEventRecord", "hipEventRecord"), &[self.event, self.stream]);
            // SAFETY: the caller keeps the handle valid.
            return unsafe { After::event(vendor, self.event as *mut c_void, buffer) };
        }
        // SAFETY: the caller keeps the handle valid.
        unsafe { After::stream(vendor, self.stream as *mut c_void, buffer) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        synchronize(self.stream);
        call(either("cuEventDestroy_v2", "hipEventDestroy"), &[self.event]);
        call(either("cuStreamDestroy_v2", "hipStreamDestroy"), &[self.stream]);
    }
}

/// The default stream of the calling thread's context, and the calls that use it unasked.
#[derive(Debug)]
pub struct DefaultStream;

impl DefaultStream {
    /// As [`Stream::stall`].
    pub fn stall() -> Stall {
        Stall::of(0)
    }

    /// Queues work that takes a while, and so makes the next work late.
    pub fn delay() {
        extern "C" fn sleep(_: usize) {
            std::thread::sleep(Duration::from_millis(15));
        }
        launch(0, sleep as *const (), 0);
    }

    /// Waits for its work.
    pub fn synchronize() {
        synchronize(0);
    }

    /// `cuMemcpyDtoD` or `hipMemcpy`, which have no `Async` in their names but may return early.
    ///
    /// # Safety
    /// Both sides stay allocated until the stream has done the copy.
    pub unsafe fn memcpy(to: *mut u8, from: *mut u8, length: usize) {
        const DEVICE_TO_DEVICE: usize = 3;
        let arguments = [to as usize, from as usize, length, DEVICE_TO_DEVICE];
        call(either("cuMemcpyDtoD_v2", "hipMemcpy"), &arguments);
    }

    /// `cuMemsetD8` or `hipMemset`, which may return early too.
    ///
    /// # Safety
    /// The memory stays allocated until the stream has set it.
    pub unsafe fn memset(to: *mut u8, byte: u8, length: usize) {
        call(either("cuMemsetD8_v2", "hipMemset"), &[to as usize, byte.into(), length]);
    }

    /// Queues a copy between two buffers of one length, which never waits.
    ///
    /// # Safety
    /// Both stay allocated until the stream has done the copy.
    pub unsafe fn copy(destination: &Buffer, source: &Buffer) {
        assert_eq!(destination.len(), source.len());
        copy(destination.as_ptr() as usize, source.as_ptr() as usize, source.len(), 0);
    }

    /// Sets or clears `CU_CTX_SYNC_MEMOPS` on the thread's CUDA context. HIP has no such flag.
    pub fn set_sync_memops(on: bool) {
        if !is_hip() {
            call("cuCtxSetFlags", &[if on { 0x80 } else { 0 }]);
        }
    }
}

fn launch(stream: usize, function: *const (), argument: usize) {
    call(either("cuLaunchHostFunc", "hipLaunchHostFunc"), &[stream, function as usize, argument]);
}

impl Stall {
    fn of(stream: usize) -> Self {
        extern "C" fn wait(receiver: Box<Receiver<()>>) {
            let _ = receiver.recv_timeout(Duration::from_secs(20));
        }
        let (sender, receiver) = mpsc::channel::<()>();
        launch(stream, wait as *const (), Box::into_raw(Box::new(receiver)) as usize);
        Self(sender)
    }

    /// Lets the stream go on, and checks that it was held until now.
    pub fn end(self) {
        self.0.send(()).expect("something waited for the stream until it gave up");
    }
}
