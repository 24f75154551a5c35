//! The NIC registrations of a context's regions, by address, for the transfers that this side starts.
//!
//! A region is registered when it is made. Any put, get or receive whose memory lies in one uses that
//! registration, and so does a send from one that peers may read. Such a send gives its receiver a key
//! that reads the whole region. If the region's own key also writes, sends share a second, which does not.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use smallvec::SmallVec;
use uct::{Domain, Registration, Rights, Span};

use super::{Allocation, Extents, MemoryManager, Registrations, Runs};

/// That second registration is made during a send, which a longer one would hold up for too long.
const LONGEST_SECOND_OF_HOST: usize = 4 << 30;

/// Regions of adopted memory may overlap. This many that start before an address are looked at.
const MOST_OVERLAPS: usize = 4;

/// The part of a region that lies in one allocation.
#[derive(Debug)]
struct Part {
    span: Span,
    domain: Arc<Domain>,
    rights: Rights,
    own: Arc<Registration>,
    read_only: OnceLock<Option<Arc<Registration>>>,
    allocation: Arc<Allocation>,
}

/// By first address, and region.
#[derive(Debug, Default)]
pub(crate) struct RegionIndex(RwLock<BTreeMap<(usize, u64), Arc<Part>>>);

impl RegionIndex {
    pub(super) fn insert(
        &self,
        region: u64,
        runs: &Runs,
        domain: &Arc<Domain>,
        rights: Rights,
        registrations: &Registrations,
    ) {
        for run in registrations.label(runs.list.iter()).iter() {
            let own = Arc::clone(registrations.named(run.owner));

            let allocation =
                runs.allocations.iter().find(|it| it.info().range().contains(&run.span.address));
            let Some(allocation) = allocation.cloned() else { continue };
            let part = Part {
                span: run.span,
                domain: Arc::clone(domain),
                rights,
                own,
                read_only: OnceLock::new(),
                allocation,
            };
            self.0.write().insert((run.span.address, region), Arc::new(part));
        }
    }

    /// Takes out a region, and gives its registrations. Transfers may still be using them.
    pub(super) fn remove(&self, region: u64, runs: &Runs) -> Vec<Arc<Registration>> {
        let mut parts = self.0.write();
        let within = |Range { start, end }| parts.range((start, 0)..(end, 0)).map(|(&key, _)| key);
        let keys: Vec<_> = runs
            .list
            .iter()
            .flat_map(|run| within(run.span.range()))
            .filter(|key| key.1 == region)
            .collect();
        let removed = keys.iter().filter_map(|key| parts.remove(key));
        removed
            .flat_map(|part| {
                part.read_only.get().cloned().flatten().into_iter().chain([Arc::clone(&part.own)])
            })
            .collect()
    }

    fn find(&self, domain: &Arc<Domain>, address: usize, rights: Rights) -> Option<Arc<Part>> {
        let parts = self.0.read();
        let mut earlier =
            parts.range(..=(address, u64::MAX)).rev().take(MOST_OVERLAPS).map(|(_, part)| part);
        let serves = |part: &&Arc<Part>| {
            part.span.range().contains(&address)
                && part.rights.contains(rights)
                && Arc::ptr_eq(&part.domain, domain)
        };
        earlier.find(serves).cloned()
    }

    /// The registration for local use of `span`, if one region has all of it.
    pub fn covering(&self, domain: &Arc<Domain>, span: Span) -> Option<Arc<Registration>> {
        let part = self.find(domain, span.address, Rights::empty())?;
        (span.range().end <= part.span.range().end).then(|| Arc::clone(&part.own))
    }

    /// The registrations for `range` of `runs`, if it all lies in regions. `rights` is empty for local
    /// use, or else the right to read, which those regions must give.
    pub fn registrations(
        &self,
        memory: &MemoryManager,
        domain: &Arc<Domain>,
        (runs, range): (&Runs, Range<usize>),
        rights: Rights,
    ) -> Option<Registrations> {
        let mut parts = BTreeMap::<usize, Arc<Part>>::new();
        for mut rest in runs.list.spans(range).map(Span::range) {
            while !rest.is_empty() {
                let known =
                    parts.range(..=rest.start).next_back().map(|(_, part)| part.span.range().end);
                rest.start = match known.filter(|&end| end > rest.start) {
                    Some(end) => end,
                    None => {
                        let part = self.find(domain, rest.start, rights)?;
                        let Range { start, end } = part.span.range();
                        // Regions may overlap, and one that lies within another is of no use.
                        parts
                            .extract_if(start..end, |_, other| other.span.range().end <= end)
                            .for_each(drop);
                        parts.entry(start).or_insert(part);
                        end
                    }
                };
            }
        }
        let choose = |part: &Arc<Part>| match rights.is_empty() || part.rights == rights {
            true => Some(Arc::clone(&part.own)),
            false => part.read_only.get_or_init(|| part.register_read_only(memory)).clone(),
        };
        Some(Registrations::new(parts.values().map(choose).collect::<Option<SmallVec<_>>>()?, runs))
    }
}

impl Part {
    fn register_read_only(&self, memory: &MemoryManager) -> Option<Arc<Registration>> {
        let runs = Runs::within(&self.allocation, self.span);
        if runs.class.is_host() && runs.len() > LONGEST_SECOND_OF_HOST {
            return None;
        }
        let extents = Extents::of_region(&runs, Rights::READ);
        memory
            .registrations
            .register(&memory.domains, &self.domain, &runs, extents)
            .ok()?
            .iter()
            .next()
            .cloned()
    }
}
