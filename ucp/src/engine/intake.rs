//! The receiver's side of a rendezvous: it picks a protocol for some bytes of an offer, and the
//! next cheapest whenever one fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slotmap::{Key, KeyData};
use uct::Direction;

use super::{Engine, OpId, PeerKey, Stage, Task};
use crate::memory::{Registrations, Runs, Traits};
use crate::protocols::stream::Gathered;
use crate::protocols::{ProtocolId, ProtocolSet, direct};
use crate::select::Situation;
use crate::wire::{Frame, Kind, Remote, heads};
use crate::{Error, ErrorKind, Result};

slotmap::new_key_type! {
    pub(super) struct IntakeKey;
}

/// Names one attempt. Whatever is still under way for an earlier attempt finds nothing by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct IntakeId {
    pub peer: PeerKey,
    key: IntakeKey,
}

impl IntakeId {
    pub fn from_wire(peer: PeerKey, word: u64) -> Self {
        Self { peer, key: KeyData::from_ffi(word).into() }
    }
}

/// Bytes of an offer on their way to a sink. It holds a part of its operation.
pub(crate) struct Intake {
    pub op: OpId,
    pub sink: Arc<Runs>,
    pub sink_offset: usize,
    pub source: Arc<Remote>,
    pub source_offset: usize,
    pub length: usize,
    offer: u64,
    protocol: ProtocolId,
    /// The protocol that it is counted under: that of the whole, if it is a part.
    label: ProtocolId,
    /// Whether it counts as an operation, which only one part of a whole does.
    counts: bool,
    failed: ProtocolSet,
    /// Whether the sender may be writing the sink.
    pub(super) lent: bool,
    registrations: Registrations,
    /// For protocols that move pieces: the bytes that have come, and those that are in the sink.
    arrived: usize,
    landed: usize,
    pub gathered: Option<Gathered>,
}

/// Which bytes of which offer to take, and where they go.
pub(super) struct Take {
    pub peer: PeerKey,
    pub offer: u64,
    pub source: Arc<Remote>,
    pub source_offset: usize,
    pub sink_offset: usize,
    pub length: usize,
}

impl Intake {
    /// Accounts for the next piece, and gives its offset in the sink.
    pub fn advance(&mut self, length: usize) -> Result<usize> {
        if self.lent || length > self.length - self.arrived {
            return Err(Error::violation("it sent bytes that were not asked for"));
        }
        self.arrived += length;
        Ok(self.sink_offset + self.arrived - length)
    }

    pub fn has_all(&self) -> bool {
        self.arrived == self.length
    }

    fn reads_borrowed_memory(&self) -> bool {
        !self.source.class.has(Traits::LENDABLE)
            && matches!(direct::way_of(self.protocol), Some((_, Direction::Get)))
    }

    /// A fresh attempt at `length` of its bytes, from `offset` on.
    fn part(&self, offset: usize, length: usize) -> Self {
        let (sink, source) = (Arc::clone(&self.sink), Arc::clone(&self.source));
        let (sink_offset, source_offset) = (self.sink_offset + offset, self.source_offset + offset);
        Self {
            sink,
            sink_offset,
            source,
            source_offset,
            length,
            lent: false,
            registrations: Registrations::default(),
            arrived: 0,
            landed: 0,
            gathered: None,
            ..*self
        }
    }
}

impl Engine {
    /// Starts taking bytes into the layout of `op`, which has room for them. It adds a part.
    pub(super) fn take(
        &mut self,
        op: OpId,
        Take { peer, offer, source, source_offset, sink_offset, length }: Take,
    ) {
        let started = self.ops[op].layout.resolve().and_then(|sink| {
            let (protocol, failed) = (ProtocolId::EAGER, ProtocolSet::NONE);
            let intake = Intake {
                op,
                sink,
                sink_offset,
                source,
                source_offset,
                length,
                offer,
                protocol,
                label: protocol,
                counts: true,
                failed,
                lent: false,
                registrations: Registrations::default(),
                arrived: 0,
                landed: 0,
                gathered: None,
            };
            Ok(IntakeId { peer, key: self.peers.open(peer)?.intakes.insert(intake) })
        });
        match started {
            Ok(id) => {
                self.ops.hold(op);
                self.tasks.push_back(Task::StartIntake(id));
            }
            Err(error) => {
                self.post(peer, taken(offer, length, ProtocolId::EAGER, Some(&error)));
                self.ops.blame(op, error);
            }
        }
    }

    pub(super) fn start_intake(&mut self, id: IntakeId) {
        match self.intake(id) {
            Ok(Intake { length: 0, .. }) => self.end_intake(id, Ok(())),
            _ => self.attempt(id, None, None),
        }
    }

