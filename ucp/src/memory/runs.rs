//! Memory resolved to addresses within allocations.

use std::sync::Arc;

use smallvec::SmallVec;
use ucs::memory::{MemoryFlags, PciAddress};
use uct::{Domain, Span};

use super::{Allocation, Class, RunList, Traits, heap_info};

/// One side of a transfer: bytes of one memory type and device.
#[derive(Clone, Debug)]
pub(crate) struct Runs {
    /// Addresses. A run's owner is its allocation's serial, or 0 for heap memory that has none.
    pub list: RunList,
    pub class: Class,
    /// The allocations that the runs may lie in.
    pub allocations: SmallVec<[Arc<Allocation>; 1]>,
}

impl Runs {
    pub fn heap(span: Span) -> Self {
        Self { list: RunList::single(0, span), class: Class::HEAP, allocations: SmallVec::new() }
    }

    /// Heap memory that stays the library's, so that its registrations can be kept.
    pub fn held(span: Span) -> Self {
        Self {
            class: Class::HEAP.with(Traits::KEEPABLE),
            ..Self::within(&Arc::new(Allocation::foreign(heap_info(span))), span)
        }
    }

    pub fn within(allocation: &Arc<Allocation>, span: Span) -> Self {
        Self {
            list: RunList::single(allocation.serial(), span),
            class: Class::of(allocation.info()),
            allocations: smallvec::smallvec![Arc::clone(allocation)],
        }
    }

    /// `list`, whose runs lie within `parts`, which have one memory type and device.
    pub fn across<'a>(list: RunList, parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        Self {
            list,
            class: parts.clone().map(|part| part.class).reduce(Class::and).unwrap_or(Class::HEAP),
            allocations: parts.flat_map(|part| part.allocations.iter().cloned()).collect(),
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// The device that holds it, unless it is host memory.
    pub fn device(&self) -> Option<u32> {
        self.allocations
            .first()
            .filter(|_| !self.class.is_host())
            .map(|allocation| allocation.info().device)
    }

    /// Tells GPUs of one host apart; 0 if there is none, or it is not known.
    pub fn gpu(&self) -> u32 {
        let pci = self
            .allocations
            .first()
            .filter(|_| !self.class.is_host())
            .and_then(|allocation| allocation.info().pci.known());
        pci.map_or(0, |PciAddress { domain, bus, slot, function }| {
            domain
                .wrapping_shl(16)
                .wrapping_add(u32::from(bus) << 8 | u32::from(slot) << 3 | u32::from(function))
                .wrapping_add(1)
        })
    }

    /// Whether this is all host memory that `copier` has pinned, which it does now if it can.
    pub fn pin(&self, copier: &Arc<Domain>) -> bool {
        self.class.has(Traits::PINNABLE)
            && self.allocations.iter().all(|allocation| allocation.pin(copier))
    }

    /// Whether a kernel on `device` can address all of this device memory.
    pub fn kernel_reaches(&self, device: u32) -> bool {
        self.allocations.iter().all(|allocation| {
            allocation.info().device == device
                && allocation.info().flags.contains(MemoryFlags::KERNEL)
        })
    }
}
