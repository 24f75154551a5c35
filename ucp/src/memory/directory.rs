//! A context's regions as peers find them: by id, for as long as their keys live.

use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use uct::Domain;

use super::{Access, Buffer, Lease, Registrations, RemoteKey, RunList, Runs, Slot};
use crate::{Result, random};

/// A region's memory, which accesses in flight keep alive after its key has died.
#[derive(Debug)]
pub(crate) struct Exposed {
    pub(super) id: u64,
    pub(super) access: Access,
    pub(super) runs: Arc<Runs>,
    pub(super) buffer: Buffer,
    /// `None` once the key is dead.
    doors: Mutex<Option<Doors>>,
}

/// The ways in which peers reach a region by themselves.
#[derive(Debug, Default)]
struct Doors {
    leases: Vec<Weak<Lease>>,
    /// One for all the peers of each transport that registers.
    registrations: Vec<(Arc<Domain>, Registrations)>,
}

/// The live regions of a context, by their random ids.
#[derive(Debug, Default)]
pub(crate) struct Directory(DashMap<u64, Arc<Exposed>>);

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
            doors: Mutex::new(Some(Doors::default())),
        });
        self.0.insert(exposed.id, Arc::clone(&exposed));
        Ok(exposed)
    }

    /// Kills a region's key, unless it is dead already.
    pub(super) fn remove(&self, exposed: &Exposed) {
        self.0.remove(&exposed.id);
        let Some(doors) = exposed.doors.lock().take() else { return };
        doors.leases.iter().filter_map(Weak::upgrade).for_each(|lease| lease.revoke());
        if !doors.registrations.is_empty() {
            super::releases().fetch_add(1, Release);
        }
    }

    /// The region that a peer names, if it grants `needed`.
    pub fn find(&self, id: u64, needed: Access) -> Result<Arc<Exposed>> {
        let exposed =
            self.0.get(&id).map(|entry| Arc::clone(&entry)).ok_or_else(RemoteKey::dead)?;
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
        self.doors.lock().is_none()
    }

    /// Shows the region's registrations with `domain`, which `register` makes the first time. They
    /// are released when its key dies.
    pub fn with_registrations(
        &self,
        domain: &Arc<Domain>,
        register: impl FnOnce() -> Result<Registrations>,
        show: impl FnOnce(&Registrations),
    ) -> Result<()> {
        let mut doors = self.doors.lock();
        let known = &mut doors.as_mut().ok_or_else(RemoteKey::dead)?.registrations;
        if !known.iter().any(|(by, _)| Arc::ptr_eq(by, domain)) {
            known.push((Arc::clone(domain), register()?));
        }
        known
            .iter()
            .find(|(by, _)| Arc::ptr_eq(by, domain))
            .map(|(_, registrations)| show(registrations))
            .ok_or_else(RemoteKey::dead)
    }

    /// Lets one peer reach the region by itself, for as long as the word in `slot` says so.
    pub fn lease(self: &Arc<Self>, slot: Slot) -> Result<Arc<Lease>> {
        let mut doors = self.doors.lock();
        let leases = &mut doors.as_mut().ok_or_else(RemoteKey::dead)?.leases;
        let lease = Arc::new(Lease::new(slot, self));
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        Ok(lease)
    }
}
