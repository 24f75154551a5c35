//! Allocating and detecting memory for one context.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use ucs::memtype_cache::MemtypeCache;
use uct::{Capabilities, Domain, Interface, Span, Token};
use zerocopy::FromZeros;

use super::arenas::Arenas;
use super::buffer::Backing;
use super::{
    Allocation, Buffer, Builder, CopyJob, CopyPool, Memory, Pool, RegistrationCache, Runs,
};
use crate::config::Config;
use crate::domains::Domains;
use crate::{Error, ErrorKind, Result};

/// Host buffers up to this size share slabs.
const LARGEST_POOLED: usize = 512 << 10;
/// Longer ones up to this size share arenas. Beyond it pages come only as they are touched, which zeroing a
/// used buffer would undo.
const LARGEST_CARVED: usize = 1 << 30;
const NO_DEVICE: u32 = u32::MAX;

/// The memory services of a context. Buffers keep it alive.
#[derive(Debug)]
pub(crate) struct MemoryManager {
    // Fields drop in order, and the domains outlive all that was made from them in any case.
    cache: MemtypeCache<Allocation>,
    pub registrations: RegistrationCache,
    pub copy_pool: CopyPool,
    small_buffers: Pool,
    long_buffers: Arenas,
    /// The copiers of `Buffer::read` and `Buffer::write`, which belong to no worker.
    copiers: Mutex<Vec<Interface>>,
    last_device: AtomicU32,
    pub domains: Domains,
}

impl MemoryManager {
    pub fn new(domains: Domains, config: &Config) -> Self {
        Self {
            cache: MemtypeCache::new(if config.memtype_cache { config.max_regions } else { 0 }),
            registrations: RegistrationCache::new(if config.keep_registrations {
                config.max_regions
            } else {
                0
            }),
            copy_pool: CopyPool::new(config.copy_threads),
            small_buffers: Pool::default(),
            long_buffers: Arenas::default(),
            copiers: Mutex::default(),
            last_device: AtomicU32::new(NO_DEVICE),
            domains,
        }
    }

