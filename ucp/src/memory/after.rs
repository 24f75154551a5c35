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
    /// # Safety
    /// `stream`, such as a `CUstream`, is valid in each thread that posts a transfer with the
    /// result, when it does so.
    pub unsafe fn stream(memory_type: MemoryType, stream: *mut c_void, buffer: B) -> Self {
        Self { buffer, gate: (memory_type, Precedent::Stream(stream as usize)) }
    }

    /// `buffer`, once an event of the vendor of `memory_type` has happened.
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
