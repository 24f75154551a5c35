//! Small pieces of shareable host memory, carved from slabs so that each needs no descriptor.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use ucs::fork::Birth;
use ucs::memory::{MemoryKind, MemoryType};
use uct::{Capabilities, Span};

use super::{Allocation, Runs};
use crate::Result;
use crate::domains::Domains;

/// Empty slabs of one slot size that are kept. A slab is costly to make, map in peers and pin.
const SPARE_SLABS: usize = 2;

/// Slots of any sizes. It takes no memory until the first is asked for.
#[derive(Debug, Default)]
pub(crate) struct Pool(Arc<Shelves>);

/// For each slot size, the slabs that may have a free slot. A full slab lives through its slots.
type Shelves = Mutex<FxHashMap<usize, Vec<Slab>>>;

#[derive(Debug)]
struct Slab {
    allocation: Arc<Allocation>,
    /// The most recently used comes last, since it is the most likely to be in a cache.
    free: Vec<usize>,
}

/// Memory from a pool, with whatever bytes its last user left. It goes back when dropped.
#[derive(Debug)]
pub(crate) struct Slot {
    allocation: Arc<Allocation>,
    span: Span,
    pool: Weak<Shelves>,
    birth: Birth,
}

fn slots_in_slab(size: usize) -> usize {
    (size.saturating_mul(256).clamp(256 << 10, 16 << 20) / size).max(4)
}

impl Pool {
    pub fn take(&self, domains: &Domains, size: usize) -> Result<Slot> {
        let size = size.next_multiple_of(64);
        let mut shelves = self.0.lock();
        let slabs = shelves.entry(size).or_default();
        loop {
            if let Some(slab) = slabs.last_mut() {
                let Some(address) = slab.free.pop() else {
                    slabs.pop();
                    continue;
                };
                let (allocation, span) =
                    (Arc::clone(&slab.allocation), Span { address, length: size });
                return Ok(Slot {
                    allocation,
                    span,
                    pool: Arc::downgrade(&self.0),
                    birth: Birth::now(),
                });
            }
            let slots = slots_in_slab(size);
            let allocator = domains.find(Capabilities::ALLOCATE, MemoryType::HOST)?;
            let allocation = Arc::new(Allocation::library(allocator.allocate(
                MemoryKind::PLAIN,
                None,
                slots * size,
            )?));
            let free = (0..slots).rev().map(|slot| allocation.info().base + slot * size).collect();
            slabs.push(Slab { allocation, free });
        }
    }
}

impl Slot {
    pub fn allocation(&self) -> &Arc<Allocation> {
        &self.allocation
    }

    pub fn span(&self) -> Span {
        self.span
    }

    /// Its first `length` bytes.
    pub fn runs(&self, length: usize) -> Runs {
        Runs::within(&self.allocation, Span { length: length.min(self.span.length), ..self.span })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade().filter(|_| !self.birth.inherited()) else { return };
        let mut shelves = pool.lock();
        let slabs = shelves.entry(self.span.length).or_default();
        let index = slabs
            .iter()
            .rposition(|slab| Arc::ptr_eq(&slab.allocation, &self.allocation))
            .unwrap_or_else(|| {
                slabs.push(Slab { allocation: Arc::clone(&self.allocation), free: Vec::new() });
                slabs.len() - 1
            });
        slabs[index].free.push(self.span.address);

        let empty = |slab: &Slab| slab.free.len() == slots_in_slab(self.span.length);
        if empty(&slabs[index]) && slabs.iter().filter(|slab| empty(slab)).count() > SPARE_SLABS {
            slabs.remove(index);
        }
    }
}
