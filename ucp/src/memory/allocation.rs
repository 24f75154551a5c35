//! One allocation, and the exports and registrations that live as long as it does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryType};
use uct::{Domain, Export, Mapping, RegisterRequest, Registration};

use super::registrations::Kept;
use crate::Result;

/// Memory that the library allocated, a GPU allocation or a heap region of the application's, or a
/// peer's memory that is mapped here.
#[derive(Debug)]
pub(crate) struct Allocation {
    /// Its pinning by each GPU vendor that has copied it; `None` where that failed. This field
    /// and the next come before the memory, so that they are dropped first.
    pins: Mutex<Vec<(MemoryType, Option<Registration>)>>,
    pub(super) registrations: Mutex<Kept>,
    origin: Origin,
    info: MemoryInfo,
    serial: u64,
    exported: AtomicBool,
}

#[derive(Debug)]
enum Origin {
    Library { _memory: uct::Allocation },
    Foreign,
    Peer { _mapping: Mapping },
}

/// Counts the exported allocations and leased regions that have gone in this process. A worker
/// that sees it change looks for what to tell its peers.
pub(crate) fn releases() -> &'static AtomicU64 {
    static RELEASES: AtomicU64 = AtomicU64::new(0);
    &RELEASES
}

impl Allocation {
    pub fn library(memory: uct::Allocation) -> Self {
        Self::new(*memory.info(), Origin::Library { _memory: memory })
    }

    pub fn foreign(info: MemoryInfo) -> Self {
        Self::new(info, Origin::Foreign)
    }

    /// A peer's memory of `memory_type`, mapped for `device`.
    pub fn mapped(mapping: Mapping, memory_type: MemoryType, device: u32) -> Self {
        let mut info =
            MemoryInfo::new(memory_type, mapping.span().address, mapping.span().length, 0);
        info.flags =
            if memory_type == MemoryType::HOST { MemoryFlags::CPU } else { MemoryFlags::KERNEL };
        info.device = device;
        Self::new(info, Origin::Peer { _mapping: mapping })
    }

    fn new(info: MemoryInfo, origin: Origin) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        Self {
            pins: Mutex::default(),
            registrations: Mutex::default(),
            origin,
            info,
            serial,
            exported: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn info(&self) -> &MemoryInfo {
        &self.info
    }

    /// Its name between peers: unique in this process, and never 0.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn export(&self, mapper: &Domain) -> Result<Export> {
        self.exported.store(true, Ordering::Relaxed);
        // SAFETY: a transfer that uses the allocation is running, so it is alive. Peers write only
        // the parts that are lent to them.
        Ok(unsafe { mapper.export(&self.info) }?)
    }

    /// Pins this host memory for `copier`, once, and says whether it is pinned.
    pub fn pin(&self, copier: &Arc<Domain>) -> bool {
        let vendor = copier.attributes().memory_type;
        if self.info.memory_type == vendor || matches!(self.origin, Origin::Foreign) {
            return self.info.memory_type == vendor;
        }
        let mut pins = self.pins.lock();
        if let Some((_, pin)) = pins.iter().find(|(pinned_by, _)| *pinned_by == vendor) {
            return pin.is_some();
        }
        // SAFETY: `self` owns the memory, and drops the registration first.
        let pin =
            unsafe { copier.register(&RegisterRequest::new(&self.info, self.info.range().into())) }
                .inspect_err(|error| {
                    log!(Warn, "GPU copies of a host buffer will be slow: {error}")
                })
                .ok();
        let pinned = pin.is_some();
        pins.push((vendor, pin));
        pinned
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if *self.exported.get_mut() {
            // Pairs with the acquiring load of the worker, which then finds its weak handle dead.
            releases().fetch_add(1, Ordering::Release);
        }
    }
}
