//! The receiver's side of a rendezvous.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use slotmap::{Key, KeyData, SlotMap};
use ucs::span::Direction;

use crate::drain::LINGER;
use crate::memory::{Class, Traits};
use crate::select::race::{Entry, Path, Race};
use crate::select::{Lanes, Protocol, ProtocolSet, Selector, Side, Situation, Way};
use crate::wire::{Frame, Kind, Remote, heads};
use crate::{Error, ErrorKind, Result};

/// The halves of a split meet at a multiple of this, so that the two cores share no cache line.
pub const SEAM: usize = 256;

/// A blocking send only borrows its buffer, so it cannot set it aside for a receiver that has frozen.
/// Instead the buffer stays lent for [`LINGER`] after the sender has stopped answering. A read is
/// therefore good if it ended within this time of a ping that the sender went on to answer. A run of
/// transfers pays one round trip in each such period.
const TRUST: Duration = LINGER.checked_div(2).unwrap();

/// More than any host has, since a peer can name GPUs at will.
const MOST_GPU_PAIRS: usize = 4096;

slotmap::new_key_type! {
    /// Names one attempt. Whatever is still under way for an earlier attempt finds nothing by its id.
    pub struct ReceiveId;
}

impl ReceiveId {
    pub fn from_wire(word: u64) -> Self {
        KeyData::from_ffi(word).into()
    }
}

/// Which bytes of which message to take, and where they go.
#[derive(Clone)]
pub struct Part {
    pub send: u64,
    pub source: Arc<Remote>,
    pub source_offset: usize,
    pub sink_offset: usize,
    pub length: usize,
}

/// The memory that they go to, as selection sees it.
#[derive(Clone, Copy)]
pub struct Sink {
    pub class: Class,
    /// Which of the host's GPUs holds it, or 0.
    pub gpu: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// This side moves the bytes, or has yet to choose.
    Reading,
    /// The sender may be writing the sink.
    Lent,
    /// The sender sends pieces: so many bytes have come, and so many of them are in the sink.
    Pieces { arrived: usize, landed: usize },
}

/// Bytes on their way to a sink, with the worker's `L`.
pub struct Receive<L> {
    pub local: L,
    pub part: Part,
    sink: Sink,
    protocol: Protocol,
    phase: Phase,
    failed: ProtocolSet,
    /// For a half of a split: which way it is meant to be copied first.
    half: Option<Direction>,
    /// The protocol that it is counted under, and whether it counts as an operation, which only one
    /// half of a split does.
    label: Protocol,
    counts: bool,
    /// Its place in the race, if it is timed.
    entry: Option<Entry>,
}

/// How a receive has ended.
pub struct Outcome<L> {
    pub local: L,
    pub ats: Frame,
    pub protocol: Protocol,
    pub operations: u64,
    pub length: usize,
}

/// Tells the sender that `length` bytes of a message are no longer needed. Bytes that no rendezvous
/// moved go under [`Protocol::Eager`].
#[inline]
pub fn ats(send: u64, length: usize, protocol: Protocol, error: Option<&Error>) -> Frame {
    Frame::new(Kind::Ats, send).extra(protocol as u16).with(&length).outcome(error)
}

impl<L> Receive<L> {
    /// Accounts for the next piece, and gives its offset in the sink.
    pub fn on_piece(&mut self, length: usize) -> Result<usize> {
        match &mut self.phase {
            Phase::Pieces { arrived, .. } if length <= self.part.length - *arrived => {
                *arrived += length;
                Ok(self.part.sink_offset + *arrived - length)
            }
            _ => Err(Error::violation("it sent bytes that were not asked for")),
        }
    }

    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// The GPUs of its source and its sink.
    fn gpus(&self) -> (u32, u32) {
        (self.part.source.gpu, self.sink.gpu)
    }

