//! An operation's view of the caller's memory.

use std::ptr::NonNull;
use std::sync::Arc;

use ucs::memory::{MemoryFlags, MemoryInfo, MemoryType};
use uct::{Precedent, Span};

use super::buffer::Storage;
use super::{Buffer, Class, Runs, Traits};
use crate::Result;

/// Where the bytes of an operation are. It borrows without a lifetime or a reference count, which
/// keeps small messages cheap.
///
/// Whoever starts an operation keeps what its layout came from alive, and unused if it is written,
/// until the operation ends: blocking calls by their borrow, requests by owning it, the engine's
/// own operations by what they keep. The methods here and all copies rely on that.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The address means nothing for a list of several runs.
    span: Span,
    shape: Shape,
    /// The facts that a small message needs.
    on_host: bool,
    is_host_span: bool,
    exportable: bool,
    /// Whether the operation owns the memory, and so can set it aside.
    pub(crate) owned: bool,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Heap,
    Buffer(NonNull<Storage>),
    /// These two point into an `Arc`.
    OneRun(NonNull<Runs>),
    List(NonNull<Runs>),
}

/// GPU work that must finish before an operation touches its memory.
pub type Gate = Option<(MemoryType, Precedent)>;

// SAFETY: the pointers lead to `Sync` values that outlive the operation.
unsafe impl Send for Layout {}
// SAFETY: as for `Send`.
unsafe impl Sync for Layout {}

impl Layout {
    /// No bytes.
    pub const EMPTY: Self = Self::heap(1, 0);

    /// Ordinary host memory.
    #[inline]
    pub const fn heap(address: usize, length: usize) -> Self {
        Self {
            span: Span { address, length },
            shape: Shape::Heap,
            on_host: true,
            is_host_span: true,
            exportable: false,
            owned: false,
        }
    }

    #[inline(always)]
    fn new(span: Span, shape: Shape, class: &Class) -> Self {
        Self {
            span,
            shape,
            on_host: class.is_host(),
            is_host_span: class.is_host() && !matches!(shape, Shape::List(_)),
            exportable: class.has(Traits::EXPORTABLE),
            owned: false,
        }
    }

    #[inline(always)]
    pub(super) fn buffer(buffer: &Buffer) -> Result<Self> {
        let (storage, span) = buffer.parts();
        storage.check_process()?;
        if span.length == 0 {
            return Ok(Self::EMPTY);
        }
        Ok(Self::new(span, Shape::Buffer(storage.into()), &storage.class))
    }

    #[inline(always)]
    pub(crate) fn list(runs: &Arc<Runs>) -> Self {
        let Some(list) = NonNull::new(Arc::as_ptr(runs).cast_mut()).filter(|_| runs.len() > 0)
        else {
            return Self::EMPTY;
        };
        match runs.list.single_run() {
            Some(run) => Self::new(run.span, Shape::OneRun(list), &runs.class),
            None => {
                Self::new(Span { address: 0, length: runs.len() }, Shape::List(list), &runs.class)
            }
        }
    }

    /// Marks it as memory that can be set aside, and so may be lent to a peer.
    #[inline]
    pub fn into_owned(self) -> Self {
        Self { owned: true, ..self }
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.length
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The address of its first byte, if it is one run.
    #[inline]
    pub(crate) fn start(&self) -> usize {
        self.span.address
    }

    /// Whether the CPU can reach it.
    #[inline]
    pub fn is_host(&self) -> bool {
        self.on_host
    }

    /// Whether others may write it meanwhile, as they may a region. No slice may then be made of it.
    #[inline]
    pub(crate) fn is_volatile(&self) -> bool {
        matches!(self.shape, Shape::OneRun(_) | Shape::List(_))
    }

    #[inline]
    pub(crate) fn is_exportable(&self) -> bool {
        self.exportable
    }

    #[inline]
    pub(crate) fn class(&self) -> Class {
        // SAFETY: what the shape points to outlives the operation.
        unsafe {
            match self.shape {
                Shape::Heap => Class::HEAP,
                Shape::Buffer(storage) => storage.as_ref().class,
                Shape::OneRun(runs) | Shape::List(runs) => runs.as_ref().class,
            }
        }
    }

    /// One of its allocations, if it is on a GPU: one that may have queued copies, if any may.
    #[inline]
    pub(crate) fn gpu_memory(&self) -> Option<&MemoryInfo> {
        match self.shape {
            _ if self.on_host => None,
            Shape::Heap => None,
            // SAFETY: the storage outlives the operation.
            Shape::Buffer(storage) => unsafe { storage.as_ref() }.gpu.as_ref(),
            Shape::OneRun(runs) | Shape::List(runs) => {
                // SAFETY: so do the runs.
                let all = unsafe { runs.as_ref() }.allocations.iter().map(|one| one.info());
                // The one that needs the most waiting stands for all.
                [MemoryFlags::ASYNC_MEMOPS, MemoryFlags::QUEUED_COPIES, MemoryFlags::empty()]
                    .into_iter()
                    .find_map(|flag| all.clone().find(|info| info.flags.contains(flag)))
            }
        }
    }

    /// The bytes, if they are one run of host memory.
    #[inline]
    pub fn host_span(&self) -> Option<Span> {
        self.is_host_span.then_some(self.span)
    }

    pub(crate) fn resolve(&self) -> Result<Arc<Runs>> {
        match self.shape {
            Shape::Heap => Ok(Arc::new(Runs::heap(self.span))),
            // SAFETY: the storage outlives the operation.
            Shape::Buffer(storage) => unsafe { storage.as_ref() }.resolve(self.span).map(Arc::new),
            // SAFETY: the pointer came from an `Arc` that outlives the operation.
            Shape::OneRun(runs) | Shape::List(runs) => unsafe {
                Arc::increment_strong_count(runs.as_ptr());
                Ok(Arc::from_raw(runs.as_ptr()))
            },
        }
    }
}
