//! A worker's selection tables, and the settings that bear on them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use ucs::settings::{Keyed, Limit};

use super::{
    Explanation, Inputs, Lanes, Operation, Protocol, ProtocolSet, Scheme, Situation, Table,
};
use crate::memory::{Class, Traits};
use crate::{Error, ErrorKind, Result};

/// A peer names memory types freely, so the number of situations has no bound of its own.
const MOST_TABLES: usize = 1 << 14;

/// What the user has said about protocols. The workers of a context share it.
#[derive(Debug)]
pub struct Policy {
    pub rendezvous_threshold: Keyed<Limit<usize>>,
    pub scheme: Option<Scheme>,
    pub zero_copy_threshold: Limit<usize>,
    pub eager_window: usize,
    pub keep_registrations: bool,
    pub strict_paths: bool,
    pub log_tables: bool,
    /// Whether the one warning that GPU memory is staged has been given.
    pub warned_of_staging: AtomicBool,
    /// The same for staging that cannot be avoided, which must not use up that warning.
    pub told_of_staging: AtomicBool,
}

impl Policy {
    /// The path that `operation` takes from `source` to `sink` memory, without the `excluded`.
    pub fn explain(
        &self,
        lanes: &Lanes,
        excluded: ProtocolSet,
        operation: Operation,
        source: Class,
        sink: Class,
    ) -> Explanation {
        let situation =
            Situation { excluded, ..Situation::new(source, sink.with(Traits::LENDABLE)) };
        Explanation::new(&Inputs { policy: self, lanes, situation }, operation)
    }

    /// Warns, once, that GPU transfers are staged for this `reason`, or refuses if that is forbidden.
    fn allow_staging(&self, situation: Situation, reason: &str) -> Result<()> {
        if self.strict_paths {
            let message =
                format!("IPC is not open, and UCX_STRICT_PATHS forbids staging: {reason}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (level, told) = match situation.source.and(situation.sink).has(Traits::NEVER_EXPORTABLE)
        {
            true => (log::Level::Info, &self.told_of_staging),
            false => (log::Level::Warn, &self.warned_of_staging),
        };
        if !told.swap(true, Relaxed) {
            log!(
                level: level,
                "a transfer between GPU buffers is staged through the host, which is much slower, \
                 because IPC is not open: {reason}"
            );
        }
        Ok(())
    }
}

/// The tables that one worker has needed so far.
pub struct Selector {
    policy: Arc<Policy>,
    lanes: FxHashMap<String, Arc<Lanes>>,
    tables: Vec<Table>,
    /// Each table's place, by the address of its lanes, which the map above keeps alive, and its
    /// situation.
    places: FxHashMap<(usize, [u64; 3]), usize>,
}

impl Selector {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, lanes: Default::default(), tables: Vec::new(), places: Default::default() }
    }

    /// The one copy of `lanes` that all peers which have them share.
    pub fn intern(&mut self, lanes: Lanes) -> Arc<Lanes> {
        Arc::clone(self.lanes.entry(lanes.signature()).or_insert_with(|| Arc::new(lanes)))
    }

    /// The table for lanes that were [interned](Selector::intern).
    #[inline]
    pub fn table(&mut self, lanes: &Arc<Lanes>, situation: Situation) -> &Table {
        let key = (Arc::as_ptr(lanes) as usize, situation.words());
        let known = self.places.get(&key).copied();
        let place = known.unwrap_or_else(|| {
            let place = self.build(lanes, situation);
            self.places.insert(key, place);
            place
        });
        &self.tables[place]
    }

    #[cold]
    fn build(&mut self, lanes: &Lanes, situation: Situation) -> usize {
        if self.tables.len() > MOST_TABLES {
            self.tables.clear();
            self.places.clear();
        }
        let inputs = &Inputs { policy: &self.policy, lanes, situation };
        let table = Table::build(inputs);
        if self.policy.log_tables {
            // The user asked for this by name, so it must pass the default level.
            log!(Warn, "{}", Explanation::of_table(inputs, &table));
        }
        self.tables.push(table);
        self.tables.len() - 1
    }

    /// The cheapest rendezvous for `length` bytes. `cause` is why the one before it failed.
    #[inline]
    pub fn rendezvous(
        &mut self,
        lanes: &Arc<Lanes>,
        situation: Situation,
        length: usize,
        cause: Option<&Error>,
    ) -> Result<Protocol> {
        match self.table(lanes, situation).select(length) {
            Some(protocol) if protocol.is_direct() || situation.on_host() => Ok(protocol),
            Some(staging) => self.check_staging(lanes, situation, cause).map(|()| staging),
            None => Err(cause.cloned().unwrap_or_else(|| self.no_protocol(lanes, situation))),
        }
    }

    /// Whether a direct protocol would be the kernel's copy, and measurement may overrule it.
    #[inline]
    pub(crate) fn may_race(&self, lanes: &Lanes, situation: Situation) -> bool {
        let is_heap = |class: Class| class.is_host() && lanes.mapper(class).is_err();
        is_heap(situation.source)
            && is_heap(situation.sink)
            && lanes.accesses_by_cpu()
            && lanes.leases().is_ok()
            && situation.excluded == ProtocolSet::NONE
            && self.policy.scheme.is_none()
    }

    /// Staging is many times slower than a direct path that the user has allowed.
    fn check_staging(
        &mut self,
        lanes: &Arc<Lanes>,
        situation @ Situation { source, sink, .. }: Situation,
        cause: Option<&Error>,
    ) -> Result<()> {
        let nic_could_write = !sink.is_host() && lanes.registrar(sink).is_some();
        if let Some(cause) = cause.filter(|_| self.policy.strict_paths && nic_could_write) {
            return Err(cause.clone());
        }
        let could_map = !source.is_host()
            && source.memory_type == sink.memory_type
            && lanes.mapper_of(source.memory_type).is_ok();
        if !could_map || self.policy.scheme.is_some() {
            return Ok(());
        }
        let mut rejected = self.table(lanes, situation).rejected.iter();
        let rejection = rejected.find(|(protocol, _)| *protocol == Protocol::MappedGet);
        let reason = cause.map(Error::to_string).or(rejection.map(|(_, reason)| reason.clone()));
        reason.map_or(Ok(()), |reason| self.policy.allow_staging(situation, &reason))
    }

    #[cold]
    fn no_protocol(&mut self, lanes: &Arc<Lanes>, situation: Situation) -> Error {
        let rejected = self.table(lanes, situation).rejected.iter();
        let reasons: String = rejected
            .map(|(protocol, reason)| format!("; not {}: {reason}", protocol.name()))
            .collect();
        let Situation { source, sink, .. } = situation;
        let message = format!("no protocol moves {source} to {sink} memory{reasons}");
        Error::new(ErrorKind::Unsupported, message)
    }
}
