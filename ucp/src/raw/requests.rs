//! The calls on a request that has started.

use std::task::Waker;

use rustc_hash::FxHashSet;
use ucp_proto::endpoint::PeerKey;
use ucp_proto::message::Unexpected;
use ucs::error::Error;

use super::{Core, Layout, Report, RequestId};
use crate::request::{Collected, Mode, Stage, cancelled};
use crate::worker::messages::{receive, streams};
use crate::worker::state::Task;
use crate::worker::{Worker, order};

impl Core {
    /// A request that could not start.
    pub fn failed(&mut self, error: Error) -> RequestId {
        self.worker.cx.requests.failed(error)
    }

    /// Has the next flush to `peer` report the request's failure, if that is abandoned.
    #[inline(always)]
    pub fn set_flushed_by(&mut self, id: RequestId, peer: PeerKey) {
        self.worker.cx.requests[id].flushed_by = Some(peer);
    }

    #[inline(always)]
    pub fn has_ended(&self, id: RequestId) -> bool {
        self.worker.cx.requests.has_ended(id)
    }

    /// Collects a request that is no claim, if it has succeeded.
    #[inline(always)]
    pub fn collect_success(&mut self, id: RequestId) -> Option<Report> {
        self.worker.cx.requests.collect_success(id, false).map(|(report, _)| report)
    }

    /// Collects a claim or an accept with its message, if it has succeeded.
    #[inline(always)]
    pub fn collect_claim(&mut self, id: RequestId) -> Option<(Report, Option<Box<Unexpected>>)> {
        self.worker.cx.requests.collect_success(id, true)
    }

    /// Collects a request that has ended.
    pub fn collect(&mut self, id: RequestId) -> Collected {
        self.worker.cx.requests.collect(id)
    }

    /// Ends a request early, if it has moved no bytes yet.
    pub fn cancel(&mut self, id: RequestId) {
        self.worker.cx.events += 1;
        self.settled(|worker| cancel(worker, id));
    }

    /// The same, and if it goes on, it ends within about `UCX_CANCEL_TIMEOUT` whatever its peer does.
    /// It must own its memory, or have none.
    pub fn cancel_in_time(&mut self, id: RequestId) {
        self.cancel(id);
        self.settled(|Worker { cx, peers, cancellations, .. }| cancellations.add(cx, peers, id));
        // A thread that sleeps has to learn of the new deadline.
        self.set_deferred_work(true);
    }

    /// Cancels some of a peer's requests, so that no later one takes the place of an earlier one.
    ///
    /// What waits for its turn never starts, and what is queued for the transport still goes. What only
    /// awaits the peer's word, such as a synchronous send, ends now, and may still take effect there.
    pub fn cancel_together(&mut self, key: PeerKey, ids: &FxHashSet<RequestId>) {
        self.worker.cx.events += 1;
        self.settled(|worker| {
            for &id in ids {
                let Worker { cx, peers, .. } = worker;
                match (cx.requests.running(id).map(|request| request.stage), peers.get_mut(key)) {
                    (Some(Stage::Waiting(_, ticket)), Some(peer)) => peer
                        .order
                        .withdraw(ticket)
                        .into_iter()
                        .for_each(|work| order::fail(cx, work, cancelled())),
                    (Some(Stage::Announced(..)), _) => cancel(worker, id),
                    _ => {}
                }
            }
            let Worker { cx, peers, .. } = worker;
            let stand_in = || cx.requests.internal(Layout::EMPTY, (), None);
            let asked = peers.connection(key).map(|conn| conn.questions.withdraw(ids, stand_in));
            for hold in asked.into_iter().flatten() {
                cx.requests.release_with(hold, Err(cancelled()));
            }
            cx.defer(Task::Advance(key));
        });
    }

    /// Cancels every receive that has no message yet.
    pub fn cancel_receives(&mut self) {
        let posted =
            self.worker.cx.requests.running_ids(|it| matches!(it.stage, Stage::Posted(..)));
        posted.into_iter().for_each(|id| self.cancel(id));
    }

