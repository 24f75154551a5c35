//! An application's stream, which a test can hold up.

use std::ffi::c_void;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use ucxide::{After, Buffer};

use super::{call, copy, either, get, synchronize};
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
        Self {
            stream: get(either("cuStreamCreate", "hipStreamCreateWithFlags"), &[1]),
            event: get(either("cuEventCreate", "hipEventCreateWithFlags"), &[2]),
        }
    }

    /// Queues work that ends when the result is dropped. It gives up after a while, so that a call
    /// which waits for it fails its test and does not hang.
    pub fn stall(&self) -> Stall {
        extern "C" fn wait(receiver: Box<Receiver<()>>) {
            let _ = receiver.recv_timeout(Duration::from_secs(20));
        }
        let (sender, receiver) = mpsc::channel::<()>();
        let receiver = Box::into_raw(Box::new(receiver));
        let launch = either("cuLaunchHostFunc", "hipLaunchHostFunc");
        call(launch, &[self.stream, wait as *const () as usize, receiver as usize]);
        Stall(sender)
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

impl Stall {
    /// Lets the stream go on, and checks that it was held until now.
    pub fn end(self) {
        self.0.send(()).expect("something waited for the stream until it gave up");
    }
}
