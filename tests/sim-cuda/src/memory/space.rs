//! The unified address space: what lies at each address, and where new memory goes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::access::Access;
use super::pages::{Backing, Pages};
use crate::device::Card;
use crate::driver::{self, Handle};
use crate::status::*;

/// The unit of VMM. Every kind is placed on it, so that any kind can take over a freed address.
pub(super) const GRANULARITY: usize = 2 << 20;

/// Far from where the kernel puts mappings, so that only we take a freed address again.
const ARENA: Range<usize> = 0x2000_0000_0000..0x4000_0000_0000;

pub(crate) enum Kind {
    Device,
    Managed,
    Pool,
    /// Host memory that the driver allocated.
    Pinned,
    /// Host memory that the caller owns.
    Registered,
    /// Another process's device memory, opened by legacy IPC.
    Import {
        inode: u64,
        /// The exporter, and the allocation's addresses there.
        origin: (u64, Range<u64>),
        opener: Card,
        references: usize,
    },
    /// One `cuMemMap`, with the rights of each card that has any.
    Chunk {
        physical: Handle,
        rights: Vec<(Card, Access)>,
    },
}

impl Kind {
    pub(crate) fn is_host(&self) -> bool {
        matches!(self, Self::Pinned | Self::Registered)
    }
}

pub(crate) struct Region {
    pub(crate) kind: Kind,
    pub(crate) sync_memops: bool,
    pub(super) range: Range<usize>,
    pub(super) buffer_id: u64,
    pub(super) card: Card,
    /// Pool and VMM memory belong to no context.
    pub(crate) context: Option<Handle>,
    /// Shared with the operations that are running, so that a free cannot pull it from under them.
    /// Registered memory has none.
    pub(super) backing: Option<Arc<Backing>>,
    /// The inaccessible pages at `range`, for memory whose bytes are elsewhere.
    _guard: Option<Pages>,
}

impl Region {
    pub(super) fn new(
        kind: Kind,
        range: Range<usize>,
        card: Card,
        context: Option<Handle>,
        backing: Option<Arc<Backing>>,
    ) -> Self {
        let buffer_id = driver::new_handle() as u64;
        let sync_memops = matches!(kind, Kind::Managed);
        Self { kind, sync_memops, range, buffer_id, card, context, backing, _guard: None }
    }
}

#[derive(Default)]
pub(crate) struct Space {
    regions: BTreeMap<usize, Region>,
    /// VMM reservations, by their start.
    reservations: BTreeMap<usize, Pages>,
    /// The end of each range that `claim` handed out, by its start.
    claimed: BTreeMap<usize, usize>,
    last_freed: Option<usize>,
}

impl Space {
    pub(crate) fn regions(&self) -> impl Iterator<Item = &Region> {
        self.regions.values()
    }

    pub(super) fn regions_mut(&mut self) -> impl Iterator<Item = &mut Region> {
        self.regions.values_mut()
    }

    pub(crate) fn find(&self, address: usize) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        region.range.contains(&address).then_some(region)
    }

    pub(super) fn find_mut(&mut self, address: usize) -> Option<&mut Region> {
        let (_, region) = self.regions.range_mut(..=address).next_back()?;
        region.range.contains(&address).then_some(region)
    }

    pub(super) fn starting_at(&self, address: usize) -> Option<&Region> {
        self.regions.get(&address)
    }

    pub(super) fn overlaps(&self, range: &Range<usize>) -> bool {
        let last = self.regions.range(..range.end).next_back();
        last.is_some_and(|(_, region)| region.range.end > range.start)
    }

    pub(crate) fn reservation(&self, address: usize) -> Option<Range<usize>> {
        let (&start, pages) = self.reservations.range(..=address).next_back()?;
        Some(start..start + pages.length).filter(|range| range.contains(&address))
    }

    /// Adds a region whose addresses are already mapped.
    pub(super) fn insert(&mut self, region: Region) {
        self.regions.insert(region.range.start, region);
    }

    /// Adds a region at fresh addresses. With a `hidden` backing the CPU faults on them; without
    /// one, they hold the bytes.
    pub(super) fn place(
        &mut self,
        kind: Kind,
        length: usize,
        card: Card,
        context: Option<Handle>,
        hidden: Option<Backing>,
    ) -> Result<usize> {
        let pages = self.claim(length, GRANULARITY, None, hidden.is_none())?;
        let address = pages.address;
        let (backing, _guard) = match hidden {
            Some(backing) => (backing, Some(pages)),
            None => (Backing { pages, file: None }, None),
        };
        let range = address..address + length;
        self.insert(Region {
            _guard,
            ..Region::new(kind, range, card, context, Some(backing.into()))
        });
        Ok(address)
    }

    pub(super) fn remove(&mut self, address: usize) -> Option<Region> {
        let region = self.regions.remove(&address)?;
        if !matches!(region.kind, Kind::Chunk { .. } | Kind::Registered) {
            self.unclaim(address);
        }
        Some(region)
    }

    pub(crate) fn remove_context(&mut self, context: Handle) {
        let owned = self.regions().filter(|region| region.context == Some(context));
        for address in owned.map(|region| region.range.start).collect::<Vec<_>>() {
            self.remove(address);
        }
    }

    pub(super) fn reserve(
        &mut self,
        length: usize,
        alignment: usize,
        wish: Option<usize>,
    ) -> Result<usize> {
        let pages = self.claim(length, alignment.max(GRANULARITY), wish, false)?;
        let address = pages.address;
        self.reservations.insert(address, pages);
        Ok(address)
    }

    pub(super) fn unreserve(&mut self, address: usize) {
        self.reservations.remove(&address);
        self.unclaim(address);
    }

    fn unclaim(&mut self, address: usize) {
        self.claimed.remove(&address);
        self.last_freed = Some(address);
    }

    /// Prefers the caller's wish, then the address freed last, then the lowest gap.
    fn claim(
        &mut self,
        length: usize,
        alignment: usize,
        wish: Option<usize>,
        accessible: bool,
    ) -> Result<Pages> {
        require(length < ARENA.len(), OUT_OF_MEMORY)?;
        // Processes start apart, so that a peer's address used by mistake is not valid here.
        let mut next = ARENA.start + ((std::process::id() as usize % 1024) << 34);
        let gaps = std::iter::from_fn(|| {
            let mut start = next.next_multiple_of(alignment);
            let before = self.claimed.range(..start).next_back();
            for (&taken, &end) in before.into_iter().chain(self.claimed.range(start..)) {
                if taken >= start + length {
                    break;
                }
                start = start.max(end.next_multiple_of(alignment));
            }
            next = start + GRANULARITY;
            (start + length <= ARENA.end).then_some(start)
        });
        let pages = (wish.into_iter().chain(self.last_freed).chain(gaps))
            .filter(|address| address.is_multiple_of(alignment))
            .find_map(|address| Pages::claim(address, length, accessible).transpose())
            .ok_or(OUT_OF_MEMORY)??;
        self.claimed.insert(pages.address, pages.address + length);
        Ok(pages)
    }
}
