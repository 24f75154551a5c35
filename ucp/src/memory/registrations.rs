//! The registration cache.
//!
//! A registration that is kept lives in its [`Allocation`], so it goes with the memory and cannot
//! be found for whatever takes its address. Memory with no allocation is registered for one
//! transfer. So is any that a peer may write: releasing the registration is what revokes its key.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryType};
use uct::{Capabilities, Dmabuf, Domain, RegisterRequest, Registration, Rights};

use super::{Allocation, Runs};
use crate::domains::Domains;
use crate::{ErrorKind, Result};

/// An allocation's registrations are searched one by one, so it keeps no more than this.
const MOST_FOR_ONE: usize = 64;

/// The registrations that cover some runs, one for each of their owners.
#[derive(Debug, Default)]
pub(crate) struct Registrations {
    each: SmallVec<[(u64, Arc<Registration>); 1]>,
    /// After the registrations, so that it is dropped after them.
    _memory: SmallVec<[Arc<Allocation>; 1]>,
}

impl Registrations {
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Registration)> {
        self.each.iter().map(|(owner, registration)| (*owner, &**registration))
    }
}

/// The registrations that one allocation keeps, the least recently used first.
#[derive(Debug, Default)]
pub(super) struct Kept {
    entries: Vec<(usize, Rights, Arc<Registration>)>,
    /// The domains that have refused it, and why. They are not asked again.
    refusals: Vec<(usize, crate::Error)>,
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

    /// Registers `range` of `runs` with `domain`. With `rights`, a peer can reach from the first to
    /// the last of those bytes in each allocation, and no more. `revocable` ones are never shared.
    pub fn register(
        &self,
        domains: &Domains,
        domain: &Arc<Domain>,
        runs: &Runs,
        range: Range<usize>,
        rights: Rights,
        revocable: bool,
    ) -> Result<Registrations> {
        let mut hulls: Vec<(u64, Range<usize>)> =
            runs.list.slice(range).map(|run| (run.owner, run.span.range())).collect();
        hulls.sort_unstable_by_key(|(owner, _)| *owner);
        hulls.dedup_by(|(owner, next), (first_owner, hull)| {
            if owner == first_owner {
                *hull = hull.start.min(next.start)..hull.end.max(next.end);
            }
            owner == first_owner
        });

        let keep = self.capacity > 0
            && domain.attributes().can(Capabilities::KEEP_REGISTRATIONS)
            && !revocable;
        let mut made = Registrations { each: SmallVec::new(), _memory: runs.allocations.clone() };
        for (owner, hull) in hulls {
            let registration =
                match runs.allocations.iter().find(|allocation| allocation.serial() == owner) {
                    Some(allocation) => {
                        self.register_within(domains, domain, allocation, hull, rights, keep)?
                    }
                    None => {
                        let mut heap = MemoryInfo::new(MemoryType::HOST, hull.start, hull.len(), 0);
                        heap.flags = MemoryFlags::CPU;
                        self.make(domains, domain, &heap, hull, rights)?
                    }
                };
            made.each.push((owner, registration));
        }
        Ok(made)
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
        let serves = |covered: Range<usize>| {
            covered == wanted
                || (rights.is_empty() && covered.start <= wanted.start && wanted.end <= covered.end)
        };
        let hit = kept.entries.iter().rposition(|(its_by, its_rights, made)| {
            keep && (*its_by, *its_rights) == (by, rights) && serves(made.span().range())
        });
        if let Some(index) = hit {
            kept.entries[index..].rotate_left(1);
            return Ok(Arc::clone(&kept.entries[kept.entries.len() - 1].2));
        }
        if let Some((_, refusal)) = kept.refusals.iter().find(|(refused_by, _)| *refused_by == by) {
            return Err(refusal.clone());
        }
        drop(kept);

        // Only local use is widened, and only where that will pay.
        let widened = (keep && rights.is_empty()).then(|| {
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
            kept.entries.push((by, rights, Arc::clone(&registration)));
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
                .retain(|(.., made)| Arc::as_ptr(made) != registration.as_ptr());
        }
        excess > 0
    }
}

#[cfg(test)]
mod tests;
