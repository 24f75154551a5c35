//! A peer's allocations, and this side's mappings of them.
//!
//! The peer exports an allocation once, just ahead of the first frame that names it, and releases it
//! when it goes. A mapping is made on first use, and as a rule kept until then.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use ucp_proto::counters::Tally;
use ucp_proto::limits::MOST_EXPORTS;
use ucp_proto::memory::Shift;
use ucp_proto::wire::Remote;
use ucs::error::{Error, ErrorKind, Result};
use ucs::memory::MemoryType;
use uct::{Domain, Span};

use super::import::{Import, Pin};
use crate::memory::{Class, Runs, Traits};

/// How many of a peer's allocations may wait for their first use with a descriptor open. PyTorch's
/// expandable segments bring one for each 20 MiB, and a process may often open only 1,024.
const MOST_DESCRIPTORS: usize = 16;

/// The allocations that a peer has told of, by serial.
#[derive(Default)]
pub(crate) struct Imports {
    known: FxHashMap<u64, Import>,
    /// The latest that came with a descriptor, oldest first.
    with_descriptors: VecDeque<u64>,
    /// Those that may [expire](Import::expire).
    expiring: FxHashSet<u64>,
    /// The descriptor for the export that follows it.
    pub descriptor: Option<OwnedFd>,
}

impl Imports {
    pub fn forget(&mut self, serial: u64) {
        self.known.remove(&serial);
        self.expiring.remove(&serial);
    }

    /// Takes note of an allocation that `mapper` can map by `key`, and by the descriptor that came
    /// last if it `has_descriptor`. `device` is the GPU that this process is known to use.
    pub fn insert(
        &mut self,
        mapper: &Arc<Domain>,
        (serial, base, key): (u64, usize, &[u8]),
        has_descriptor: bool,
        device: Option<u32>,
    ) -> Result<()> {
        if self.known.len() >= MOST_EXPORTS {
            return Err(Error::violation("it exported more allocations than it may"));
        }
        let descriptor = self.descriptor.take().filter(|_| has_descriptor);
        let mut import = Import::new(mapper, base, key, descriptor);
        if import.memory_type() == MemoryType::HOST {
            // This is cheap, and needs no device.
            import.close_descriptor(None);
        } else if has_descriptor {
            self.with_descriptors.push_back(serial);
        }
        self.known.insert(serial, import);
        if self.with_descriptors.len() > MOST_DESCRIPTORS
            && let Some(oldest) = self.with_descriptors.pop_front()
            && let Some(oldest) = self.known.get_mut(&oldest)
        {
            oldest.close_descriptor(device);
        }
        Ok(())
    }

    /// Keeps the mappings of a region's allocations, used or not, while the result exists.
    pub fn pin(&self, region: &Remote) -> Vec<Pin> {
        region.list.iter().filter_map(|run| self.known.get(&run.owner)).map(Import::pin).collect()
    }

    /// Unmaps the large allocations that are no longer being reused.
    pub fn sweep(&mut self) {
        self.expiring.retain(|serial| self.known.get_mut(serial).is_some_and(Import::expire));
    }

    /// Turns the peer's addresses into this side's, checking each against its mapping.
    pub fn map(
        &mut self,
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
        let list = remote.list.shifted(range, |owner| {
            met.extend(latest.map(|shift| (shift.owner, shift)));
            latest = met.get(&owner).copied();
            if latest.is_none() {
                let import = self.known.get_mut(&owner);
                let import = import
                    .filter(|import| import.memory_type() == class.memory_type)
                    .ok_or_else(stray)?;
                let allocation = import.mapping(device, tally)?;
                if import.can_expire() {
                    self.expiring.insert(owner);
                }
                let Span { address: to, length } = allocation.info().range().into();
                latest = Some(Shift { owner, from: import.base, to, length });
                allocations.push(allocation);
            }
            Ok(latest)
        })?;
        Ok(Runs { list: list.ok_or_else(stray)?, class, allocations })
    }
}
