//! The target's side of the puts, gets and atomics that come as messages. It checks each against
//! the region itself, whatever the initiator's key said, before any byte moves.

use super::{Engine, Envelope, OpId, PeerKey};
use crate::memory::{Layout, RunList, bounded};
use crate::wire::{Channel, Frame, heads};
use crate::{Access, Error, Result, atomic};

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

    /// The receive for a put of `length` bytes. An eager put has a cookie to answer.
    #[inline(never)]
    pub(super) fn open_put(
        &mut self,
        key: PeerKey,
        blocks: &[u8],
        length: usize,
        cookie: Option<u64>,
    ) -> Result<OpId> {
        let blocks = RunList::from_bytes(blocks)?;
        if blocks.len() != length {
            return Err(Error::violation("a put whose blocks and payload differ in length"));
        }
        Ok(self.op_for_blocks(&blocks, Access::Write, move |engine, result| {
            if let Some(cookie) = cookie {
                engine.post(key, Frame::answer(cookie, &result.map(|()| 0)));
            }
        }))
    }

    pub(super) fn on_get(&mut self, key: PeerKey, cookie: u64, blocks: &[u8]) -> Result<()> {
        let op = self.op_for_blocks(
            &RunList::from_bytes(blocks)?,
            Access::Read,
            move |engine, result| {
                if let Err(error) = result {
                    engine.post(key, Frame::answer(cookie, &Err(error)));
                }
            },
        );
        match self.ops[op].error {
            None => self.start_send(key, op, &Envelope::new(Channel::Reply, cookie, &[])),
            Some(_) => self.release(op),
        }
        Ok(())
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