    /// The domain that allocates `memory`, which is not the heap, if there is such memory.
    pub fn allocator(&self, memory: Memory) -> Result<&Arc<Domain>> {
        let allocator = self.domains.find(Capabilities::ALLOCATE, memory.memory_type())?;
        let stray_device = memory.memory_type() == MemoryType::HOST && memory.device().is_some();
        if allocator.attributes().kinds & memory.kind().bit() == 0 || stray_device {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("there is no such memory as {memory}"),
            ));
        }
        Ok(allocator)
    }

    pub fn allocate(self: &Arc<Self>, memory: Memory, length: usize) -> Result<Buffer> {
        if memory == Memory::HEAP {
            let bytes = u8::new_vec_zeroed(length).map_err(|_| {
                Error::new(ErrorKind::Exhausted, format!("cannot allocate {length} bytes"))
            })?;
            return Ok(bytes.into());
        }
        let allocator = self.allocator(memory)?;
        if isize::try_from(length).is_err() {
            return Err(Error::new(
                ErrorKind::Exhausted,
                format!("{length} bytes exceed the address space"),
            ));
        }
        if memory == Memory::HOST && length <= LARGEST_POOLED {
            let slot = self.small_buffers.take(&self.domains, length.next_power_of_two())?;
            let span = Span { length, ..slot.span() };
            // SAFETY: the slot is host memory that nobody else uses, of at least this length.
            unsafe { std::ptr::write_bytes(span.address as *mut u8, 0, length) };
            let info = *slot.allocation().info();
            return Ok(Buffer::new(self, Backing::Pooled(slot), Some(&info), span));
        }
        if memory == Memory::HOST && length <= LARGEST_CARVED {
            let carving = self.long_buffers.take(allocator, length)?;
            let (info, span) = (*carving.allocation.info(), Span { length, ..carving.span });
            return Ok(Buffer::new(self, Backing::Carved(carving), Some(&info), span));
        }
        let allocation =
            Allocation::library(allocator.allocate(memory.kind(), memory.device(), length)?);
        let info = *allocation.info();
        self.note_device(&info);
        Ok(Buffer::new(
            self,
            Backing::Whole(Arc::new(allocation)),
            Some(&info),
            Span { address: info.base, length },
        ))
    }

    /// The sorts of memory that can be allocated here. This starts GPU drivers.
    pub fn memories(&self) -> Vec<Memory> {
        let mut allocators: Vec<&Arc<Domain>> = (self.domains.all().iter())
            .filter(|domain| domain.attributes().can(Capabilities::ALLOCATE))
            .filter(|domain| {
                domain.attributes().memory_type == MemoryType::HOST
                    || self.domains.allows(domain.name())
            })
            .filter(|domain| domain.devices().is_ok_and(|devices| !devices.is_empty()))
            .collect();
        allocators.sort_by_key(|domain| domain.attributes().memory_type != MemoryType::HOST);
        let kinds = |domain: &Arc<Domain>| {
            let uct::Attributes { kinds, memory_type, .. } = *domain.attributes();
            let offered = MemoryKind::NAMED.iter().filter(move |(kind, _)| kinds & kind.bit() != 0);
            offered.map(move |&(kind, _)| Memory::new(memory_type).with_kind(kind))
        };
        std::iter::once(Memory::HEAP).chain(allocators.into_iter().flat_map(kinds)).collect()
    }

    /// The allocation of a GPU driver that holds `address` now.
    pub fn detect(&self, address: usize) -> Result<Option<Arc<Allocation>>> {
        for domain in
            self.domains.all().iter().filter(|domain| domain.attributes().can(Capabilities::DETECT))
        {
            let Some(id) = domain.allocation_id(address) else { continue };
            let memory_type = domain.attributes().memory_type;
            if let Some(known) = self
                .cache
                .get(memory_type, id)
                .filter(|known| known.info().range().contains(&address))
            {
                return Ok(Some(known));
            }
            let info = domain.describe(address)?;
            if !info.range().contains(&address) {
                return Err(Error::new(
                    ErrorKind::Failed,
                    format!("{} misplaces the allocation at {address:#x}", domain.name()),
                ));
            }
            // What was known at these addresses is gone, and peers must unmap it before they can
            // map its successor.
            self.cache.retain(|known| {
                !overlap(&known.info().range(), &info.range()) && known.info().id != info.id
            });
            self.note_device(&info);
            return Ok(Some(self.cache.insert(memory_type, info.id, Allocation::foreign(info))));
        }
        Ok(None)
    }

    /// Resolves foreign memory of a GPU driver, which may span several chunks.
    pub fn resolve(&self, span: Span, memory_type: MemoryType) -> Result<Runs> {
        let mut resolved: Option<Runs> = None;
        let mut rest = span.range();
        while !rest.is_empty() {
            let allocation = self.detect(rest.start)?.filter(|found| found.info().memory_type == memory_type).ok_or_else(|| {
                let (address, length, offset) = (span.address, span.length, rest.start - span.address);
                Error::invalid(format!("the {length} bytes at {address:#x} are not {memory_type} memory from offset {offset} on"))
            })?;
            let part = Span::from(rest.start..rest.end.min(allocation.info().range().end));
            rest.start += part.length;
            let next = Runs::within(&allocation, part);
            match &mut resolved {
                None => resolved = Some(next),
                Some(runs) if runs.class.memory_type == next.class.memory_type => {
                    let mut list = Builder::reopen(std::mem::take(&mut runs.list), 1);
                    list.push(allocation.serial(), part);
                    runs.list = list.finish();
                    runs.class = runs.class.and(next.class);
                    runs.allocations.push(allocation);
                }
                Some(_) => {
                    return Err(Error::invalid(format!(
                        "the buffer at {:#x} is partly host and partly device memory",
                        span.address
                    )));
                }
            }
        }
        Ok(resolved.unwrap_or_else(|| Runs::heap(span)))
    }

    /// Forgets the foreign allocations that overlap `range`, so that peers unmap them.
    pub fn release(&self, range: &Range<usize>) {
        self.cache.retain(|known| !overlap(&known.info().range(), range));
    }

    /// Forgets the foreign allocations that the application has freed, and releases unused memory.
    pub fn sweep(&self) {
        self.long_buffers.release_idle();
        self.cache.retain(|known| {
            let info = known.info();
            let detector = self.domains.find(Capabilities::DETECT, info.memory_type);
            detector.is_ok_and(|detector| detector.allocation_id(info.base) == Some(info.id))
        });
    }

    /// A GPU that this process is known to use.
    pub fn device_in_use(&self) -> Option<u32> {
        Some(self.last_device.load(Relaxed)).filter(|&device| device != NO_DEVICE)
    }

    fn note_device(&self, info: &MemoryInfo) {
        if info.memory_type != MemoryType::HOST {
            self.last_device.store(info.device, Relaxed);
        }
    }

    /// Does a copy that involves device memory of type `vendor`.
    ///
    /// # Safety
    /// Both sides are alive, and no reference to the destination exists.
    pub unsafe fn copy_now(&self, vendor: MemoryType, job: CopyJob<'_>) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.with_copier(vendor, |copier| unsafe { job.for_device(copier.domain()).finish(copier) })
    }

    /// Blocks until the application's copies of `memory`, whose calls have returned, have run.
    pub fn wait_for_queued_copies(&self, memory: &MemoryInfo) -> Result<()> {
        if !memory.flags.contains(MemoryFlags::QUEUED_COPIES) {
            return Ok(());
        }
        // SAFETY: no handle is passed.
        let wait = |copier: &mut Interface| unsafe { copier.follow_for(memory, None, Token::NONE) };
        self.with_copier(memory.memory_type, |copier| Ok(wait(copier).map(drop)?))
    }

    fn with_copier(
        &self,
        vendor: MemoryType,
        action: impl FnOnce(&mut Interface) -> Result<()>,
    ) -> Result<()> {
        let domain = self.domains.find(Capabilities::COPY, vendor)?;
        let idle = {
            let mut copiers = self.copiers.lock();
            copiers
                .iter()
                .position(|copier| Arc::ptr_eq(copier.domain(), domain))
                .map(|index| copiers.swap_remove(index))
        };
        let mut copier = idle.map_or_else(|| domain.interface(), Ok)?;
        let result = action(&mut copier);
        self.copiers.lock().push(copier);
        result
    }
}

fn overlap(first: &Range<usize>, second: &Range<usize>) -> bool {
    first.start < second.end && second.start < first.end
}