    /// Whether `error` says that its protocol will fail for all memory of the same GPUs.
    fn cannot_map_gpu(&self, error: &Error) -> bool {
        let mapped_gpu = match self.protocol.one_sided() {
            Some((Way::Mapping, Direction::Get)) => self.part.source.gpu,
            Some((Way::Mapping, Direction::Put)) => self.sink.gpu,
            _ => 0,
        };
        mapped_gpu != 0 && error.kind() == ErrorKind::Unreachable
    }

    pub fn has_all_pieces(&self) -> bool {
        matches!(self.phase, Phase::Pieces { arrived, .. } if arrived == self.part.length)
    }

    /// Accounts for a piece that has reached the sink, and says whether all have.
    pub fn on_landed(&mut self, length: usize) -> bool {
        let Phase::Pieces { landed, .. } = &mut self.phase else { return false };
        *landed += length;
        *landed == self.part.length
    }

    /// Whether the sender may be writing the sink.
    pub fn is_lent(&self) -> bool {
        self.phase == Phase::Lent
    }

    /// Whether it has read memory that the sender only borrows, and so is to be
    /// [confirmed](Receiver::confirm).
    #[inline]
    pub fn has_read_borrowed_memory(&self) -> bool {
        !self.part.source.class.has(Traits::LENDABLE)
            && matches!(self.protocol.one_sided(), Some((_, Direction::Get)))
    }
}

/// The rendezvous receives of one connection.
pub struct Receiver<L> {
    receives: SlotMap<ReceiveId, Receive<L>>,
    /// Protocols that have failed for a reason that lasts.
    blocked: ProtocolSet,
    /// Likewise for the GPUs of a source and a sink, one of which cannot be mapped for the other.
    blocked_between: BTreeMap<(u32, u32), ProtocolSet>,
    /// Whether this side does the copying where both use one GPU; `None` within one process.
    leads_on_gpu: Option<bool>,
    /// For how many more messages the traffic on a shared GPU counts as going both ways.
    two_way_for: u8,
    /// Until when borrowed memory is certain to stay lent.
    lent_until: Duration,
    /// The reads that ended later, and when. One ping is under way while there are any.
    unconfirmed: BTreeMap<ReceiveId, Duration>,
    /// The announcements whose sender has been told that they will not be received.
    refused: FxHashSet<u64>,
    /// Absent if a sender that computes would never do its part of a transfer.
    race: Option<Race>,
}

impl<L> Receiver<L> {
    pub fn new(leads_on_gpu: Option<bool>, sender_answers_when_busy: bool) -> Self {
        Self {
            receives: SlotMap::default(),
            blocked: ProtocolSet::NONE,
            blocked_between: BTreeMap::new(),
            leads_on_gpu,
            two_way_for: 0,
            lent_until: Duration::ZERO,
            unconfirmed: BTreeMap::new(),
            refused: FxHashSet::default(),
            race: sender_answers_when_busy.then(Race::default),
        }
    }

    #[inline]
    pub fn start(&mut self, part: Part, sink: Sink, local: L) -> ReceiveId {
        self.receives.insert(Receive {
            local,
            part,
            sink,
            protocol: Protocol::Eager,
            phase: Phase::Reading,
            failed: ProtocolSet::NONE,
            half: None,
            label: Protocol::Eager,
            counts: true,
            entry: None,
        })
    }

    #[inline]
    pub fn get(&mut self, id: ReceiveId) -> Option<&mut Receive<L>> {
        self.receives.get_mut(id)
    }

