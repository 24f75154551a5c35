//! The order of an endpoint's operations: what waits for the connection, for GPU work or for a
//! fence, and which flushes are due.

use std::collections::VecDeque;

use uct::Direction;

use super::limits::{MOST_QUESTIONS, check_length, out_of_memory};
use super::ops::Track;
use super::peer::State;
use super::{Engine, Envelope, OpId, PeerKey, PeerRef, Stage};
use crate::matching::{Line, Ticket};
use crate::memory::{Gate, Layout, Targets};
use crate::wire::{Channel, Frame, Kind, heads};
use crate::{Error, ErrorKind, Result};

/// What an operation does once its turn has come.
pub(super) enum Work {
    Send(Envelope),
    Access(Direction, Targets),
    Atomic(heads::Atomic, Targets),
}

enum Held {
    Work(OpId, Work),
    Fence,
    Frame(Frame),
}

#[derive(Default)]
pub(super) struct Order {
    held: Line<Held>,
    /// Each flush, with the number of unfinished operations between it and the flush before.
    flushes: VecDeque<(OpId, usize)>,
    /// The epoch of the first of those, and the unfinished operations after the last.
    first_epoch: u64,
    latest: usize,
    /// The accesses that have started, and those of them that the peer may have to answer.
    accesses: usize,
    asking: usize,
    /// The first failure of an operation that nobody was waiting for. The next flush reports it.
    unreported: Option<Error>,
    /// The writes to the stream that have not ended, and why no more may start.
    writes: usize,
    pub write_error: Option<Error>,
}

impl Order {
    /// Whether a new operation would start at once.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether every operation has ended, and well.
    pub fn is_settled(&self) -> bool {
        self.latest == 0
            && self.unreported.is_none()
            && self.flushes.iter().all(|&(_, unfinished)| unfinished == 0)
    }

    #[inline]
    pub fn enter(&mut self, peer: PeerKey, is_write: bool) -> Track {
        self.latest += 1;
        self.writes += usize::from(is_write);
        Track {
            peer,
            epoch: self.first_epoch + self.flushes.len() as u64,
            accessing: false,
            asking: false,
            is_write,
        }
    }

    /// Whether the peer would miss bytes of the stream if the connection ended now.
    pub fn is_writing(&self) -> bool {
        self.writes > 0 || self.write_error.is_some()
    }

    /// Has `frame` go out once the operations that wait now have started.
    pub fn hold_frame(&mut self, frame: Frame) {
        self.held.push(Held::Frame(frame));
    }

    /// The operations that have not started, and the flushes that are not due.
    pub fn dismantle(mut self) -> (impl Iterator<Item = OpId>, impl Iterator<Item = OpId>) {
        let held = self.held.drain().filter_map(|held| match held {
            Held::Work(op, _) => Some(op),
            Held::Fence | Held::Frame(_) => None,
        });
        (held, self.flushes.into_iter().map(|(op, _)| op))
    }
}

impl Engine {
    /// Makes an operation for [`Engine::submit`].
    #[inline(always)]
    pub(super) fn new_turn(
        &mut self,
        handle: &PeerRef,
        (layout, gate): (Layout, Gate),
    ) -> Result<OpId> {
        let key = self.peers.live(handle)?.handle.key;
        self.admit_op()?;
        self.new_op(layout, gate, move |engine, _| engine.advance(key))
    }

    /// Starts the work of a new operation when its turn comes, which may be now.
    pub(super) fn submit(&mut self, key: PeerKey, op: OpId, work: Work) {
        if let Some(peer) = self.peers.get(key) {
            let is_write = matches!(work, Work::Send(Envelope { channel: Channel::Stream, .. }));
            self.ops[op].track = Some(peer.order.enter(key, is_write));
            match check_length(self.ops[op].layout.len()) {
                Ok(()) if peer.order.held.reserve() => {
                    self.ops[op].stage =
                        Stage::Held(key, peer.order.held.push(Held::Work(op, work)))
                }
                Ok(()) => self.release_with(op, Err(out_of_memory("another request"))),
                refused => self.release_with(op, refused),
            }
        }
        self.advance(key);
        self.finish_call();
    }

