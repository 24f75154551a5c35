//! Letting a peer map this side's allocations, and mapping the peer's.
//!
//! An allocation is exported to a peer once, just ahead of the first frame that names it, and
//! released when it goes. So the importer needs no cache policy, and keeps nothing alive for long.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use ucs::memory::MemoryType;
use uct::{Attributes, Capabilities, Domain, Rights, Span};

use super::limits::{MOST_EXPORTS, warn_of_limit};
use super::peer::Session;
use super::{Engine, Outgoing, PeerKey};
use crate::counters::Tally;
use crate::memory::{
    Allocation, Class, Extents, Registrations, RunList, Runs, Shift, Traits, releases,
};
use crate::select::Lanes;
use crate::wire::{Frame, Header, Kind, Reader, Remote, heads};
use crate::{Error, ErrorKind, Result};

/// The allocations that a peer has been told of, by serial.
#[derive(Default)]
pub(super) struct Exports {
    told: FxHashMap<u64, Weak<Allocation>>,
    releases_seen: u64,
}

/// The allocations that a peer has told of, by serial.
#[derive(Default)]
pub(super) struct Imports {
    known: FxHashMap<u64, Import>,
    /// The descriptor for the export that follows it.
    pub descriptor: Option<OwnedFd>,
}

struct Import {
    memory_type: MemoryType,
    base: usize,
    key: Vec<u8>,
    descriptor: Option<OwnedFd>,
    /// Whether it came with a descriptor that has been closed, so that it cannot be mapped again.
    spent: bool,
    /// Whether a transfer has used it. The first is a miss, even if it was mapped ahead of time.
    used: bool,
    /// The attempt to map it for each local device. A failure is not tried again.
    mappings: SmallVec<[(Option<u32>, Mapped); 1]>,
}

type Mapped = Result<Arc<Allocation>>;

impl Import {
    fn mapping(
        &mut self,
        mapper: &Arc<Domain>,
        device: Option<u32>,
        tally: &mut Tally,
    ) -> Result<Arc<Allocation>> {
        // A copy call reaches a mapping that was made for another device, though a kernel does not.
        let serves = |mapped_for| self.spent || mapped_for == device;
        let known = self.mappings.iter().find(|(mapped_for, _)| serves(*mapped_for));
        if std::mem::replace(&mut self.used, true) && known.is_some() {
            tally.mapping_hits += 1;
        } else {
            tally.mapping_misses += 1;
        }
        match known {
            Some((_, known)) => known.clone(),
            None => self.map(mapper, device),
        }
    }

    fn map(&mut self, mapper: &Arc<Domain>, device: Option<u32>) -> Mapped {
        let mapping = mapper
            .import(&self.key, self.descriptor.as_ref().map(AsFd::as_fd), device)
            .map_err(Error::from);
        // A peer can hand this process's own key back, and then never say that the memory has gone.
        let lasts = !mapping.as_ref().is_ok_and(uct::Mapping::is_alias);
        let mapping = mapping.map(|mapping| {
            Arc::new(Allocation::mapped(mapping, self.memory_type, device.unwrap_or_default()))
        });
        if lasts && mapper.attributes().can(Capabilities::KEEP_MAPPINGS) {
            // Descriptors are scarce, and a second device seldom maps the same memory.
            self.spent = self.descriptor.take().is_some();
            self.mappings.push((device, mapping.clone()));
        }
        mapping
    }
}

impl Imports {
    pub fn forget(&mut self, serial: u64) {
        self.known.remove(&serial);
    }

    /// Where this side has a run of the peer's host memory, if that lies in an allocation that is mapped.
    #[inline]
    pub fn locate(&mut self, tally: &mut Tally, owner: u64, span: Span) -> Option<usize> {
        let import = self.known.get(&owner)?;
        let [(_, Ok(mapping))] = &import.mappings[..] else { return None };
        let (mapped, offset) = (mapping.info(), span.address.checked_sub(import.base)?);
        let fits = span.length <= mapped.length.checked_sub(offset)?;
        (fits && import.used && import.memory_type == MemoryType::HOST).then(|| {
            tally.mapping_hits += 1;
            mapped.base + offset
        })
    }

