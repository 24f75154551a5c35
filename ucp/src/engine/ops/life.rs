//! An operation's course through the engine: its admission, and its end by release, cancel or drop.

use super::{Op, OpId, Stage, Track, Unowned};
use crate::engine::Engine;
use crate::engine::limits::out_of_memory;
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Checks that there is room for another of the application's operations.
    #[inline(always)]
    pub(in crate::engine) fn admit_op(&mut self) -> Result<()> {
        if self.ops.has_room() { Ok(()) } else { self.make_room_for_op() }
    }

    #[cold]
    fn make_room_for_op(&mut self) -> Result<()> {
        if self.ops.ops.len() >= self.ops.most {
            let message = format!("the worker holds {} requests (UCX_MAX_REQUESTS)", self.ops.most);
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let reserved =
            self.ops.reserve() && self.tagged.reserve_receive() && self.active.reserve_receive();
        reserved.then_some(()).ok_or_else(|| out_of_memory("another request"))
    }

    /// Gives up one part of an operation.
    #[inline(always)]
    pub fn release(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        op.parts -= 1;
        if op.parts > 0 {
            return;
        }
        self.events += 1;
        op.stage = Stage::Moving;
        let is_followed = op.track.is_some() || op.waker.is_some() || op.unowned.is_some();
        if op.member.is_some() {
            self.leave_sequence(id);
        }
        if is_followed {
            self.end_op(id);
        }
    }

    /// Gives up one part of an operation, which went as `result` says.
    #[inline(always)]
    pub fn release_with(&mut self, id: OpId, result: Result<()>) {
        if let Err(error) = result {
            self.ops.blame(id, error);
        }
        self.release(id);
    }

    /// Fails an operation for its caller now, though something still uses its memory. One that only
    /// borrows its memory has to wait all the same.
    pub(in crate::engine) fn give_up(&mut self, id: OpId, error: Error) {
        let op = &mut self.ops[id];
        if op.layout.owned {
            (op.given_up, op.error, op.notification) = (true, Some(error), None);
            self.events += 1;
            self.ops.wake(id);
        }
    }

    #[inline(never)]
    fn end_op(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        if let (Some(notification), None, Some(Track { peer, .. })) =
            (op.notification.take(), &op.error, op.track)
        {
            op.parts = 1;
            return self.defer(move |engine| engine.notify(peer, id, *notification));
        }
        let (track, error, owned) = (op.track.take(), op.error.clone(), op.layout.owned);
        let (unowned, then) =
            (op.unowned.is_some(), op.unowned.as_mut().and_then(|unowned| unowned.then.take()));
        if let Some(track) = track {
            if let Some(error) = error.clone().filter(|_| unowned) {
                self.keep_for_flush(track.peer, error);
            }
            // The caller of a blocking write sees its failure before it starts another.
            if let Some(error) = error.as_ref().filter(|error| error.kind() != ErrorKind::Cancelled)
                && track.is_write
                && owned
            {
                self.reset_stream(track.peer, error);
            }
            self.leave_order(track);
        }
        self.ops.wake(id);
        if let Some(then) = then {
            self.defer(move |engine| then(engine, error.map_or(Ok(()), Err)));
        }
        self.ops.reap(id);
    }

    /// Takes over an operation that its caller has dropped, with the buffer behind its layout. What
    /// only waits for something to arrive is cancelled; the rest goes on.
    pub fn abandon(&mut self, id: OpId, keep: Box<dyn Send>) {
        let op = &mut self.ops[id];
        op.unowned = Some(Box::new(Unowned { keep, then: None }));
        let (stage, claimed) = (op.stage, op.arrival.take_if(|_| op.claims));
        if let Some(waker) = op.waker.take() {
            self.ops.awaited -= 1;
            self.ops.drop_later(waker);
        }
        if let Op { parts: 0, flushed_by: Some(peer), error: Some(error), .. } = &self.ops[id] {
            self.keep_for_flush(*peer, error.clone());
        }
        if let Some(arrival) = claimed {
            self.discard(&arrival, None);
        }
        match stage {
            Stage::Posted(..) | Stage::Reading(..) | Stage::Accepting(..) => self.cancel(id),
            _ => self.ops.reap(id),
        }
    }

    /// Ends an operation early, if it has moved no bytes yet.
    pub fn cancel(&mut self, id: OpId) {
        let withdrawn = match self.ops[id].stage {
            Stage::Moving => false,
            Stage::Posted(queue, ticket) => self.matcher(queue).withdraw(ticket).is_some(),
            Stage::Held(peer, ticket) => self.withdraw_held(peer, ticket),
            Stage::Queued(peer, ticket) => self.withdraw_queued(peer, ticket),
            Stage::Offered(peer, offer, tag) => return self.retract(peer, offer, tag),
            Stage::Reading(peer, ticket) => return self.stop_reading(peer, ticket, id),
            Stage::Accepting(listener, ticket) => self.listeners.withdraw(listener, ticket),
        };
        if withdrawn {
            self.release_with(id, Err(cancelled()));
            self.finish_call();
        }
    }
}

pub(in crate::engine) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the request was cancelled")
}
