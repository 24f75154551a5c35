//! A peer's allocations, and this side's mappings of them.
//!
//! The peer exports an allocation once, just ahead of the first frame that names it, and releases it
//! when it goes. So this side needs no cache policy, and keeps nothing alive for long.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use ucp_proto::counters::Tally;
use ucp_proto::limits::MOST_EXPORTS;
use ucp_proto::memory::Shift;
use ucp_proto::wire::Remote;
use ucs::error::{Error, ErrorKind, Result};
use ucs::memory::MemoryType;
use uct::{Capabilities, Domain, Span};

use crate::memory::{Allocation, Class, Runs, Traits};

/// The allocations that a peer has told of, by serial.
#[derive(Default)]
pub(crate) struct Imports {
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

    /// Takes note of an allocation that `mapper` can map by `key`, and by the descriptor that came
    /// last if it `has_descriptor`.
    pub fn insert(
        &mut self,
        mapper: &Arc<Domain>,
        serial: u64,
        base: usize,
        key: &[u8],
        has_descriptor: bool,
    ) -> Result<()> {
        if self.known.len() >= MOST_EXPORTS {
            return Err(Error::violation("it exported more allocations than it may"));
        }
        let mut import = Import {
            memory_type: mapper.attributes().memory_type,
            base,
            key: key.to_vec(),
            descriptor: self.descriptor.take().filter(|_| has_descriptor),
            spent: false,
            used: false,
            mappings: SmallVec::new(),
        };
        if import.memory_type == MemoryType::HOST {
            // This is cheap, and frees the descriptor. An error is kept for the first use.
            drop(import.map(mapper, None));
        }
        self.known.insert(serial, import);
        Ok(())
    }

    /// Turns the peer's addresses into this side's, checking each against its mapping.
    pub fn map(
        &mut self,
        mapper: &Arc<Domain>,
        tally: &mut Tally,
        remote: &Remote,
        range: Range<usize>,
        device: Option<u32>,
    ) -> Result<Runs> {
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