    /// Picks the cheapest protocol that is left. `cause` is why the last attempt failed.
    #[inline]
    pub fn choose(
        &mut self,
        id: ReceiveId,
        selector: &mut Selector,
        lanes: &Arc<Lanes>,
        cause: Option<&Error>,
        now: impl FnOnce() -> Duration,
    ) -> Result<Protocol> {
        let receive = &self.receives[id];
        let yields_gpu = self.yields_gpu(receive.part.source.gpu, receive.sink.gpu);
        let receive = &mut self.receives[id];
        let mut source = receive.part.source.class.without(Traits::LENDABLE);
        let mut excluded = receive.failed.union(self.blocked);
        if let Some(&blocked) = self.blocked_between.get(&receive.gpus()) {
            excluded = excluded.union(blocked);
        }
        if !receive.part.source.keys.is_empty() {
            source = source.with(Traits::KEYED);
        } else if lanes.registrar(source).is_some() {
            excluded = excluded.with(Protocol::ZeroCopyGet);
        }
        let situation =
            Situation { yields_gpu, excluded, ..Situation::new(source, receive.sink.class) };
        let length = receive.part.length;
        let as_half = receive.half.take().and_then(|direction| {
            let excluded = excluded.union(ProtocolSet::all_but_one_sided(direction));
            selector.table(lanes, Situation { excluded, ..situation }).select(length)
        });
        receive.protocol = match as_half {
            Some(protocol) => protocol,
            None => {
                receive.label = selector.rendezvous(lanes, situation, length, cause)?;
                if let Some(race) = &mut self.race
                    && receive.entry.is_none()
                    && receive.label.is_direct()
                    && selector.may_race(lanes, situation)
                {
                    receive.entry = race.enter(length, now);
                    if receive.entry.is_some_and(|entry| entry.path == Path::MessageLane) {
                        receive.label = Protocol::CopiedStream;
                    }
                }
                receive.label
            }
        };
        Ok(receive.protocol)
    }

    /// The side that leaves a shared GPU to the other, for the next message that this one receives.
    /// In a one-way stream that is the sender, since a get takes fewer steps than a put.
    #[inline]
    fn yields_gpu(&mut self, source_gpu: u32, sink_gpu: u32) -> Option<Side> {
        let leads = self.leads_on_gpu.filter(|_| source_gpu != 0 && source_gpu == sink_gpu)?;
        self.two_way_for = self.two_way_for.saturating_sub(1);
        Some(if leads || self.two_way_for == 0 { Side::Sender } else { Side::Receiver })
    }

    /// Notes that this side has announced GPU memory, which the peer will probably copy.
    pub fn on_gpu_memory_sent(&mut self) {
        self.two_way_for = u8::MAX;
    }

    /// Keeps the first half of a receive that has chosen [`Protocol::Split`], to be read, and starts
    /// one for the second, to be written. Each is then to choose again.
    pub fn split(&mut self, id: ReceiveId, local: L) -> ReceiveId {
        let first = &mut self.receives[id];
        let at = first.part.length / 2 / SEAM * SEAM;
        let mut part = first.part.clone();
        part.source_offset += at;
        part.sink_offset += at;
        part.length -= at;
        first.part.length = at;
        first.failed = first.failed.with(Protocol::Split);
        first.half = Some(Direction::Get);
        let entry = first.entry.zip(self.race.as_mut()).map(|(entry, race)| race.add(entry));
        let second =
            Receive { local, part, half: Some(Direction::Put), counts: false, entry, ..*first };
        self.receives.insert(second)
    }

    /// Asks the sender for the bytes, in pieces of at most `piece`.
    pub fn ask(&mut self, id: ReceiveId, piece: usize) -> Frame {
        self.receives[id].phase = Phase::Pieces { arrived: 0, landed: 0 };
        self.rtr(id, piece)
    }

    /// Asks the sender to write `sink`, if it is the first to `claim` that work.
    pub fn lend(
        &mut self,
        id: ReceiveId,
        sink: &Remote,
        claim: Option<heads::SharedWord>,
    ) -> Frame {
        self.receives[id].phase = Phase::Lent;
        let rtr = self.rtr(id, usize::MAX);
        sink.append_to(match claim {
            Some(word) => rtr.extra(1).with(&word),
            None => rtr,
        })
    }

    fn rtr(&self, id: ReceiveId, piece: usize) -> Frame {
        let Receive { part, protocol, .. } = &self.receives[id];
        let (receive, offset, length) = (id.data().as_ffi(), part.source_offset, part.length);
        let head = heads::Rtr { receive, offset, length, piece };
        Frame::new(Kind::Rtr, part.send).detail(*protocol as u8).with(&head)
    }

