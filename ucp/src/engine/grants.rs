//! Grants, by which a peer reaches a region with no further help from its owner.
//!
//! The first access to a region asks for one. Over shared memory the owner exports the region and a
//! lease word, which the initiator holds during each access, so a dead key is refused and memory is
//! not freed in mid-copy. Over RDMA it gives the NIC's keys, which die with the region.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use uct::Span;

use super::limits::MOST_QUESTIONS;
use super::peer::State;
use super::{Engine, PeerKey, PeerRef};
use crate::memory::{
    Class, Exposed, Extents, Lease, LeaseWord, RemoteKey, RunList, Runs, Targets, Traits,
};
use crate::select::Lanes;
use crate::wire::{Frame, Header, Kind, Reader, Remote, heads};
use crate::{Access, Error, ErrorKind, Result};

/// One session's grants in both directions, by region.
#[derive(Default)]
pub(super) struct Grants {
    held: FxHashMap<u64, Standing>,
    /// How many of those await their answer.
    asked: usize,
    prune_at: usize,
    given: FxHashMap<u64, Arc<Lease>>,
    keyed: FxHashMap<u64, Weak<Exposed>>,
}

enum Standing {
    Asked,
    /// Accesses go by messages, and the owner says what is wrong with them, if anything.
    Refused,
    Granted(Arc<Grant>),
}

/// A peer's region that this side may reach.
pub(super) struct Grant {
    pub remote: Remote,
    pub access: Access,
    word: Option<LeaseWord>,
    /// The region as mapped here, if it is one run of host memory.
    pub mapped: Option<Span>,
    _mappings: [Option<Runs>; 2],
}

impl Grant {
    /// Starts an access, which ends with [`Grant::leave`].
    #[inline]
    pub fn enter(&self, needed: Access) -> Result<()> {
        self.access.check(needed)?;
        if self.word.is_none_or(|word| word.enter()) { Ok(()) } else { Err(RemoteKey::dead()) }
    }

    #[inline]
    pub fn leave(&self) {
        self.word.inspect(|word| word.leave());
    }
}

impl Grants {
    /// Says whether it is settled how to reach `targets`, and gives the regions to ask about, which
    /// then count as asked.
    pub fn inquire(&mut self, lanes: &Lanes, targets: &Targets) -> (bool, Vec<u64>) {
        let (mut settled, mut unknown) = (true, Vec::new());
        if (lanes.leases().is_err() || !lanes.reaches(targets.class()))
            && lanes.registrar(targets.class()).is_none()
        {
            return (settled, unknown);
        }
        let regions = targets.regions();
        // Nothing ever revokes a refusal, so they are forgotten when there are many more than this
        // access can have.
        if self.held.len() >= self.prune_at + regions.len() + 1024 {
            self.held.retain(|_, standing| !matches!(standing, Standing::Refused));
            self.prune_at = 2 * self.held.len();
        }
        for region in regions {
            let standing = self.held.get(&region);
            settled &= matches!(standing, Some(Standing::Refused | Standing::Granted(_)));
            if standing.is_none() && self.asked < MOST_QUESTIONS {
                self.asked += 1;
                self.held.insert(region, Standing::Asked);
                unknown.push(region);
            }
        }
        (settled, unknown)
    }

    #[inline]
    pub fn get(&self, region: u64) -> Option<&Arc<Grant>> {
        match self.held.get(&region)? {
            Standing::Granted(grant) => Some(grant),
            Standing::Asked | Standing::Refused => None,
        }
    }

    pub fn forget(&mut self, region: u64) {
        if self.get(region).is_some() {
            self.held.remove(&region);
        }
    }

    /// Revokes the leases given, and hands them over.
    pub fn revoke_all(self) -> Vec<Arc<Lease>> {
        self.given.into_values().inspect(|lease| lease.revoke()).collect()
    }
}

impl Engine {
    pub(super) fn on_resolve(&mut self, key: PeerKey, region: u64) {
        let frame = self
            .grant(key, region)
            .unwrap_or_else(|error| Frame::new(Kind::Grant, region).detail(error.kind() as u8));
        self.post(key, frame);
    }

    fn grant(&mut self, key: PeerKey, region: u64) -> Result<Frame> {
        let exposed = self.resources.regions.find(region, Access::Local)?;
        // This may come to be the last reference, and the buffer's owner may call the worker.
        self.ops.drop_later(Arc::clone(&exposed));
        let refused = || Error::new(ErrorKind::Unsupported, "the region cannot be granted");
        if exposed.access() == Access::Local
            || self.peers.open(key)?.grants.given.contains_key(&region)
        {
            return Err(refused());
        }
        let lanes = Arc::clone(&self.peers.open(key)?.lanes);
        if let Some(lane) =
            lanes.registrar(exposed.runs().class).filter(|_| lanes.leases().is_err())
        {
            let (runs, access) = (exposed.runs(), exposed.access());
            // A NIC's put into a GPU ends with a read, so with no right to that it goes by messages.
            if access == Access::Write && !runs.class.is_host() {
                return Err(refused());
            }
            let mut remote =
                Remote::new(runs.class.without(Traits::EXPORTABLE), 0, runs.list.clone());
            let register =
                || self.register(lane, runs, Extents::new(runs, 0..runs.len(), access.rights()));
            exposed.with_registrations(lane, register, |registrations| {
                remote.set_keys(registrations)
            })?;
            self.peers.open(key)?.grants.keyed.insert(region, Arc::downgrade(&exposed));
            let head = heads::Grant { allocation: 0, address: 0, stamp: 0, access: access as u64 };
            return Ok(remote.append_to(Frame::new(Kind::Grant, region).with(&head)));
        }
        lanes.leases().map_err(|_| refused())?;
        let lease = exposed
            .lease(self.lease_words.take(&self.resources.memory.domains, size_of::<u64>())?)?;
        if !self
            .share(key, &lease.slot().runs(size_of::<u64>()), 0..size_of::<u64>())?
            .class
            .has(Traits::EXPORTABLE)
        {
            return Err(refused());
        }
        let remote = self.share(key, exposed.runs(), 0..exposed.runs().len())?;
        let slot = lease.slot();
        let head = heads::Grant {
            allocation: slot.allocation().serial(),
            address: slot.span().address,
            stamp: lease.stamp(),
            access: exposed.access() as u64,
        };
        self.peers.open(key)?.grants.given.insert(region, lease);
        Ok(remote.append_to(Frame::new(Kind::Grant, region).with(&head)))
    }