    #[inline]
    pub fn intake(&mut self, id: IntakeId) -> Result<&mut Intake> {
        self.peers
            .open(id.peer)?
            .intakes
            .get_mut(id.key)
            .ok_or_else(|| Error::new(ErrorKind::Failed, "the transfer has moved on"))
    }

    /// Starts the cheapest protocol that is left. A part of a whole is held to those outside
    /// `part_excludes` if it can be. `cause` is why the last attempt failed.
    fn attempt(&mut self, id: IntakeId, part_excludes: Option<ProtocolSet>, cause: Option<Error>) {
        let started = self.choose(id, part_excludes, cause).and_then(|protocol| {
            let intake = self.intake(id)?;
            intake.protocol = protocol;
            if part_excludes.is_none() {
                intake.label = protocol;
            }
            Ok(protocol.protocol().map_or(Ok(()), |protocol| (protocol.start)(self, id)))
        });
        match started {
            Ok(Ok(())) => {}
            Ok(failed) => self.end_intake(id, failed),
            Err(error) => self.finish_intake(id, Some(error)),
        }
    }

    fn choose(
        &mut self,
        id: IntakeId,
        part_excludes: Option<ProtocolSet>,
        cause: Option<Error>,
    ) -> Result<ProtocolId> {
        let intake = self.intake(id)?;
        let (op, class, length, failed) =
            (intake.op, intake.sink.class, intake.length, intake.failed);
        let source = intake.source.class.without(Traits::LENDABLE);
        let gpus = (intake.source.gpu, intake.sink.gpu());
        let sink = self.class_of(class, self.ops[op].layout.owned);
        let (session, config) = (self.peers.open(id.peer)?, &self.resources.config);
        let situation = Situation {
            yields_gpu: session.yields_gpu(gpus.0, gpus.1),
            excluded: failed.and(session.blocked),
            ..Situation::new(source, sink)
        };

        let lanes = &session.lanes;
        // A message that would have been eager was announced because this side is behind. Any part
        // that the sender played would queue behind later messages, which this side would then have
        // to store, and so stay behind.
        let is_behind = length > lanes.message().max_message
            && config.scheme.is_none()
            && situation.on_host()
            && lanes.accesses_by_cpu()
            && length < self.selector.table(config, lanes, situation).eager_below;
        let as_part = part_excludes
            .or_else(|| is_behind.then(|| ProtocolSet::all_but_one_sided(Direction::Get)))
            .map(|excludes| Situation { excluded: situation.excluded.and(excludes), ..situation });
        if let Some(protocol) = as_part
            .and_then(|part| self.selector.table(config, &session.lanes, part).select(length))
        {
            return Ok(protocol);
        }
        let table = self.selector.table(config, &session.lanes, situation);
        let Some(protocol) = table.select(length) else {
            let reasons: String = table
                .rejected
                .iter()
                .map(|(id, reason)| format!("; not {}: {reason}", id.name()))
                .collect();
            return Err(cause.unwrap_or_else(|| {
                Error::new(
                    ErrorKind::Unsupported,
                    format!("no protocol moves {source} to {sink} memory{reasons}"),
                )
            }));
        };

        if let Some(cause) = cause.as_ref().filter(|_| {
            config.strict_paths
                && !protocol.is_direct()
                && !sink.is_host()
                && session.lanes.registrar(sink).is_some()
        }) {
            return Err(cause.clone());
        }
        // Between GPU buffers on one host, staging is many times slower than the path that the user allowed.
        let could_map = !source.is_host()
            && source.memory_type == sink.memory_type
            && session.lanes.mapper_of(source.memory_type).is_ok();
        if could_map && !protocol.is_direct() && config.scheme.is_none() {
            let rejection = table
                .rejected
                .iter()
                .find(|(id, _)| *id == ProtocolId::MAPPED_GET)
                .map(|(_, reason)| reason.clone());
            if let Some(reason) = cause.map(|cause| cause.to_string()).or(rejection) {
                if config.strict_paths {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        format!("IPC is not open, and UCX_STRICT_PATHS forbids staging: {reason}"),
                    ));
                }
                let (level, told) = match source.and(sink).has(Traits::NEVER_EXPORTABLE) {
                    true => (log::Level::Info, &self.resources.told_of_staging),
                    false => (log::Level::Warn, &self.resources.warned_of_staging),
                };
                if !told.swap(true, Relaxed) {
                    log!(
                        level: level,
                        "a transfer between GPU buffers is staged through the host, which is much slower, because IPC is not open: {reason}"
                    );
                }
            }
        }
        Ok(protocol)
    }

    /// Keeps the first `at` bytes in an intake that has not started, and gives one for the rest.
    pub fn split_intake(&mut self, id: IntakeId, at: usize) -> Result<IntakeId> {
        let intake = self.intake(id)?;
        intake.failed = intake.failed.with(intake.protocol);
        let (rest, op) =
            (Intake { counts: false, ..intake.part(at, intake.length - at) }, intake.op);
        intake.length = at;
        let key = self.peers.open(id.peer)?.intakes.insert(rest);
        self.ops.hold(op);
        Ok(IntakeId { key, ..id })
    }

    pub fn start_part(&mut self, id: IntakeId, excludes: ProtocolSet) {
        self.attempt(id, Some(excludes), None);
    }

    /// Asks the sender to serve an intake, in pieces of at most `piece` bytes.
    pub fn fetch(&mut self, id: IntakeId, piece: usize, sink: Option<&Remote>) -> Result<()> {
        let intake = self.intake(id)?;
        let head = heads::Fetch {
            intake: id.key.data().as_ffi(),
            offset: intake.source_offset,
            length: intake.length,
            piece,
        };
        let frame =
            Frame::new(Kind::Fetch, intake.offer).detail(intake.protocol.code()).with(&head);
        intake.lent = sink.is_some();
        self.post(id.peer, sink.into_iter().fold(frame, |frame, sink| sink.append_to(frame)));
        Ok(())
    }

    /// Asks the sender to write the sink by itself.
    pub fn lend_sink(&mut self, id: IntakeId) -> Result<()> {
        let intake = self.intake(id)?;
        let (sink, range) =
            (Arc::clone(&intake.sink), intake.sink_offset..intake.sink_offset + intake.length);
        let (sink, registrations) = self.expose(id.peer, &sink, range, uct::Rights::WRITE)?;
        self.intake(id)?.registrations = registrations;
        self.fetch(id, usize::MAX, Some(&sink))
    }

    pub(super) fn on_supplied(&mut self, id: IntakeId, result: Result<()>) -> Result<()> {
        if result.is_ok() && self.intake(id).is_ok_and(|intake| !intake.lent) {
            return Err(Error::violation("it claims to have written memory that it was not lent"));
        }
        self.end_intake(id, result);
        Ok(())
    }

    /// Accounts for a piece that has reached the sink, or has failed to.
    pub fn landed(&mut self, id: IntakeId, length: usize, result: Result<()>) {
        let Ok(intake) = self.intake(id) else { return };
        intake.landed += length;
        if result.is_err() || intake.landed == intake.length {
            self.end_intake(id, result);
        }
    }

    /// Ends an attempt. After an error the next protocol takes over, under a new id.
    pub fn end_intake(&mut self, id: IntakeId, result: Result<()>) {
        let Err(error) = result else {
            return match self.intake(id).is_ok_and(|intake| intake.reads_borrowed_memory()) {
                true => self.confirm_read(id),
                false => self.finish_intake(id, None),
            };
        };
        let Some(session) = self.peers.session(id.peer) else { return };
        let Some(intake) = session.intakes.remove(id.key) else { return };
        session.fall_back(intake.protocol, &error);
        let key = session.intakes.insert(Intake {
            failed: intake.failed.with(intake.protocol),
            ..intake.part(0, intake.length)
        });
        self.defer(move |engine| engine.attempt(IntakeId { key, ..id }, None, Some(error)));
    }

    pub(super) fn finish_intake(&mut self, id: IntakeId, error: Option<Error>) {
        let Some(session) = self.peers.session(id.peer) else { return };
        let Some(Intake { op, offer, length, label, counts, .. }) = session.intakes.remove(id.key)
        else {
            return;
        };
        if error.is_none() {
            session.tally.received(label, counts.into(), length);
            self.ops[op].report.protocol = label;
        }
        self.post(id.peer, taken(offer, length, label, error.as_ref()));
        if let (Some(_), Stage::Reading(endpoint, _)) = (&error, self.ops[op].stage) {
            // It must not wait for the rest of its bytes.
            self.defer(move |engine| engine.feed_readers(endpoint));
        }
        self.release_with(op, error.map_or(Ok(()), Err));
    }
}

/// Tells the sender that `length` bytes of an offer are no longer needed. Bytes that no rendezvous
/// moved go under [`ProtocolId::EAGER`].
#[inline(always)]
pub(super) fn taken(
    offer: u64,
    length: usize,
    protocol: ProtocolId,
    error: Option<&Error>,
) -> Frame {
    Frame::new(Kind::Taken, offer).extra(protocol.code().into()).with(&length).outcome(error)
}