    /// Checks an ATP that reports success.
    pub fn check_atp(&self, id: ReceiveId) -> Result<()> {
        if self.receives.get(id).is_some_and(|receive| !receive.is_lent()) {
            return Err(Error::violation("it claims to have written memory that it was not lent"));
        }
        Ok(())
    }

    /// Starts again on a half that this side has claimed before the sender did, to read it.
    pub fn take_back(&mut self, id: ReceiveId) -> Option<ReceiveId> {
        let receive = self.receives.remove(id)?;
        let (phase, half) = (Phase::Reading, Some(Direction::Get));
        Some(self.receives.insert(Receive { phase, half, ..receive }))
    }

    /// Starts again on a receive whose protocol has failed, and gives that protocol too.
    pub fn retry(&mut self, id: ReceiveId, error: &Error) -> Option<(ReceiveId, Protocol)> {
        let receive = self.receives.remove(id)?;
        let (protocol, failed) = (receive.protocol, receive.failed.with(receive.protocol));
        // Within one process, it is an allocation's context that puts it out of reach.
        if self.leads_on_gpu.is_some()
            && receive.cannot_map_gpu(error)
            && self.blocked_between.len() < MOST_GPU_PAIRS
        {
            let blocked = self.blocked_between.entry(receive.gpus()).or_insert(ProtocolSet::NONE);
            *blocked = blocked.with(protocol);
        }
        Some((self.receives.insert(Receive { phase: Phase::Reading, failed, ..receive }), protocol))
    }

    /// Remembers the failure of `protocol`, in a rendezvous or in a put or get, if its cause lasts.
    pub fn on_protocol_failed(&mut self, protocol: Protocol, error: &Error) {
        // A mapping fails for one allocation, but a refusal of access holds for the whole peer.
        if matches!(protocol.one_sided(), Some((Way::Access, _)))
            && matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unsupported)
        {
            self.blocked = self.blocked.with(protocol);
        }
    }

    pub fn blocked(&self) -> ProtocolSet {
        self.blocked
    }

    /// Whether a read of borrowed memory that `ended` then is good. If not it is kept until a ping
    /// is answered, and the second result says whether to send one.
    pub fn confirm(&mut self, id: ReceiveId, ended: Duration) -> (bool, bool) {
        if ended < self.lent_until {
            return (true, false);
        }
        self.unconfirmed.insert(id, ended);
        (false, self.unconfirmed.len() == 1)
    }

    /// Takes the answer to the ping that was `sent` then. It gives the reads to confirm again, with
    /// the times at which they ended.
    pub fn on_confirmation(&mut self, sent: Option<Duration>) -> BTreeMap<ReceiveId, Duration> {
        self.lent_until = sent.map_or(self.lent_until, |sent| sent + TRUST);
        std::mem::take(&mut self.unconfirmed)
    }

    #[inline]
    pub fn finish(
        &mut self,
        id: ReceiveId,
        error: Option<&Error>,
        now: impl FnOnce() -> Duration,
    ) -> Option<Outcome<L>> {
        let Receive { local, part, label, counts, entry, .. } = self.receives.remove(id)?;
        if let (Some(entry), Some(race)) = (entry, &mut self.race) {
            race.finish(entry, part.length, now());
        }
        let (ats, length) = (ats(part.send, part.length, label, error), part.length);
        Some(Outcome { local, ats, protocol: label, operations: counts.into(), length })
    }

    /// Gives up the `unread` bytes of an announcement that stays queued, unless that was done.
    pub fn refuse(&mut self, send: u64, unread: usize, error: &Error) -> Option<Frame> {
        self.refused.insert(send).then(|| ats(send, unread, Protocol::Eager, Some(error)))
    }

    /// For an announcement that has left its queue for good.
    pub fn forget_refusal(&mut self, send: u64) {
        self.refused.remove(&send);
    }

    #[inline]
    pub fn is_refused(&self, send: u64) -> bool {
        !self.refused.is_empty() && self.refused.contains(&send)
    }

    pub fn close(self) -> impl Iterator<Item = Receive<L>> {
        self.receives.into_iter().map(|(_, receive)| receive)
    }
}
