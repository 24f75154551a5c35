//! The registration cache.
//!
//! A registration that is kept lives in its [`Allocation`], so it goes with the memory and cannot
//! be found for whatever takes its address. Memory with no allocation is registered for one
//! transfer. Only registrations for local use are kept. One that has a key covers just the bytes that
//! are offered, and releasing it is what revokes that key. Those of regions are in `region_index`.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryType};
use uct::{Capabilities, Dmabuf, Domain, RegisterRequest, Registration, Rights, Span};

use super::{Allocation, Builder, RunList, Runs};
use crate::domains::Domains;
use crate::{Error, ErrorKind, Result};
use ucp_proto::memory::Run;
use ucp_proto::wire::Remote;

/// An allocation's registrations are searched one by one, so it keeps no more than this.
const MOST_FOR_ONE: usize = 64;

/// The most keys that a list with gaps may take.
const MOST_KEYS: usize = 1 << 14;

/// The registrations that cover some runs.
#[derive(Debug, Default)]
pub(crate) struct Registrations {
    /// In the order of their addresses. None lies within another.
    each: SmallVec<[Arc<Registration>; 1]>,
    /// After the registrations, so that it is dropped after them.
    _memory: SmallVec<[Arc<Allocation>; 1]>,
}

impl Registrations {
    pub(super) fn new(mut each: SmallVec<[Arc<Registration>; 1]>, runs: &Runs) -> Self {
        each.sort_unstable_by_key(|made| (made.span().address, Reverse(made.span().length)));
        each.dedup_by(|next, last| next.span().range().end <= last.span().range().end);
        Self { each, _memory: runs.allocations.clone() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Registration>> {
        self.each.iter()
    }

    /// The one that [`Registrations::label`] calls `name`.
    pub fn named(&self, name: u64) -> &Arc<Registration> {
        &self.each[!name as usize]
    }

    /// Cuts registered runs where their registrations end, and gives each part as its owner the name of
    /// one that covers it. A name is unlike that of any allocation.
    pub fn label(&self, runs: impl Iterator<Item = Run>) -> RunList {
        let mut list = Builder::with_capacity(runs.size_hint().0);
        for mut rest in runs.map(|run| run.span.range()) {
            while !rest.is_empty() {
                let index = self.each.partition_point(|made| made.span().address <= rest.start) - 1;
                let end = rest.end.min(self.each[index].span().range().end);
                assert!(end > rest.start, "the run is registered");
                list.push(!(index as u64), (rest.start..end).into());
                rest.start = end;
            }
        }
        list.finish()
    }

    /// Gives a peer's description of the registered runs their keys.
    pub fn add_keys_to(&self, remote: &mut Remote) {
        let keys = (0u64..).zip(&self.each).map(|(index, made)| (!index, made.key()));
        remote.set_keys(self.label(remote.list.iter()), keys);
    }
}

/// The address ranges to register for some runs, each within one owner.
pub(crate) struct Extents {
    /// In the order of their owners, and then of their addresses.
    ranges: Vec<(u64, Range<usize>)>,
    rights: Rights,
    /// A region keeps its own registrations, so they are neither cached nor widened.
    is_for_region: bool,
}

impl Extents {
    pub fn of_region(runs: &Runs, rights: Rights) -> Self {
        Self { is_for_region: true, ..Self::new(runs, 0..runs.len(), rights) }
    }

    /// For local use, one for each owner spans `range` of `runs`. With `rights`, they are exactly
    /// those bytes.
    pub fn new(runs: &Runs, range: Range<usize>, rights: Rights) -> Self {
        let mut ranges: Vec<_> =
            runs.list.slice(range).map(|run| (run.owner, run.span.range())).collect();
        ranges.sort_unstable_by_key(|(owner, range)| (*owner, range.start));
        ranges.dedup_by(|(owner, next), (last_owner, last)| {
            // What lies between two runs of the heap need not be mapped.
            let may_bridge = rights.is_empty() && *owner != 0;
            let joins = owner == last_owner && (may_bridge || next.start <= last.end);
            if joins {
                last.end = last.end.max(next.end);
            }
            joins
        });
        Self { ranges, rights, is_for_region: false }
    }

    /// How many more there are than owners.
    pub fn gaps(&self) -> usize {
        self.ranges.windows(2).filter(|pair| pair[0].0 == pair[1].0).count()
    }
}

/// Describes ordinary host memory as an allocation of its own.
pub(crate) fn heap_info(span: Span) -> MemoryInfo {
    let mut info = MemoryInfo::new(MemoryType::HOST, span.address, span.length, 0);
    info.flags = MemoryFlags::CPU;
    info
}

/// The registrations that one allocation keeps, the least recently used first.
#[derive(Debug, Default)]
pub(super) struct Kept {
    entries: Vec<(usize, Arc<Registration>)>,
    /// The domains that have refused it, and why. They are not asked again.
    refusals: Vec<(usize, Error)>,
}

/// Bounds what all the allocations of a context keep.
#[derive(Debug)]
pub(crate) struct RegistrationCache {
    /// The oldest first.
    kept: Mutex<VecDeque<(Weak<Allocation>, Weak<Registration>)>>,
    capacity: usize,
}

impl RegistrationCache {
    pub fn new(capacity: usize) -> Self {
        Self { kept: Mutex::default(), capacity }
    }

    /// Registers `extents` of `runs` with `domain`.
    pub fn register(
        &self,
        domains: &Domains,
        domain: &Arc<Domain>,
        runs: &Runs,
        extents: Extents,
    ) -> Result<Registrations> {
        if extents.gaps() >= MOST_KEYS {
            let reason = format!("a list whose blocks each need a key has at most {MOST_KEYS}");
            return Err(Error::new(ErrorKind::Exhausted, reason));
        }
        let Extents { ranges, rights, is_for_region } = extents;
        let keep = self.capacity > 0
            && domain.attributes().can(Capabilities::KEEP_REGISTRATIONS)
            && rights.is_empty()
            && !is_for_region;
        let mut made = SmallVec::new();
        for (owner, range) in ranges {
            let registration =
                match runs.allocations.iter().find(|allocation| allocation.serial() == owner) {
                    Some(allocation) => {
                        self.register_within(domains, domain, allocation, range, rights, keep)?
                    }
                    None => {
                        self.make(domains, domain, &heap_info(range.clone().into()), range, rights)?
                    }
                };
            made.push(registration);
        }
        Ok(Registrations::new(made, runs))
    }

    fn register_within(
        &self,
        domains: &Domains,
        domain: &Arc<Domain>,
        allocation: &Arc<Allocation>,
        wanted: Range<usize>,
        rights: Rights,
        keep: bool,
    ) -> Result<Arc<Registration>> {
        let (info, by) = (allocation.info(), Arc::as_ptr(domain) as usize);
        let mut kept = allocation.registrations.lock();
        let serves =
            |covered: Range<usize>| covered.start <= wanted.start && wanted.end <= covered.end;
        let hit = (kept.entries.iter())
            .rposition(|(its_by, made)| keep && *its_by == by && serves(made.span().range()));
        if let Some(index) = hit {
            kept.entries[index..].rotate_left(1);
            return Ok(Arc::clone(&kept.entries[kept.entries.len() - 1].1));
        }
        if let Some((_, refusal)) = kept.refusals.iter().find(|(refused_by, _)| *refused_by == by) {
            return Err(refusal.clone());
        }
        drop(kept);

        // Only local use is widened, and only where that will pay.
        let widened = keep.then(|| {
            if info.memory_type == MemoryType::HOST {
                info.range()
            } else {
                info.registration_range(wanted.clone())
            }
        });
        let wide = widened
            .filter(|widened| *widened != wanted)
            .and_then(|widened| self.make(domains, domain, info, widened, rights).ok());
        let registration = wide
            .map_or_else(|| self.make(domains, domain, info, wanted, rights), Ok)
            .inspect_err(|error| {
                if error.kind() != ErrorKind::Exhausted && !info.flags.contains(MemoryFlags::CPU) {
                    allocation.registrations.lock().refusals.push((by, error.clone()));
                }
            })?;
        if keep {
            let mut kept = allocation.registrations.lock();
            if kept.entries.len() == MOST_FOR_ONE {
                kept.entries.remove(0);
            }
            kept.entries.push((by, Arc::clone(&registration)));
            drop(kept);
            self.trim(self.capacity - 1);
            self.kept.lock().push_back((Arc::downgrade(allocation), Arc::downgrade(&registration)));
        }
        Ok(registration)
    }

    /// Registers by dma-buf where that can be had, and else by address.
    fn make(
        &self,
        domains: &Domains,
        domain: &Arc<Domain>,
        info: &MemoryInfo,
        range: Range<usize>,
        rights: Rights,
    ) -> Result<Arc<Registration>> {
        let wants_dmabuf = !info.flags.contains(MemoryFlags::CPU)
            && domain.attributes().can(Capabilities::DMABUF_IMPORT);
        let exporter = wants_dmabuf
            .then(|| domains.find(Capabilities::DMABUF_EXPORT, info.memory_type).ok())
            .flatten();
        let dmabuf = exporter.and_then(|exporter| {
            exporter
                .export_dmabuf(range.clone().into())
                .inspect_err(|error| log!(Debug, "no dma-buf: {error}"))
                .ok()
        });

        let mut request = RegisterRequest::new(info, range.into());
        request.rights = rights;
        request.dmabuf = dmabuf
            .as_ref()
            .map(|dmabuf| Dmabuf { descriptor: dmabuf.descriptor.as_fd(), offset: dmabuf.offset });
        // SAFETY: an operation or a region holds the memory, and the result is dropped with it or
        // kept by its allocation.
        let attempt = || unsafe { domain.register(&request) };
        let registered = attempt().or_else(|error| {
            if error.kind() == uct::ErrorKind::Exhausted && self.trim(0) {
                attempt()
            } else {
                Err(error)
            }
        });
        Ok(Arc::new(registered?))
    }

    /// Lets go of the oldest registrations until at most `most` are kept, and says whether any went.
    /// Those in use last until their transfers end.
    fn trim(&self, most: usize) -> bool {
        let mut kept = self.kept.lock();
        if kept.len() > most {
            kept.retain(|(_, registration)| registration.strong_count() > 0);
        }
        // Going well below the bound lets many insertions pay for that scan.
        let excess = if kept.len() > most { kept.len() - most * 3 / 4 } else { 0 };
        let evicted: Vec<_> = kept.drain(..excess).collect();
        drop(kept);
        for (allocation, registration) in evicted
            .iter()
            .filter_map(|(allocation, registration)| Some((allocation.upgrade()?, registration)))
        {
            allocation
                .registrations
                .lock()
                .entries
                .retain(|(_, made)| Arc::as_ptr(made) != registration.as_ptr());
        }
        excess > 0
    }
}

#[cfg(test)]
mod tests;
