//! Memory that a front end knows only by its addresses, for the length of one transfer.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use uct::Span;

use super::{
    Allocation, Builder, Class, Layout, MAX_BLOCKS, Memory, MemoryManager, Region, Runs, bounded,
};
use crate::{Error, ErrorKind, Result};

/// Addresses, with the allocations that they lie in.
pub struct Located(Arc<Runs>);

impl Located {
    /// Its layout, which is good while this exists.
    pub fn layout(&self) -> Layout {
        Layout::list(&self.0)
    }

    /// The sort of memory that it lies in.
    pub fn memory(&self) -> Memory {
        self.0.allocations.first().map_or(Memory::HEAP, |allocation| Memory::of(allocation.info()))
    }
}

/// Collects blocks into a list.
pub struct Gather {
    manager: Arc<MemoryManager>,
    list: Builder,
    length: usize,
    /// What all blocks so far have in common, with their device.
    place: Option<(Class, Option<u32>)>,
    allocations: FxHashMap<u64, Arc<Allocation>>,
    /// The allocation of the latest block, in which the next one most likely lies too.
    latest: Option<Arc<Allocation>>,
}

impl Gather {
    pub(crate) fn new(manager: &Arc<MemoryManager>) -> Self {
        Self {
            manager: Arc::clone(manager),
            list: Builder::default(),
            length: 0,
            place: None,
            allocations: FxHashMap::default(),
            latest: None,
        }
    }

    /// Adds a block of whatever memory `span` turns out to be. An error leaves the list as it was.
    pub fn push(&mut self, span: Span) -> Result<()> {
        if self.push_into_latest(span)? {
            return Ok(());
        }
        let runs = match self.manager.detect(span.address)? {
            Some(found) if span.range().end <= found.info().range().end => {
                Runs::within(&found, span)
            }
            Some(found) => self.manager.resolve(span, found.info().memory_type)?,
            None => Runs::heap(span),
        };
        self.push_part(&runs, 0, span.length)
    }

    /// Adds a block that is known to be host memory.
    pub fn push_host(&mut self, span: Span) -> Result<()> {
        if self.push_into_latest(span)? {
            Ok(())
        } else {
            self.push_part(&Runs::heap(span), 0, span.length)
        }
    }

    /// Adds the `length` bytes at `offset` in `region`, which must exist while they are in use.
    pub fn push_within(&mut self, region: &Region, offset: usize, length: usize) -> Result<()> {
        bounded(offset, length, region.len(), "region")?;
        let span = Span { address: region.as_ptr() as usize + offset, length };
        if self.push_into_latest(span)? {
            Ok(())
        } else {
            self.push_part(region.runs(), offset, length)
        }
    }

    /// The finished list.
    pub fn finish(self) -> Located {
        let class = self.place.map_or(Class::HEAP, |(class, _)| class);
        let allocations = self.allocations.into_values().collect();
        Located(Arc::new(Runs { list: self.list.finish(), class, allocations }))
    }

    /// Checks that there is room for a block, and says whether that needed nothing more to be added.
    #[inline]
    fn push_into_latest(&mut self, span: Span) -> Result<bool> {
        let is_addressable = span.address.checked_add(span.length).is_some();
        if !is_addressable || span.length > isize::MAX as usize - self.length {
            let Span { address, length } = span;
            return Err(Error::invalid(format!(
                "{length} bytes at {address:#x} exceed the address space"
            )));
        }
        if self.list.count() >= MAX_BLOCKS {
            let limit = format!("a list holds at most {MAX_BLOCKS} blocks");
            return Err(Error::new(ErrorKind::Exhausted, limit));
        }
        let holds_it = |latest: &&Arc<Allocation>| {
            let range = latest.info().range();
            range.start <= span.address && span.range().end <= range.end
        };
        let Some(latest) = self.latest.as_ref().filter(holds_it) else {
            return Ok(span.length == 0);
        };
        self.list.push(latest.serial(), span);
        self.length += span.length;
        Ok(true)
    }

    fn push_part(&mut self, runs: &Runs, offset: usize, length: usize) -> Result<()> {
        let (class, device) = *self.place.get_or_insert((runs.class, runs.device()));
        if (class.memory_type, device) != (runs.class.memory_type, runs.device()) {
            return Err(super::blocks::mixed_memory());
        }
        self.place = Some((class.and(runs.class), device));
        for run in runs.list.slice(offset..offset + length) {
            self.list.push(run.owner, run.span);
            if !self.allocations.contains_key(&run.owner)
                && let Some(allocation) =
                    runs.allocations.iter().find(|it| it.serial() == run.owner)
            {
                self.allocations.insert(run.owner, Arc::clone(allocation));
            }
            self.latest = self.allocations.get(&run.owner).cloned();
        }
        self.length += length;
        Ok(())
    }
}
