//! Operations: what stands behind a request, a blocking call or a peer's access.

mod life;

use std::ops::{Index, IndexMut};
use std::task::Waker;

pub(super) use life::cancelled;

use super::offer::OfferKey;
use super::one_sided::Notification;
use super::sequence::Member;
use super::tokens::Continuation;
use super::{Arrival, Engine, PeerKey, Queue};
use crate::matching::{Tags, Ticket};
use crate::memory::Layout;
use crate::protocols::ProtocolId;
use crate::{Error, Result, WorkerId};

/// An operation's slot in the low half, and that slot's generation in the high half.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OpId(pub u64);

impl OpId {
    #[inline]
    fn slot(self) -> usize {
        self.0 as u32 as usize
    }

    /// The id of the slot's next operation.
    #[inline]
    fn next(self) -> Self {
        Self(self.0.wrapping_add(1 << 32))
    }
}

pub(crate) struct Op {
    id: OpId,
    pub layout: Layout,
    /// Whatever may still touch the layout holds a part. The operation ends with the last one.
    parts: u32,
    /// The peers that have stopped answering while they could reach the layout.
    set_aside: u32,
    /// Whether its caller is told of its error before its parts are gone.
    given_up: bool,
    /// Whether it waits for GPU work of the application.
    pub gated: bool,
    /// If so, whether the application has named that work.
    pub gate_is_named: bool,
    /// Whether it takes a message whole, for the application to receive later, or a peer.
    pub claims: bool,
    /// Whether it is a get, whose layout the peer's reply may fill.
    pub awaits_reply: bool,
    /// Whether it is a receive that has only ever waited for bytes, in one run of host memory.
    pub is_plain: bool,
    pub stage: Stage,
    pub report: Report,
    pub error: Option<Error>,
    /// A message that it has claimed, or that waits for its gate.
    pub arrival: Option<Box<Arrival>>,
    pub track: Option<Track>,
    /// For a receive or a claim, the tags that it accepts.
    pub tags: Tags,
    /// Its place among the receives or reads that end in order.
    pub member: Option<Member>,
    /// The peer whose next flush reports a failure that nobody collects.
    pub flushed_by: Option<PeerKey>,
    pub notification: Option<Box<Notification>>,
    waker: Option<Waker>,
    /// Set once no caller will collect it.
    unowned: Option<Box<Unowned>>,
}

impl Op {
    /// Whether a message's bytes can go into its layout now.
    #[inline]
    pub fn takes_bytes(&self) -> bool {
        !self.gated && !self.claims && self.error.is_none()
    }

    /// Whether it would go on if one part were released.
    pub fn has_other_parts(&self) -> bool {
        self.parts > 1
    }

    /// Ends a plain receive or a claim, unless a future awaits it. Then it gives false, and must be released.
    #[inline(always)]
    pub fn end_quietly(&mut self) -> bool {
        let quiet = self.waker.is_none();
        if quiet {
            (self.parts, self.stage) = (0, Stage::Moving);
        }
        quiet
    }
}

struct Unowned {
    /// What the layout points into.
    keep: Box<dyn Send>,
    then: Option<Continuation>,
}

/// Where an operation can be taken back from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    /// Nowhere: it is under way.
    Moving,
    Posted(Queue, Ticket),
    /// In its peer's order.
    Held(PeerKey, Ticket),
    /// In its peer's outbox.
    Queued(PeerKey, Ticket),
    Offered(PeerKey, OfferKey, u64),
    Reading(PeerKey, Ticket),
    Accepting(u64, Ticket),
}

/// An operation's place in the order of an endpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Track {
    pub peer: PeerKey,
    pub epoch: u64,
    /// Whether it is an access that has started, which a fence waits for.
    pub accessing: bool,
    /// Whether it also counts among the accesses that the peer may have to answer.
    pub asking: bool,
    /// Whether it writes to the stream.
    pub is_write: bool,
}

/// What an operation found out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    /// A message's tag, or the value that an atomic fetched.
    pub word: u64,
    pub length: usize,
    pub sender: WorkerId,
    pub protocol: ProtocolId,
}

impl Report {
    pub const EMPTY: Self =
        Self { word: 0, length: 0, sender: WorkerId::PLACEHOLDER, protocol: ProtocolId::EAGER };
}

/// How far a call got.
pub(crate) enum Started {
    /// With the value that an atomic fetched.
    Done(u64),
    Running(OpId),
}

impl From<OpId> for Started {
    #[inline]
    fn from(op: OpId) -> Self {
        Self::Running(op)
    }
}

