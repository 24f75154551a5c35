//! An allocation that outlives the work that uses it.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ucs::memory::MemoryKind;
use uct::{Error, ErrorKind, Result, Span};

use super::{Completion, Context, Lease};
use crate::driver::{Driver, Stream, released};

/// Zeroed memory of a GPU driver. Dropping it waits for the completions that use it.
pub struct Buffer {
    context: Arc<Context>,
    kind: MemoryKind,
    span: Span,
    uses: Vec<Completion>,
}

impl Buffer {
    /// Allocates on the device of `lease`. Pinned memory is ready on return, and the other kinds
    /// when the work in that stream is done.
    pub fn allocate(lease: &Lease<'_>, kind: MemoryKind, length: usize) -> Result<Self> {
        if length == 0 {
            return Err(Error::new(ErrorKind::Invalid, "cannot allocate 0 bytes"));
        }
        if kind == MemoryKind::PINNED {
            return Self::pinned(lease.context(), length);
        }
        let mut buffer = Self::uninitialized(lease.context(), kind, length, lease.stream())?;
        let Span { address, length } = buffer.span;
        // SAFETY: the buffer is not freed before the completion, or the wait in its place.
        lease.context().run(|driver| unsafe { driver.zero(lease.stream(), address, length) })?;
        buffer.used_until(lease.completion()?);
        Ok(buffer)
    }

    /// Allocates pinned memory, which takes no stream.
    pub(crate) fn pinned(context: &Arc<Context>, length: usize) -> Result<Self> {
        let buffer = Self::uninitialized(context, MemoryKind::PINNED, length, &Stream::LEGACY)?;
        // SAFETY: the memory is the CPU's to write, and nobody else has it yet.
        unsafe { ptr::write_bytes(buffer.span.address as *mut u8, 0, buffer.span.length) };
        Ok(buffer)
    }

    fn uninitialized(
        context: &Arc<Context>,
        kind: MemoryKind,
        length: usize,
        stream: &Stream,
    ) -> Result<Self> {
        let span =
            context.run(|driver| driver.allocate(kind, context.ordinal(), length, stream))?;
        context.allocations.fetch_add(1, Relaxed);
        Ok(Self { context: Arc::clone(context), kind, span, uses: Vec::new() })
    }

    /// Where it is.
    pub fn span(&self) -> Span {
        self.span
    }

    /// Keeps the memory at least until `completion` has ended.
    pub fn used_until(&mut self, completion: Completion) {
        self.uses.retain(|earlier| !earlier.was_seen_to_end());
        self.uses.push(completion);
    }

    /// Whether all the work that uses it has ended.
    pub fn is_idle(&mut self) -> bool {
        self.uses.retain(|completion| completion.poll().is_pending());
        self.uses.is_empty()
    }

    /// Blocks until all the work that uses it has ended, and gives the first failure.
    pub fn wait(&mut self) -> Result<()> {
        let mut first = Ok(());
        for completion in self.uses.drain(..) {
            first = first.and(completion.wait());
        }
        first
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // Work that has failed touches nothing either, and its owner is told of the failure.
        let _ = self.wait();
        // SAFETY: the span came from `allocate`, and its uses have ended.
        let free = |driver: &dyn Driver| unsafe { driver.free(self.kind, self.span) };
        match self.kind {
            MemoryKind::VMM => self.context.release_chunk(free),
            _ => released(self.context.run(free)),
        }
        self.context.allocations.fetch_sub(1, Relaxed);
    }
}