    /// Starts the held operations and the flushes whose turn has come.
    pub(super) fn advance(&mut self, key: PeerKey) {
        while let Some(peer) = self.peers.get(key)
            && let State::Open(session) = &mut peer.state
            && let Some(held) = peer.order.held.front()
        {
            let (ready, unknown) = match held {
                Held::Fence => (peer.order.accesses == 0, Vec::new()),
                Held::Frame(_) => (true, Vec::new()),
                Held::Work(op, Work::Send(_)) => (!self.ops[*op].gated, Vec::new()),
                Held::Work(..) if peer.order.asking >= MOST_QUESTIONS => break,
                Held::Work(op, Work::Access(_, targets) | Work::Atomic(_, targets)) => {
                    let (known, unknown) = session.grants.inquire(&session.lanes, targets);
                    (known && !self.ops[*op].gated, unknown)
                }
            };
            if !ready {
                unknown
                    .into_iter()
                    .for_each(|region| self.post(key, Frame::new(Kind::Resolve, region)));
                break;
            }
            let (op, work) = match peer.order.held.pop_front() {
                Some((_, Held::Work(op, work))) => (op, work),
                Some((_, Held::Frame(frame))) => {
                    self.post(key, frame);
                    continue;
                }
                _ => continue,
            };
            let running = &mut self.ops[op];
            running.stage = Stage::Moving;
            if let (Work::Access(..) | Work::Atomic(..), Some(track)) = (&work, &mut running.track)
            {
                (track.accessing, track.asking) = (true, true);
                peer.order.asking += 1;
                peer.order.accesses += 1;
            }
            match work {
                _ if running.error.is_some() => self.release(op),
                Work::Send(envelope) => self.start_send(key, op, &envelope),
                Work::Access(direction, targets) => self.start_access(key, op, direction, targets),
                Work::Atomic(atomic, targets) => self.start_atomic(key, op, &atomic, &targets),
            }
        }
        self.start_flushes(key);
    }

    fn start_flushes(&mut self, key: PeerKey) {
        while let Some(peer) = self.peers.get(key)
            && let State::Open(session) = &mut peer.state
            && session.awaited.len() < session.flow.most_awaited
            && let Some((flush, _)) =
                peer.order.flushes.pop_front_if(|(_, unfinished)| *unfinished == 0)
        {
            peer.order.first_epoch += 1;
            if let Some(error) = peer.order.unreported.take() {
                self.ops.blame(flush, error);
            }
            // All but eager messages end only once the peer has them. Those need an echo, and so
            // does this flush if an earlier one's echo may still be under way.
            if session.flow.proven == session.flow.sent && session.awaited.is_empty() {
                self.release(flush);
            } else {
                session.flow.proven = session.flow.sent;
                let cookie = session.await_answer(flush);
                self.post(key, Frame::new(Kind::Echo, cookie));
            }
        }
    }

    pub(super) fn on_answer(
        &mut self,
        key: PeerKey,
        cookie: u64,
        value: u64,
        outcome: Result<()>,
    ) -> Result<()> {
        let awaited = &mut self.peers.open(key)?.awaited;
        // Its buffer would pass for the peer's bytes, with whatever it held before.
        if outcome.is_ok() && awaited.get(&cookie).is_some_and(|&op| self.ops[op].awaits_reply) {
            return Err(Error::violation("it answered a get with no bytes"));
        }
        if let Some(op) = awaited.remove(&cookie) {
            self.ops[op].report.word = value;
            self.release_with(op, outcome);
            self.start_flushes(key);
        }
        Ok(())
    }

    /// Notes that an access needs no more of its peer, and lets the next one start.
    pub(super) fn stop_asking(&mut self, track: &mut Track) {
        if std::mem::take(&mut track.asking)
            && let Some(peer) = self.peers.get(track.peer)
        {
            peer.order.asking -= 1;
            if peer.order.asking == MOST_QUESTIONS - 1 {
                let key = track.peer;
                self.defer(move |engine| engine.advance(key));
            }
        }
    }