impl From<Option<OpId>> for Started {
    #[inline]
    fn from(op: Option<OpId>) -> Self {
        op.map_or(Self::Done(0), Self::Running)
    }
}

/// An operation that has ended, as its caller collects it.
pub(crate) struct Outcome {
    pub error: Option<Error>,
    pub arrival: Option<Box<Arrival>>,
    /// If so the operation stays, and the caller must abandon it with its buffer.
    pub set_aside: bool,
}

pub(crate) struct Ops {
    /// Slots are reused in place, and a free one has nothing to drop.
    ops: Vec<Op>,
    free: Vec<OpId>,
    /// `UCX_MAX_REQUESTS`, and the slots beyond it, which failures and the engine's own work have made.
    most: usize,
    surplus: usize,
    awaited: usize,
    /// Wakers, and the buffers of unowned operations. Both run foreign code, which could call the
    /// worker, so the driver deals with them once it has let go of the lock.
    to_wake: Vec<Waker>,
    to_drop: Vec<Box<dyn Send>>,
    /// Whether there may be more to do than to let go of the lock: those chores, or the driver's own.
    /// Every call looks at this, so it is one flag.
    pub needs_care: bool,
}

impl Ops {
    pub fn new(most: usize) -> Self {
        let (ops, free, to_wake, to_drop) = Default::default();
        Self { ops, free, most, surplus: 0, awaited: 0, to_wake, to_drop, needs_care: false }
    }