    /// Takes over a request that its caller has dropped, with the buffer behind its layout. What only
    /// waits for something to arrive is cancelled; the rest goes on.
    pub fn abandon(&mut self, id: RequestId, keep: Box<dyn Send>) {
        self.settled(|worker| {
            let Worker { cx, peers, inbox, .. } = worker;
            let (has_ended, request) = (cx.requests.has_ended(id), &mut cx.requests[id]);
            if let (true, Some(key), Some(error)) = (has_ended, request.flushed_by, &request.error)
            {
                peers.get_mut(key).into_iter().for_each(|peer| peer.order.keep_for_flush(error));
            }
            let only_waits = !has_ended
                && matches!(
                    request.stage,
                    Stage::Posted(..)
                        | Stage::Reading(..)
                        | Stage::Accepting(..)
                        | Stage::Watching(..)
                );
            let is_claim = request.mode == Mode::Claim;
            if let Some(message) = request.message.take_if(|_| is_claim) {
                receive::drop_claimed(cx, peers, inbox, message);
            }
            cx.requests.abandon(id, keep);
            if only_waits {
                cancel(worker, id);
            }
        });
    }

    /// Has `waker` handed out with the deferred work when the request ends.
    pub fn wake_on_end(&mut self, id: RequestId, waker: &Waker) {
        self.worker.cx.requests.wake_on_end(id, waker);
    }

    pub fn has_waker(&self, id: RequestId) -> bool {
        self.worker.cx.requests.has_waker(id)
    }

    pub fn take_waker(&mut self, id: RequestId) -> Option<Waker> {
        self.worker.cx.requests.take_waker(id)
    }

    /// Whether any request has a waker.
    pub fn is_awaited(&self) -> bool {
        self.worker.cx.requests.is_awaited()
    }

    /// Whether the front end has more to do than to return. Only the front end lowers this flag.
    #[inline(always)]
    pub fn has_deferred_work(&self) -> bool {
        self.worker.cx.requests.needs_attention
    }

    #[inline(always)]
    pub fn set_deferred_work(&mut self, has_any: bool) {
        self.worker.cx.requests.needs_attention = has_any;
    }

    /// The wakers to wake, and the buffers to drop.
    pub fn take_deferred_work(&mut self) -> (Vec<Waker>, Vec<Box<dyn Send>>) {
        self.worker.cx.requests.take_completions()
    }
}

fn cancel(Worker { cx, peers, inbox, listeners, .. }: &mut Worker, id: RequestId) {
    let Some(request) = cx.requests.running(id) else { return };
    let hold = match request.stage {
        Stage::UnderWay => None,
        Stage::Posted(queue, ticket) => inbox.matcher(queue).withdraw(ticket),
        Stage::Accepting(listener, ticket) => listeners.withdraw(listener, ticket),
        Stage::Watching(key, ticket) => {
            peers.get_mut(key).and_then(|it| it.watchers.remove(ticket))
        }
        Stage::Reading(key, ticket) => return streams::cancel(cx, peers, inbox, key, ticket),
        Stage::Waiting(key, ticket) => {
            let Some(peer) = peers.get_mut(key) else { return };
            peer.order
                .withdraw(ticket)
                .into_iter()
                .for_each(|work| order::fail(cx, work, cancelled()));
            return order::advance(cx, peer);
        }
        Stage::Pending(key, ticket) => peers.connection(key).and_then(|conn| {
            let (step, charge) = conn.pending.withdraw(ticket)?;
            conn.send_credit.refund(charge);
            step.hold
        }),
        Stage::Announced(key, send, tag) => {
            request.stage = Stage::UnderWay;
            let Some(conn) = peers.connection(key) else { return };
            return conn
                .sender
                .cancel(send, tag)
                .into_iter()
                .for_each(|frame| conn.post(cx, frame));
        }
    };
    hold.into_iter().for_each(|hold| cx.requests.release_with(hold, Err(cancelled())));
}