    /// Whether so many operations wait for their turn that a caller who keeps none should wait too.
    pub fn is_congested(&mut self, handle: &PeerRef) -> bool {
        self.peers.get(handle.key).is_some_and(|peer| peer.order.held.len() >= MOST_QUESTIONS)
    }

    pub(super) fn leave_order(&mut self, mut track: Track) {
        self.stop_asking(&mut track);
        let Some(peer) = self.peers.get(track.peer) else { return };
        let order = &mut peer.order;
        let unfinished = match order.flushes.get_mut((track.epoch - order.first_epoch) as usize) {
            Some((_, unfinished)) => unfinished,
            None => &mut order.latest,
        };
        *unfinished -= 1;
        let drained = *unfinished == 0;
        order.accesses -= usize::from(track.accessing);
        order.writes -= usize::from(track.is_write);
        if (drained && !order.flushes.is_empty())
            || (order.accesses == 0 && matches!(order.held.front(), Some(Held::Fence)))
        {
            self.defer(move |engine| engine.advance(track.peer));
        }
    }

    /// Has the next flush report the failure of a request that was dropped.
    pub(super) fn keep_for_flush(&mut self, key: PeerKey, error: Error) {
        if let Some(peer) = self.peers.get(key).filter(|_| error.kind() != ErrorKind::Cancelled) {
            peer.order.unreported.get_or_insert(error);
        }
    }

    /// Takes back an operation that waits for its turn.
    pub(super) fn withdraw_held(&mut self, key: PeerKey, ticket: Ticket) -> bool {
        let held = self.peers.get(key).and_then(|peer| peer.order.held.remove(ticket));
        held.map(|_| self.defer(move |engine| engine.advance(key))).is_some()
    }

    /// Takes back an eager message that has not reached its transport.
    pub(super) fn withdraw_queued(&mut self, key: PeerKey, ticket: Ticket) -> bool {
        let Some(session) = self.peers.session(key) else { return false };
        let withdrawn = session.outbox.withdraw(ticket);
        withdrawn.map(|(channel, length)| session.flow.refund(channel, length)).is_some()
    }

    /// Holds later operations back until the earlier accesses have ended.
    pub fn fence(&mut self, handle: &PeerRef) -> Result<()> {
        let order = &mut self.peers.live(handle)?.order;
        if order.accesses > 0 || !order.is_clear() {
            order.held.push(Held::Fence);
        }
        Ok(())
    }

    /// Starts an operation that ends once all earlier ones are known to have arrived.
    pub fn flush(&mut self, handle: &PeerRef) -> Result<Option<OpId>> {
        if handle.fate().is_some_and(|fate| fate.clean) {
            return Ok(None);
        }
        self.peers.live(handle)?;
        self.admit_op()?;
        let op = self.ops.insert(Layout::EMPTY);
        self.queue_flush(handle.key, op);
        self.finish_call();
        Ok(Some(op))
    }

    pub(super) fn queue_flush(&mut self, key: PeerKey, op: OpId) {
        if let Some(peer) = self.peers.get(key) {
            peer.order.flushes.push_back((op, std::mem::take(&mut peer.order.latest)));
            self.start_flushes(key);
        }
    }

    /// Starts what dropping an endpoint waits for: a flush, but for the requests that the caller
    /// still holds, since waiting for those is the caller's business.
    pub fn drain(&mut self, handle: &PeerRef) -> Option<OpId> {
        let peer = self.peers.get(handle.key)?;
        let unproven =
            matches!(&peer.state, State::Open(session) if session.flow.proven != session.flow.sent);
        if peer.order.is_settled() && !unproven {
            return None;
        }
        if peer.order.is_settled() || !self.ops.caller_holds_any(handle.key) {
            let op = self.ops.insert(Layout::EMPTY);
            self.queue_flush(handle.key, op);
            self.finish_call();
            return Some(op);
        }
        let session = self.peers.session(handle.key).filter(|_| unproven)?;
        let op = self.ops.insert(Layout::EMPTY);
        let cookie = session.await_answer(op);
        self.post(handle.key, Frame::new(Kind::Echo, cookie));
        Some(op)
    }
}
