//! Ordering a transfer after GPU work.

use std::ffi::c_void;

use ucs::memory::MemoryType;
use uct::Precedent;

use super::data::sealed::{Readable, Stable, Writable};
use super::{Gate, Layout};
use crate::Result;

/// A buffer that a GPU is still using. A transfer that is given one starts after that work,
/// without blocking the host. Later sends, puts and gets on the endpoint wait behind it, so their
/// order holds.
///
/// The work is what the stream or event holds when the transfer is posted.
#[derive(Debug)]
pub struct After<B> {
    buffer: B,
    gate: (MemoryType, Precedent),
}

impl<B> After<B> {
    /// `buffer`, once a stream of the vendor of `memory_type` has done its work.
    ///
    /// A default stream (null, legacy or per-thread) is that of the buffer's GPU and context. If the
    /// posting thread is in another context, the transfer waits for that one's too. For a host
    /// buffer it is the posting thread's, or else that of the only GPU in use.
    ///
    /// The transfer fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if that leaves the
    /// GPU open, or if the stream is capturing a graph.
    ///
    /// # Safety
    /// `stream`, such as a `CUstream`, is valid in each thread that posts a transfer with the
    /// result, when it does so.
    pub unsafe fn stream(memory_type: MemoryType, stream: *mut c_void, buffer: B) -> Self {
        Self { buffer, gate: (memory_type, Precedent::Stream(stream as usize)) }
    }

    /// `buffer`, once an event of the vendor of `memory_type` has happened.
    ///
    /// The transfer fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if the event was
    /// recorded in a graph capture that is still under way.
    ///
    /// # Safety
    /// `event`, such as a `CUevent`, is valid whenever a transfer is posted with the result.
    pub unsafe fn event(memory_type: MemoryType, event: *mut c_void, buffer: B) -> Self {
        Self { buffer, gate: (memory_type, Precedent::Event(event as usize)) }
    }

    /// The buffer.
    pub fn into_inner(self) -> B {
        self.buffer
    }

    fn gated(&self, (layout, inner): (Layout, Gate)) -> Result<(Layout, Gate)> {
        match inner {
            None => Ok((layout, Some(self.gate))),
            Some(_) => Err(crate::Error::invalid(
                "a transfer follows one stream or event; make that one wait for the others",
            )),
        }
    }
}

impl<B: Readable> Readable for After<B> {
    fn readable(&self) -> Result<(Layout, Gate)> {
        self.gated(self.buffer.readable()?)
    }
}

impl<B: Writable> Writable for After<B> {
    fn writable(&mut self) -> Result<(Layout, Gate)> {
        let inner = self.buffer.writable()?;
        self.gated(inner)
    }
}

impl<B: Stable> Stable for After<B> {}
