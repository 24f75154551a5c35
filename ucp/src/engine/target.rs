//! The target's side of the puts, gets and atomics that come as messages. It checks each against
//! the region itself, whatever the initiator's key said, before any byte moves.

use super::limits::MAX_LENGTH;
use super::{Engine, Envelope, OpId, PeerKey};
use crate::memory::{Layout, MAX_BLOCKS, RunList, bounded};
use crate::wire::{Channel, Frame, heads};
use crate::{Access, Error, Result, atomic};

/// With this many answers unread, a reply whose bytes would have to be copied is announced instead.
const MOST_COPIED_REPLIES: usize = 64;

fn read_blocks(bytes: &[u8]) -> Result<RunList> {
    Some(RunList::from_bytes(bytes)?)
        .filter(|blocks| blocks.count() <= MAX_BLOCKS && blocks.len() <= MAX_LENGTH)
        .ok_or_else(|| Error::violation("a list of too many blocks or bytes"))
}

impl Engine {
    /// An operation over the blocks that a peer names. If they are refused, it has that error.
    fn op_for_blocks(
        &mut self,
        blocks: &RunList,
        needed: Access,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) -> OpId {
        let mut regions = Default::default();
        let resolved = self.resources.regions.resolve(blocks, needed, &mut regions);
        let usable = resolved.as_ref().map_err(Error::clone).and_then(|runs| {
            if !runs.class.is_host() {
                self.resources.memory.domains.copier(runs.class.memory_type)?;
            }
            Ok(Layout::list(runs))
        });
        let op =
            self.ops.internal(usable.clone().unwrap_or(Layout::EMPTY), (resolved, regions), then);
        self.ops[op].error = usable.err();
        op
    }

    /// Holds a peer's access back until the application's queued copies of the region have run. It
    /// keeps `payload` bytes meanwhile, and has an error if that cannot be done.
    fn follow_queued_copies(
        &mut self,
        key: PeerKey,
        op: OpId,
        payload: usize,
        resume: impl FnOnce(&mut Self, OpId) + Send + 'static,
    ) {
        let layout = self.ops[op].layout;
        if layout.is_host() {
            return;
        }
        let room = self.peers.open(key).and_then(|session| session.parked.check_room());
        match room.and_then(|()| self.follow(&layout, None)) {
            Ok(None) => {}
            Ok(Some(port)) => {
                self.peers
                    .session(key)
                    .into_iter()
                    .for_each(|it| it.parked.add_access(op, payload));
                self.gate(op, port, move |engine, op| {
                    engine.unpark(key, op);
                    resume(engine, op);
                });
            }
            Err(error) => self.ops.blame(op, error),
        }
    }

    /// The receive for a put of `length` bytes. An eager put has a cookie to answer.
    #[inline(never)]
    pub(super) fn open_put(
        &mut self,
        key: PeerKey,
        blocks: &[u8],
        length: usize,
        cookie: Option<u64>,
    ) -> Result<OpId> {
        let blocks = read_blocks(blocks)?;
        if blocks.len() != length {
            return Err(Error::violation("a put whose blocks and payload differ in length"));
        }
        let op = self.op_for_blocks(&blocks, Access::Write, move |engine, result| {
            if let Some(cookie) = cookie {
                engine.post(key, Frame::answer(cookie, &result.map(|()| 0)));
            }
        });
        if cookie.is_none() && self.ops[op].error.is_none() {
            let flow = &mut self.peers.open(key)?.flow;
            if let Err(error) = flow.check_serving() {
                self.ops.blame(op, error);
                return Ok(op);
            }
            flow.serving += 1;
            self.ops.then(op, move |engine, _| {
                engine.peers.session(key).into_iter().for_each(|it| it.flow.serving -= 1);
            });
        }
        let payload = if cookie.is_some() { length } else { 0 };
        self.follow_queued_copies(key, op, payload, Self::resume_receive);
        Ok(op)
    }

    pub(super) fn on_get(&mut self, key: PeerKey, cookie: u64, blocks: &[u8]) -> Result<()> {
        self.peers.open(key)?;
        let op = self.op_for_blocks(&read_blocks(blocks)?, Access::Read, move |engine, result| {
            if let Err(error) = result {
                engine.post(key, Frame::answer(cookie, &Err(error)));
            }
        });
        self.follow_queued_copies(key, op, 0, move |engine, op| engine.reply(key, op, cookie));
        if !self.ops[op].gated {
            self.reply(key, op, cookie);
        }
        Ok(())
    }

    /// Sends the bytes that a get has asked for, or else its error.
    fn reply(&mut self, key: PeerKey, op: OpId, cookie: u64) {
        let unread = self.peers.session(key).map_or(0, |session| session.outbox.answers());
        let envelope = Envelope::new(Channel::Reply, cookie, &[]);
        if self.ops[op].error.is_some() {
            self.release(op);
        } else if unread < MOST_COPIED_REPLIES || self.ops[op].layout.host_span().is_some() {
            self.start_send(key, op, &envelope);
        } else if let Err(error) = self.offer(key, op, &envelope) {
            self.release_with(op, Err(error));
        }
    }

    pub(super) fn on_atomic(&mut self, key: PeerKey, cookie: u64, atomic: &heads::Atomic) {
        let fetched =
            self.resources.regions.find(atomic.region, Access::ReadWrite).and_then(|exposed| {
                exposed.access().check_cpu_atomics()?;
                let runs = exposed.runs();
                let word = bounded(atomic.offset, atomic.width as usize, runs.len(), "region")
                    .map(|range| runs.list.spans(range).next());
                let fetched = match word {
                    Ok(Some(span))
                        if runs.class.is_host() && span.length == atomic.width as usize =>
                    // SAFETY: the region is kept, the word lies within it, and it has no references.
                    unsafe { atomic::apply(atomic, span.address) },
                    Ok(_) => Err(atomic::needs_host_memory()),
                    Err(error) => Err(error),
                };
                self.ops.drop_later(exposed);
                fetched
            });
        self.post(key, Frame::answer(cookie, &fetched));
    }
}