    /// Turns the peer's addresses into this side's, checking each against its mapping.
    pub fn map(
        &mut self,
        lanes: &Lanes,
        tally: &mut Tally,
        remote: &Remote,
        range: Range<usize>,
        device: Option<u32>,
    ) -> Result<Runs> {
        let mapper = lanes
            .mapper(remote.class)
            .map_err(|reason| Error::new(ErrorKind::Unsupported, reason))?;
        let stray =
            || Error::new(ErrorKind::Failed, "the peer named memory that it has not exported");
        let class = Class { memory_type: remote.class.memory_type, traits: Traits::PINNABLE };
        let mut allocations = SmallVec::new();
        // The latest allocation stays out of the map, which one alone then never fills.
        let (mut met, mut latest) = (FxHashMap::default(), None::<Shift>);
        let list = remote.list.part(range).shifted(|owner| {
            met.extend(latest.map(|shift| (shift.owner, shift)));
            latest = met.get(&owner).copied();
            if latest.is_none() {
                let import = self.known.get_mut(&owner);
                let import = import
                    .filter(|import| import.memory_type == class.memory_type)
                    .ok_or_else(stray)?;
                let allocation = import.mapping(mapper, device, tally)?;
                let Span { address: to, length } = allocation.info().range().into();
                latest = Some(Shift { owner, from: import.base, to, length });
                allocations.push(allocation);
            }
            Ok(latest)
        })?;
        Ok(Runs { list: list.ok_or_else(stray)?, class, allocations })
    }
}

impl Engine {
    /// The class of this side's memory, as a peer and the tables need to know it.
    #[inline]
    pub(super) fn class_of(&self, class: Class, owned: bool) -> Class {
        let mut traits = Traits::empty();
        traits.set(Traits::LENDABLE, owned);
        traits.set(
            Traits::GPU_USER,
            class.is_host() && self.resources.memory.device_in_use().is_some(),
        );
        class.with(traits)
    }

    /// As [`Engine::share`], with the keys that give the peer `rights` for one transfer. They are
    /// good for as long as the registrations are kept.
    #[inline(always)]
    pub(super) fn expose(
        &mut self,
        key: PeerKey,
        runs: &Runs,
        range: Range<usize>,
        rights: Rights,
    ) -> Result<(Remote, Registrations)> {
        let mut remote = self.share(key, runs, range.clone())?;
        let registrations = match self.peers.open(key)?.lanes.registrar(remote.class) {
            Some(_) => self.add_keys(key, &mut remote, runs, range, rights)?,
            None => Registrations::default(),
        };
        Ok((remote, registrations))
    }

    fn add_keys(
        &mut self,
        key: PeerKey,
        remote: &mut Remote,
        runs: &Runs,
        range: Range<usize>,
        rights: Rights,
    ) -> Result<Registrations> {
        let lanes = Arc::clone(&self.peers.open(key)?.lanes);
        // Memory that can be mapped is never worth a NIC's while.
        let registrar =
            lanes.registrar(remote.class).filter(|_| lanes.mapper(remote.class).is_err());
        let length = range.len();
        let registered = registrar.and_then(|lane| {
            let (extents, costs) = (Extents::new(runs, range, rights), lane.attributes());
            // No key covers a gap, and a key for each of many short blocks costs more than a copy.
            let is_copied = rights == Rights::READ
                && (runs.class.is_host() || self.may_stage(lane))
                && extents.gaps() as f64 * costs.register.overhead > costs.message.seconds(length);
            (!is_copied).then(|| (lane, self.register(lane, runs, extents)))
        });
        match registered {
            Some((_, Ok(registrations))) => {
                remote.set_keys(&registrations);
                return Ok(registrations);
            }
            Some((lane, Err(error)))
                if rights != Rights::READ || !(runs.class.is_host() || self.may_stage(lane)) =>
            {
                return Err(error);
            }
            _ => remote.class = remote.class.with(Traits::UNREGISTERED),
        }
        Ok(Registrations::default())
    }

