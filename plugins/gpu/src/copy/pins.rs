//! Pinned host memory.
//!
//! A driver pins a range once for the whole process, so the domains of all contexts count their
//! uses together: otherwise one could unpin what another's kernel is reading.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ucs::memory::{MemoryKind, MemoryType};
use uct::{Result, Span};

use crate::driver::{Relaxed, released};
use crate::runtime::{Context, Runtime};

/// Every range that we pinned. Pins are made and dropped under this lock.
static RANGES: Mutex<Vec<(MemoryType, Span, Weak<Range>)>> = Mutex::new(Vec::new());

struct Range {
    context: Arc<Context>,
    span: Span,
}

/// One use of a pinned range. It holds nothing where the application did the pinning.
pub(super) struct Pin(Option<Arc<Range>>);

impl Pin {
    /// # Safety
    /// The span stays mapped until the pin is dropped, and by then no device uses it.
    pub unsafe fn new(runtime: &Runtime, memory_type: MemoryType, span: Span) -> Result<Self> {
        let _relaxed = Relaxed::new(runtime.driver());
        let mut ranges = RANGES.lock();
        let ours = (ranges.iter())
            .filter(|(owner, pinned, _)| *owner == memory_type && covers(*pinned, span))
            .filter_map(|(.., range)| range.upgrade())
            .find(|range| !range.context.was_reset());
        let pinned_already = || {
            runtime.driver().describe(span.address).is_ok_and(|memory| {
                memory.kind == MemoryKind::PINNED && covers(memory.range().into(), span)
            })
        };
        if ours.is_some() || pinned_already() {
            return Ok(Self(ours));
        }
        let context = Arc::clone(runtime.any_device()?.context());
        // SAFETY: by this function's contract.
        context.run(|driver| unsafe { driver.pin(span) })?;
        let range = Arc::new(Range { context, span });
        ranges.push((memory_type, span, Arc::downgrade(&range)));
        Ok(Self(Some(range)))
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut ranges = RANGES.lock();
        if let Some(Range { context, span }) = self.0.take().and_then(Arc::into_inner) {
            ranges.retain(|(.., range)| range.strong_count() > 0);
            // SAFETY: this was the last use, which has ended by the contract of `new`.
            released(context.run(|driver| unsafe { driver.unpin(span) }));
        }
    }
}

fn covers(outer: Span, inner: Span) -> bool {
    outer.address <= inner.address && inner.range().end <= outer.range().end
}
