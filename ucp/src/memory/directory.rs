//! A context's regions as peers find them: by id, for as long as their keys live.

use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use uct::{Domain, Registration, Rights};

use super::region_index::RegionIndex;
use super::{
    Access, Buffer, Extents, Lease, MemoryManager, Registrations, RemoteKey, RunList, Runs, Slot,
    Traits,
};
use crate::{Result, random};

/// A region's memory, which accesses in flight keep alive after its key has died.
#[derive(Debug)]
pub(crate) struct Exposed {
    pub(super) id: u64,
    pub(super) access: Access,
    pub(super) runs: Arc<Runs>,
    pub(super) buffer: Buffer,
    /// `None` once the key is dead.
    peer_access: Mutex<Option<PeerAccess>>,
}

/// The ways in which peers reach a region by themselves.
#[derive(Debug, Default)]
struct PeerAccess {
    leases: Vec<Weak<Lease>>,
    /// One for all the peers of each transport that registers.
    registrations: Vec<(Arc<Domain>, Registrations)>,
}

/// The live regions of a context, by their random ids.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    regions: DashMap<u64, Arc<Exposed>>,
    pub index: RegionIndex,
}

impl Directory {
    pub(super) fn insert(&self, buffer: Buffer, access: Access) -> Result<Arc<Exposed>> {
        let runs = buffer.resolve(0, buffer.len())?;
        let runs =
            Arc::new(if runs.allocations.is_empty() { Runs::held(buffer.parts().1) } else { runs });
        let exposed = Arc::new(Exposed {
            id: random::id()?,
            access,
            runs,
            buffer,
            peer_access: Mutex::new(Some(PeerAccess::default())),
        });
        self.regions.insert(exposed.id, Arc::clone(&exposed));
        Ok(exposed)
    }

    /// Kills a region's key, unless it is dead already. It gives the region's registrations, whose keys
    /// die once no transfer of this side's uses them.
    pub(super) fn remove(&self, exposed: &Exposed) -> Vec<Weak<Registration>> {
        self.regions.remove(&exposed.id);
        let Some(peer_access) = exposed.peer_access.lock().take() else { return Vec::new() };
        peer_access.leases.iter().filter_map(Weak::upgrade).for_each(|lease| lease.revoke());
        if peer_access.registrations.is_empty() {
            return Vec::new();
        }
        super::releases().fetch_add(1, Release);
        self.index.remove(exposed.id, &exposed.runs).iter().map(Arc::downgrade).collect()
    }

    /// Registers a region with `domain`, unless it is already, and shows its registrations. They are
    /// released when its key dies.
    pub fn with_registrations<T>(
        &self,
        memory: &MemoryManager,
        (exposed, domain): (&Exposed, &Arc<Domain>),
        show: impl FnOnce(&Registrations) -> T,
    ) -> Result<T> {
        let mut peer_access = exposed.peer_access.lock();
        let known = &mut peer_access.as_mut().ok_or_else(RemoteKey::dead)?.registrations;
        if let Some((_, registrations)) = known.iter().find(|(by, _)| Arc::ptr_eq(by, domain)) {
            return Ok(show(registrations));
        }
        let (runs, rights) = (&exposed.runs, exposed.nic_rights());
        let registrations = memory.registrations.register(
            &memory.domains,
            domain,
            runs,
            Extents::of_region(runs, rights),
        )?;
        self.index.insert(exposed.id, runs, domain, rights, &registrations);
        let shown = show(&registrations);
        known.push((Arc::clone(domain), registrations));
        Ok(shown)
    }

    /// The region that a peer names, if it grants `needed`.
    pub fn find(&self, id: u64, needed: Access) -> Result<Arc<Exposed>> {
        let exposed =
            self.regions.get(&id).map(|entry| Arc::clone(&entry)).ok_or_else(RemoteKey::dead)?;
        exposed.access.check(needed).map(|()| exposed)
    }

    /// Checks the blocks that a peer names, and resolves them. Their regions are left in `regions`,
    /// also after an error, for the caller to keep.
    pub fn resolve(
        &self,
        blocks: &RunList,
        needed: Access,
        regions: &mut FxHashMap<u64, Arc<Exposed>>,
    ) -> Result<Arc<Runs>> {
        for run in blocks.iter() {
            if let Entry::Vacant(entry) = regions.entry(run.owner) {
                entry.insert(self.find(run.owner, needed)?);
            }
        }
        let mut places = regions.values().map(|region| region.buffer.place());
        if places.next().is_some_and(|first| places.any(|place| place != first)) {
            return Err(super::blocks::mixed_memory());
        }
        let list = blocks.resolve(|id| Ok(&regions[&id].runs.list))?;
        let runs = Runs::across(list, regions.values().map(|region| &*region.runs));
        Ok(Arc::new(runs))
    }
}

impl Exposed {
    pub fn runs(&self) -> &Arc<Runs> {
        &self.runs
    }

    pub fn access(&self) -> Access {
        self.access
    }

    pub fn is_dead(&self) -> bool {
        self.peer_access.lock().is_none()
    }

    /// What a NIC may let peers do. Its put into a GPU ends with a read, and only the owner knows when
    /// memory whose copies return early may be touched. Peers reach those by messages.
    pub fn nic_rights(&self) -> Rights {
        let class = self.runs.class;
        match class.has(Traits::ASYNC_MEMOPS) || self.access == Access::Write && !class.is_host() {
            true => Rights::empty(),
            false => self.access.rights(),
        }
    }

    /// Lets one peer reach the region by itself, for as long as the word in `slot` says so.
    pub fn lease(self: &Arc<Self>, slot: Slot) -> Result<Arc<Lease>> {
        let mut peer_access = self.peer_access.lock();
        let leases = &mut peer_access.as_mut().ok_or_else(RemoteKey::dead)?.leases;
        let lease = Arc::new(Lease::new(slot, self));
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        Ok(lease)
    }
}