    /// Describes `range` of `runs` to a peer, and exports what the peer could map.
    #[inline]
    pub fn share(&mut self, key: PeerKey, runs: &Runs, range: Range<usize>) -> Result<Remote> {
        let mut class = self.class_of(runs.class, false);
        let Session { lanes, exports, .. } = self.peers.open(key)?;
        let is_told =
            |allocation: &Arc<Allocation>| exports.told.contains_key(&allocation.serial());
        if class.has(Traits::EXPORTABLE)
            && !runs.allocations.iter().all(is_told)
            && let Ok(mapper) = lanes.mapper(class).cloned()
            && let Err(error) =
                runs.allocations.iter().try_for_each(|it| self.export(key, &mapper, it))
        {
            log!(Debug, "memory cannot be exported by {}: {error}", mapper.name());
            class = class.without(Traits::EXPORTABLE);
        }
        let list = match self.peers.open(key)?.lanes.reaches(class) {
            false => RunList::single(0, Span { address: 0, length: range.len() }),
            true => runs.list.part(range),
        };
        Ok(Remote::new(class, runs.gpu(), list))
    }

    fn export(
        &mut self,
        key: PeerKey,
        mapper: &Domain,
        allocation: &Arc<Allocation>,
    ) -> Result<()> {
        if self.peers.open(key)?.exports.told.contains_key(&allocation.serial()) {
            return Ok(());
        }
        // The new allocation may lie where an old one did, which the peer must unmap first.
        self.release_exports(key);
        if self.peers.open(key)?.exports.told.len() >= MOST_EXPORTS {
            let message = format!("{MOST_EXPORTS} allocations are exported to the peer already");
            warn_of_limit!("{message}, which is the limit: further ones are not mapped");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let export = allocation.export(mapper)?;
        self.peers.open(key)?.exports.told.insert(allocation.serial(), Arc::downgrade(allocation));

        let head = heads::Export {
            memory_type: allocation.info().memory_type.to_bytes(),
            base: allocation.info().base,
        };
        let frame = Frame::new(Kind::Export, allocation.serial())
            .detail(export.descriptor.is_some().into())
            .with(&head)
            .with(&export.key[..]);
        if let Some(descriptor) = export.descriptor {
            self.enqueue(key, Outgoing::descriptor(descriptor));
        }
        self.post(key, frame);
        Ok(())
    }

    /// Tells a peer of the exported allocations that have gone.
    pub(super) fn release_exports(&mut self, key: PeerKey) {
        let Some(session) = self.peers.session(key) else { return };
        let released = releases().load(Ordering::Acquire);
        if std::mem::replace(&mut session.exports.releases_seen, released) != released {
            let gone: Vec<u64> = session
                .exports
                .told
                .extract_if(|_, allocation| allocation.strong_count() == 0)
                .map(|(serial, _)| serial)
                .collect();
            gone.into_iter().for_each(|serial| self.post(key, Frame::new(Kind::Release, serial)));
        }
    }

    pub(super) fn on_export(
        &mut self,
        key: PeerKey,
        header: &Header,
        mut body: Reader<'_>,
    ) -> Result<()> {
        let heads::Export { memory_type, base } = body.value()?;
        let (memory_type, session) = (MemoryType::from_bytes(memory_type), self.peers.open(key)?);
        let mapper = session
            .lanes
            .mapper_of(memory_type)
            .ok()
            .filter(|_| body.0.len() <= Attributes::MOST_KEY);
        let mapper =
            mapper.ok_or_else(|| Error::violation("an export that nothing here can map"))?;
        if session.imports.known.len() >= MOST_EXPORTS {
            return Err(Error::violation("it exported more allocations than it may"));
        }
        let descriptor = session.imports.descriptor.take().filter(|_| header.detail == 1);
        let mut import = Import {
            memory_type,
            base,
            key: body.0.to_vec(),
            descriptor,
            spent: false,
            used: false,
            mappings: SmallVec::new(),
        };
        if memory_type == MemoryType::HOST {
            // This is cheap, and frees the descriptor. An error is kept for the first use.
            drop(import.map(mapper, None));
        }
        session.imports.known.insert(header.word, import);
        Ok(())
    }

    /// Maps `range` of a peer's memory, for a copy to or from memory of local `device` or the host.
    pub fn map(
        &mut self,
        key: PeerKey,
        remote: &Remote,
        range: Range<usize>,
        device: Option<u32>,
    ) -> Result<Runs> {
        let device = device
            .or_else(|| self.resources.memory.device_in_use())
            .filter(|_| !remote.class.is_host());
        let session = self.peers.open(key)?;
        session.imports.map(&session.lanes, &mut session.tally, remote, range, device)
    }
}
