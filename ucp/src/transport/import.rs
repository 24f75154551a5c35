//! One allocation of a peer: when it is mapped, and for how long.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use smallvec::SmallVec;
use ucp_proto::counters::Tally;
use ucs::error::{Error, ErrorKind, Result};
use ucs::memory::MemoryType;
use uct::{Capabilities, Domain};

use crate::clock;
use crate::memory::Allocation;

/// A mapping keeps GPU memory from being freed, and an allocator that is short of memory frees its cache and
/// allocates again at once. So from this length on, an allocation stays mapped only while it is being reused.
const LARGE: usize = 256 << 20;
/// It is being reused while transfers are no further apart than this.
const REUSE: Duration = Duration::from_secs(1);
/// The cause of a failure may pass: a lack of memory, or an older allocation at the same address that
/// another worker has yet to unmap. The wait doubles each time, since an attempt may be slow.
const FIRST_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Import {
    mapper: Arc<Domain>,
    /// Its address in the peer.
    pub base: usize,
    key: Vec<u8>,
    descriptor: Option<OwnedFd>,
    /// Whether it came with a descriptor that has been closed, so that it cannot be mapped anew.
    spent: bool,
    /// Whether a transfer has used it. The first is a miss, even if it was mapped ahead of time.
    used: bool,
    /// When a transfer last did, if it is large and can be mapped again.
    large_used_at: Option<Duration>,
    failures: u32,
    pin: Pin,
    /// For each local device that has tried.
    mappings: SmallVec<[(Option<u32>, Mapped); 1]>,
}

/// Says that a region lies in an allocation. Its owner does not free that, so its mappings are kept.
#[derive(Clone, Default)]
pub(crate) struct Pin(Arc<()>);

enum Mapped {
    Kept(Arc<Allocation>),
    /// It goes with the last copy that uses it.
    InUse(Weak<Allocation>),
    /// With the time from which it may be tried again.
    Failed(Error, Duration),
}

impl Import {
    pub fn new(mapper: &Arc<Domain>, base: usize, key: &[u8], descriptor: Option<OwnedFd>) -> Self {
        Self {
            mapper: Arc::clone(mapper),
            base,
            key: key.to_vec(),
            descriptor,
            spent: false,
            used: false,
            large_used_at: None,
            failures: 0,
            pin: Pin::default(),
            mappings: SmallVec::new(),
        }
    }

    pub fn memory_type(&self) -> MemoryType {
        self.mapper.attributes().memory_type
    }

    pub fn pin(&self) -> Pin {
        self.pin.clone()
    }

    fn is_pinned(&self) -> bool {
        Arc::strong_count(&self.pin.0) > 1
    }

    /// The mapping for a copy by the local `device`, or by the CPU.
    pub fn mapping(&mut self, device: Option<u32>, tally: &mut Tally) -> Result<Arc<Allocation>> {
        // While GPU memory is mapped for one device, another imports it with no descriptor.
        let is_kept = || self.mappings.iter().any(|(_, mapped)| matches!(mapped, Mapped::Kept(_)));
        let is_final = self.spent && (self.memory_type() == MemoryType::HOST || !is_kept());
        let serves = |mapped_for| is_final || mapped_for == device;
        let entry = self.mappings.iter().find(|(mapped_for, _)| serves(*mapped_for));
        let known = entry.and_then(|(_, mapped)| match mapped {
            Mapped::Kept(mapping) => Some(Ok(Arc::clone(mapping))),
            Mapped::InUse(mapping) => mapping.upgrade().map(Ok),
            Mapped::Failed(error, retry_at) => {
                (is_final || clock::now() < *retry_at).then(|| Err(error.clone()))
            }
        });
        if std::mem::replace(&mut self.used, true) && known.is_some() {
            tally.mapping_hits += 1;
        } else {
            tally.mapping_misses += 1;
        }
        match known {
            Some(Ok(mapping)) if self.large_used_at.is_some() => {
                self.remember(device, &mapping);
                Ok(mapping)
            }
            Some(known) => known,
            None => self.map(device),
        }
    }

    /// Maps it ahead of its use if it must be, so that its descriptor can go.
    pub fn close_descriptor(&mut self, device: Option<u32>) {
        if self.descriptor.is_none() || !self.keeps_mappings() {
            return;
        }
        let mut mapped = self.map(device);
        // With no device named, a GPU's memory is mapped for the GPU that holds it. A process that does
        // not see that one has been given its own.
        if device.is_none() && mapped.as_ref().is_err_and(|it| it.kind() == ErrorKind::Unreachable)
        {
            mapped = self.map(Some(0));
        }
        if mapped.is_err() {
            self.spent = self.descriptor.take().is_some();
        }
    }

    fn keeps_mappings(&self) -> bool {
        self.mapper.attributes().can(Capabilities::KEEP_MAPPINGS)
    }

    fn map(&mut self, device: Option<u32>) -> Result<Arc<Allocation>> {
        let descriptor = self.descriptor.as_ref().map(AsFd::as_fd);
        let mapping = self.mapper.import(&self.key, descriptor, device).map_err(Error::from);
        let mapping = mapping.inspect_err(|error| {
            let retry_at = clock::now() + FIRST_RETRY * (1 << self.failures.min(12));
            self.failures = self.failures.saturating_add(1);
            self.set(device, Mapped::Failed(error.clone(), retry_at));
        })?;
        // A peer can hand this process's own key back, and then never say that the memory has gone.
        let lasts = self.keeps_mappings() && !mapping.is_alias();
        let mapping = Allocation::mapped(mapping, self.memory_type(), device.unwrap_or_default());
        let mapping = Arc::new(mapping);
        if lasts {
            // Descriptors are scarce.
            if self.descriptor.take().is_some() {
                self.spent = true;
                self.mappings.clear();
            }
            self.remember(device, &mapping);
        }
        Ok(mapping)
    }

    /// Notes a mapping that a transfer is about to use.
    fn remember(&mut self, device: Option<u32>, mapping: &Arc<Allocation>) {
        let mut stays = true;
        if mapping.info().length >= LARGE && !self.spent && self.memory_type() != MemoryType::HOST {
            let now = clock::now();
            let is_reused = self.large_used_at.replace(now).is_some_and(|then| now < then + REUSE);
            stays = is_reused || self.is_pinned();
        }
        let (kept, in_use) = (Arc::clone(mapping), Arc::downgrade(mapping));
        self.set(device, if stays { Mapped::Kept(kept) } else { Mapped::InUse(in_use) });
    }

    fn set(&mut self, device: Option<u32>, mapped: Mapped) {
        self.mappings.retain(|(mapped_for, _)| *mapped_for != device);
        self.mappings.push((device, mapped));
    }

    pub fn can_expire(&self) -> bool {
        self.large_used_at.is_some()
    }

    /// Unmaps it if it is large and no longer being reused. It says whether that may yet happen.
    pub fn expire(&mut self) -> bool {
        if !self.is_pinned()
            && self.large_used_at.take_if(|at| clock::now() >= *at + REUSE).is_some()
        {
            self.mappings.clear();
        }
        self.can_expire()
    }
}
