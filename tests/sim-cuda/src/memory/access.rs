//! Which addresses an operation may touch, and the touching itself.

use std::any::Any;
use std::sync::Arc;

use super::pages;
use super::space::{Kind, Region};
use crate::context::Context;
use crate::driver::{Driver, Handle};
use crate::status::*;

/// The values are those of `CUmemAccess_flags`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Access {
    Read = 1,
    Write = 3,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Engine {
    /// Reaches the memory of every context, but only one allocation at a time, and only the VMM
    /// chunks that grant its device access.
    Copy,
    /// Reaches only what is mapped into its own context.
    Kernel,
}

impl Region {
    pub(super) fn permits(&self, context: &Context, engine: Engine, access: Access) -> bool {
        let copies = engine == Engine::Copy;
        match &self.kind {
            Kind::Managed | Kind::Pinned | Kind::Registered => true,
            Kind::Pool => copies || self.card == context.card,
            Kind::Device | Kind::Import { .. } => {
                let mapped = |owner| owner == context.handle || context.peers.contains(&owner);
                copies || self.context.is_some_and(mapped)
            }
            Kind::Chunk { rights, .. } => {
                rights.iter().any(|&(card, right)| right >= access && card == context.card)
            }
        }
    }
}

impl Driver {
    /// Finds the bytes behind a range of the unified address space.
    pub(crate) fn reach(
        &self,
        context: Handle,
        engine: Engine,
        mut address: usize,
        length: usize,
        access: Access,
    ) -> Result<Spans> {
        let context = self.contexts.get(&context).ok_or(CONTEXT_IS_DESTROYED)?;
        let end = address.checked_add(length).ok_or(ILLEGAL_ADDRESS)?;
        let mut spans = Vec::new();
        while address < end {
            let region = self.space.find(address).ok_or(ILLEGAL_ADDRESS)?;
            require(region.permits(context, engine, access), ILLEGAL_ADDRESS)?;
            let alone = spans.is_empty() && end <= region.range.end;
            let joins = engine == Engine::Kernel || matches!(region.kind, Kind::Chunk { .. });
            require(alone || joins, ILLEGAL_ADDRESS)?;
            let length = end.min(region.range.end) - address;
            spans.push(match &region.backing {
                Some(backing) => Span {
                    start: backing.pages.address + (address - region.range.start),
                    length,
                    _owner: Some(backing.clone()),
                },
                None => Span::lent(address, length)?,
            });
            address += length;
        }
        Ok(Spans(spans))
    }
}

/// Mapped bytes, kept so by their owner or, without one, by the program that lent them.
struct Span {
    start: usize,
    length: usize,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Span {
    fn lent(start: usize, length: usize) -> Result<Self> {
        require(pages::is_mapped(start, length), ILLEGAL_ADDRESS)?;
        Ok(Self { start, length, _owner: None })
    }
}

/// The bytes of one range, in order.
pub(crate) struct Spans(Vec<Span>);

impl Spans {
    /// # Safety
    /// If the range is mapped, it must stay so, and be ours to use, while the result lives.
    pub(crate) unsafe fn pageable(address: usize, length: usize) -> Result<Self> {
        Ok(Self(vec![Span::lent(address, length)?]))
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.iter().map(|span| span.length).sum());
        for span in &self.0 {
            // SAFETY: a span is mapped while it lives.
            let part = unsafe { std::slice::from_raw_parts(span.start as *const u8, span.length) };
            bytes.extend_from_slice(part);
        }
        bytes
    }

    pub(crate) fn fill(&self, value: u8) {
        for span in &self.0 {
            // SAFETY: a span is mapped while it lives.
            unsafe { (span.start as *mut u8).write_bytes(value, span.length) };
        }
    }

    /// The seams of the two ranges need not agree.
    pub(crate) fn copy_from(&self, source: &Self) {
        let mut sources = source.0.iter().map(|span| (span.start, span.length));
        let (mut from, mut available) = (0, 0);
        for span in &self.0 {
            let (mut to, mut wanted) = (span.start, span.length);
            while wanted > 0 {
                if available == 0 {
                    (from, available) = sources.next().expect("both ranges have one length");
                }
                let length = wanted.min(available);
                // SAFETY: both ranges lie within spans, which are mapped while they live.
                unsafe { std::ptr::copy(from as *const u8, to as *mut u8, length) };
                (to, wanted) = (to + length, wanted - length);
                (from, available) = (from + length, available - length);
            }
        }
    }
}

impl From<Vec<u8>> for Spans {
    fn from(mut bytes: Vec<u8>) -> Self {
        let (start, length) = (bytes.as_mut_ptr() as usize, bytes.len());
        Self(vec![Span { start, length, _owner: Some(Arc::new(bytes)) }])
    }
}