    pub(super) fn on_grant(
        &mut self,
        key: PeerKey,
        header: &Header,
        mut body: Reader<'_>,
    ) -> Result<()> {
        if !matches!(self.peers.open(key)?.grants.held.get(&header.word), Some(Standing::Asked)) {
            return Err(Error::violation("a grant that was not asked for"));
        }
        let grant = match header.detail {
            0 => self.map_grant(key, &body.value()?, Remote::read(body)?),
            _ => None,
        };
        let grants = &mut self.peers.open(key)?.grants;
        grants.held.insert(
            header.word,
            grant.map_or(Standing::Refused, |grant| Standing::Granted(Arc::new(grant))),
        );
        grants.asked -= 1;
        // Going through a long list for each of its regions would take quadratic time.
        if grants.asked == 0 {
            self.defer(move |engine| engine.advance(key));
        }
        Ok(())
    }

    fn map_grant(&mut self, key: PeerKey, head: &heads::Grant, remote: Remote) -> Option<Grant> {
        let access = Access::from_code(head.access)?;
        if head.stamp == 0 {
            return Some(Grant {
                remote: remote.with_unique_owners(),
                access,
                word: None,
                mapped: None,
                _mappings: [None, None],
            });
        }
        let span = Span { address: head.address, length: size_of::<u64>() };
        head.address.checked_add(span.length)?;
        let word = Remote::new(Class::LIBRARY, 0, RunList::single(head.allocation, span));
        let word = self.map(key, &word, 0..span.length, None).ok()?;
        let address = word
            .list
            .iter()
            .next()
            .map(|run| run.span.address)
            .filter(|address| address.is_multiple_of(span.length))?;

        let contiguous = remote.class.is_host() && remote.list.count() == 1;
        let data =
            contiguous.then(|| self.map(key, &remote, 0..remote.list.len(), None).ok()).flatten();
        Some(Grant {
            remote,
            access,
            // SAFETY: the word is aligned, and the grant keeps its mapping.
            word: Some(unsafe { LeaseWord::new(address, head.stamp) }),
            mapped: data.as_ref().and_then(|data| data.list.iter().next()).map(|run| run.span),
            _mappings: [Some(word), data],
        })
    }

    /// Maps the whole of a peer's region. It gives `None` until the peer is connected and has
    /// answered.
    pub fn map_region(
        &mut self,
        handle: &PeerRef,
        region: &RemoteKey,
        device: Option<u32>,
    ) -> Result<Option<Runs>> {
        let targets = region.at(0).check(region.len(), Access::Local)?;
        let State::Open(session) = &mut self.peers.live(handle)?.state else { return Ok(None) };
        let unmappable = |reason: &str| {
            Error::new(ErrorKind::Unsupported, format!("the region cannot be mapped: {reason}"))
        };
        let Some(&id) = targets.regions().first() else { return Err(unmappable("it is empty")) };
        session.lanes.leases().and(session.lanes.mapper(targets.class())).map_err(unmappable)?;
        let (settled, unknown) = session.grants.inquire(&session.lanes, &targets);
        if !settled {
            unknown.into_iter().for_each(|id| self.post(handle.key, Frame::new(Kind::Resolve, id)));
            self.finish_call();
            return Ok(None);
        }
        let grant = session.grants.get(id).cloned();
        let grant = grant.ok_or_else(|| unmappable("its key is dead, or its owner refused"))?;
        grant.enter(region.access())?;
        grant.leave();
        let runs = self.map(handle.key, &grant.remote, 0..grant.remote.list.len(), device);
        let runs = runs.map_err(|error| unmappable(&error.to_string()))?;
        let elsewhere = |device| runs.allocations.iter().any(|it| it.info().device != device);
        if runs.list.count() != 1 || runs.len() != region.len() {
            Err(unmappable("it is not one allocation of its key's length"))
        } else if !runs.class.is_host() && device.is_some_and(elsewhere) {
            Err(unmappable("it is mapped for another device already"))
        } else {
            Ok(Some(runs))
        }
    }

    /// Tells a peer of its grants that are over, and lets go of what they kept.
    pub(super) fn end_leases(&mut self, key: PeerKey) {
        let Some(session) = self.peers.session(key) else { return };
        let over: Vec<(u64, Arc<Lease>)> =
            session.grants.given.extract_if(|_, lease| lease.is_over()).collect();
        let mut dead = Vec::new();
        session.grants.keyed.retain(|&region, exposed| {
            let exposed = exposed.upgrade();
            let alive = exposed.as_ref().is_some_and(|exposed| !exposed.is_dead());
            self.ops.drop_later(exposed);
            dead.extend((!alive).then_some(region));
            alive
        });
        dead.into_iter().for_each(|region| self.post(key, Frame::new(Kind::Revoke, region)));
        for (region, lease) in over {
            self.post(key, Frame::new(Kind::Revoke, region));
            self.ops.drop_later(lease);
        }
    }
}