    /// Whether there is a slot for another of the application's operations.
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.free.len() > self.surplus
    }

    /// Makes room for a slot, and for some more that refusals and the engine's own work can use.
    fn reserve(&mut self) -> bool {
        self.ops.try_reserve(self.ops.len().min(1024) + 1).is_ok()
            && self.free.try_reserve(self.ops.capacity() - self.free.len()).is_ok()
    }

    /// A new operation with one part.
    #[inline(always)]
    pub fn insert(&mut self, layout: Layout) -> OpId {
        self.open(layout).0
    }

    /// As [`Ops::insert`], for a caller that goes on to fill it in.
    #[inline(always)]
    pub fn open(&mut self, layout: Layout) -> (OpId, &mut Op) {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let op = &mut self[id];
        (op.layout, op.parts, op.report) = (layout, 1, Report::EMPTY);
        (op.given_up, op.gated, op.claims, op.awaits_reply) = (false, false, false, false);
        (op.is_plain, op.flushed_by) = (false, None);
        (id, op)
    }

    #[cold]
    fn grow(&mut self) -> OpId {
        let id = OpId(self.ops.len() as u64);
        self.ops.push(Op {
            id,
            layout: Layout::EMPTY,
            parts: 0,
            set_aside: 0,
            given_up: false,
            gated: false,
            gate_is_named: false,
            claims: false,
            awaits_reply: false,
            is_plain: false,
            stage: Stage::Moving,
            report: Report::EMPTY,
            error: None,
            arrival: None,
            track: None,
            tags: Tags::ANY,
            member: None,
            flushed_by: None,
            notification: None,
            waker: None,
            unowned: None,
        });
        self.surplus = self.ops.len().saturating_sub(self.most);
        id
    }

    fn remove(&mut self, id: OpId) {
        let op = &mut self[id];
        (op.id, op.error, op.arrival, op.notification) = (id.next(), None, None, None);
        self.free.push(id.next());
    }

    /// An operation that could not start.
    #[cold]
    pub fn failed(&mut self, error: Error) -> OpId {
        let id = self.insert(Layout::EMPTY);
        (self[id].parts, self[id].error) = (0, Some(error));
        id
    }

    /// An operation of the engine's own, whose layout points into `keep`.
    pub fn internal(
        &mut self,
        layout: Layout,
        keep: impl Send + 'static,
        then: impl FnOnce(&mut Engine, Result<()>) + Send + 'static,
    ) -> OpId {
        let id = self.insert(layout.into_owned());
        self[id].unowned =
            Some(Box::new(Unowned { keep: Box::new(keep), then: Some(Box::new(then)) }));
        id
    }

    /// Has `then` follow an internal operation, in the place of what was to.
    pub fn then(&mut self, id: OpId, then: impl FnOnce(&mut Engine, Result<()>) + Send + 'static) {
        if let Some(unowned) = &mut self[id].unowned {
            unowned.then = Some(Box::new(then));
        }
    }

    /// The operation, unless it has ended.
    pub fn running(&mut self, id: OpId) -> Option<&mut Op> {
        self.ops.get_mut(id.slot()).filter(|op| op.id == id && op.parts > 0)
    }

    #[inline]
    pub fn hold(&mut self, id: OpId) {
        self[id].parts += 1;
    }

    /// Notes an error. The first one counts.
    pub fn blame(&mut self, id: OpId, error: Error) {
        self[id].error.get_or_insert(error);
    }

    /// Whether its caller can collect it.
    #[inline(always)]
    pub fn has_ended(&self, id: OpId) -> bool {
        self[id].parts == 0 || self[id].given_up
    }

    /// Collects an operation if it has succeeded and leaves only a report.
    #[inline(always)]
    pub fn collect_success(&mut self, id: OpId) -> Option<Report> {
        let op = &mut self.ops[id.slot()];
        if !matches!(op, Op { parts: 0, error: None, claims: false, .. }) {
            return None;
        }
        op.id = id.next();
        self.free.push(id.next());
        Some(op.report)
    }

    /// Collects a claim if it has succeeded, with its message.
    #[inline(always)]
    pub fn collect_claim(&mut self, id: OpId) -> Option<(Report, Option<Box<Arrival>>)> {
        let op = &mut self.ops[id.slot()];
        if !matches!(op, Op { parts: 0, error: None, claims: true, .. }) {
            return None;
        }
        op.id = id.next();
        self.free.push(id.next());
        Some((op.report, op.arrival.take()))
    }

    /// Collects an operation that has ended.
    #[inline]
    pub fn collect(&mut self, id: OpId, report: &mut Report) -> Outcome {
        let op = &mut self[id];
        *report = op.report;
        let outcome = Outcome {
            error: op.error.take(),
            arrival: op.arrival.take(),
            set_aside: op.set_aside > 0 || op.parts > 0,
        };
        if !outcome.set_aside {
            self.remove(id);
        }
        outcome
    }

    /// Has `waker` woken when the operation ends.
    pub fn wake_on_end(&mut self, id: OpId, waker: &Waker) {
        if self[id].waker.as_ref().is_none_or(|known| !known.will_wake(waker)) {
            match self[id].waker.replace(waker.clone()) {
                Some(old) => self.drop_later(old),
                None => self.awaited += 1,
            }
        }
    }

    fn wake(&mut self, id: OpId) {
        if let Some(waker) = self[id].waker.take() {
            self.awaited -= 1;
            self.to_wake.push(waker);
            self.needs_care = true;
        }
    }

    /// Whether a future awaits any operation.
    pub fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    /// Whether a caller still holds an operation on its way to `peer`.
    pub fn caller_holds_any(&self, peer: PeerKey) -> bool {
        self.ops
            .iter()
            .any(|op| op.unowned.is_none() && op.track.is_some_and(|track| track.peer == peer))
    }

    /// Keeps the operation's memory, even after it ends, until [`Ops::take_back`].
    pub fn set_aside(&mut self, id: OpId) {
        self[id].set_aside += 1;
    }

    pub fn take_back(&mut self, id: OpId) {
        self[id].set_aside -= 1;
        self.reap(id);
    }

    /// Removes an operation that nothing needs any more.
    fn reap(&mut self, id: OpId) {
        if matches!(self[id], Op { parts: 0, set_aside: 0, unowned: Some(_), .. }) {
            let keep = self[id].unowned.take().map(|unowned| unowned.keep);
            self.to_drop.extend(keep);
            self.needs_care = true;
            self.remove(id);
        }
    }

    /// Drops `value` once the lock is free.
    pub fn drop_later(&mut self, value: impl Send + 'static) {
        self.to_drop.push(Box::new(value));
        self.needs_care = true;
    }

    pub fn take_chores(&mut self) -> (Vec<Waker>, Vec<Box<dyn Send>>) {
        (std::mem::take(&mut self.to_wake), std::mem::take(&mut self.to_drop))
    }
}

impl Drop for Ops {
    fn drop(&mut self) {
        // A frozen peer may still write what is set aside, and nothing will learn when it has gone.
        self.ops.drain(..).filter(|op| op.set_aside > 0).for_each(std::mem::forget);
    }
}

impl Index<OpId> for Ops {
    type Output = Op;

    #[inline]
    fn index(&self, id: OpId) -> &Op {
        debug_assert_eq!(self.ops[id.slot()].id, id);
        &self.ops[id.slot()]
    }
}

impl IndexMut<OpId> for Ops {
    #[inline]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        debug_assert_eq!(self.ops[id.slot()].id, id);
        &mut self.ops[id.slot()]
    }
}
