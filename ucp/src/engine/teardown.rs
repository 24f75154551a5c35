//! The end of a peer.
//!
//! Its requests fail at once, apart from those whose memory it can reach by itself. Its connection
//! lives on as a remnant, over which each side says goodbye once it has stopped copying. Memory
//! that was lent is handed back on that goodbye, or on the peer's death. If neither comes in time
//! the requests fail all the same, and their buffers are set aside until one does.

use std::sync::Arc;
use std::time::Duration;

use slotmap::SlotMap;

use super::loans::NOTICE;
use super::outbox::{Outbox, Written};
use super::peer::{Fate, Peer, Session, State};
use super::ports::{Holder, Route};
use super::streams::reset;
use super::timers::now;
use super::tokens::Site;
use super::{Engine, OpId, Outgoing, PeerKey, PeerRef};
use crate::matching::{Filter, Tags};
use crate::memory::{Layout, Lease, Slot};
use crate::wire::{Frame, Header, Kind, Reader};
use crate::{Error, ErrorKind, Result};

/// How long a peer that is cut off gets to let go of lent memory.
const GRACE: Duration = Duration::from_secs(1);

slotmap::new_key_type! {
    pub(super) struct RemnantKey;
}

/// Why a peer ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// This side closes, and waits for the peer's goodbye, which proves that it read everything.
    Closing,
    /// This side gives up on it.
    CutOff,
    /// It has not answered for so long that there is no point in waiting.
    Silent,
    /// It said goodbye, having received this many eager messages.
    Farewell(u64),
    /// Its connection ended.
    Gone,
    /// This side lacked the means to keep its connection, so it may be alive and cannot be heard.
    Severed,
}

struct Remnant {
    route: Route,
    error: Error,
    outbox: Outbox,
    bye: Option<Frame>,
    /// Has no other owner once this side's copies have ended.
    activity: Arc<()>,
    /// The operations that it holds a part of, and those that it has set aside.
    lent: Vec<OpId>,
    set_aside: Vec<OpId>,
    leases: Vec<Arc<Lease>>,
    /// Filled buffers that the peer may still read.
    staging: Vec<Slot>,
    deadline: Duration,
    awaits_bye: bool,
    /// Whether the peer has let go.
    answered: bool,
    /// When the connection ended, and how long after that the peer counts as having let go.
    closed_at: Option<Duration>,
    afterlife: Duration,
}

#[derive(Default)]
pub(super) struct Remnants(SlotMap<RemnantKey, Remnant>);

impl Remnants {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any has yet to reach its deadline.
    pub fn any_pressing(&self) -> bool {
        self.0.values().any(|remnant| now() < remnant.deadline)
    }

    pub fn on_message(&mut self, key: RemnantKey, message: &[u8]) {
        self.0[key].answered |= Reader(message)
            .value::<Header>()
            .is_ok_and(|header| matches!(header.kind(), Ok(Kind::Bye)) && header.extra == 0);
    }

    pub fn on_closed(&mut self, key: RemnantKey) {
        self.0[key].closed_at.get_or_insert_with(now);
    }
}

fn closed_here() -> Error {
    Error::new(ErrorKind::Closed, "the endpoint was closed")
}

impl Engine {
    /// Starts an operation that flushes the endpoint and then closes it.
    pub fn close(&mut self, handle: &PeerRef) -> Result<Option<OpId>> {
        if handle.fate().is_some_and(|fate| fate.clean) {
            return Ok(None);
        }
        self.peers.live(handle)?;
        let op = self.ops.insert(Layout::EMPTY);
        self.close_after_flush(handle.key, move |engine, result| engine.release_with(op, result));
        self.finish_call();
        Ok(Some(op))
    }

    fn close_after_flush(
        &mut self,
        key: PeerKey,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let flush = self.ops.internal(Layout::EMPTY, (), move |engine, result| {
            engine.end_peer(key, closed_here(), Ending::Closing);
            then(engine, result);
        });
        self.queue_flush(key, flush);
    }

    /// Closes an endpoint now, failing whatever is in flight.
    pub fn abort(&mut self, handle: &PeerRef) {
        self.end_peer(handle.key, closed_here(), Ending::CutOff);
        self.follow_up();
    }

    /// Gives up on a peer that broke the protocol or cannot be reached.
    pub(super) fn lose_peer(&mut self, key: PeerKey, error: Error) {
        self.end_peer(key, error, Ending::CutOff);
    }

    pub(super) fn on_peer_silent(&mut self, key: PeerKey, error: Error) {
        self.end_peer(key, error, Ending::Silent);
    }

    pub(super) fn on_peer_gone(&mut self, key: PeerKey, cause: &Error) {
        let Some(id) = self.peers.get(key).map(|peer| peer.handle.id) else { return };
        self.end_peer(
            key,
            Error::new(ErrorKind::PeerLost, format!("worker {id} is lost: {cause}")),
            if cause.kind() == ErrorKind::Exhausted { Ending::Severed } else { Ending::Gone },
        );
    }

    pub(super) fn on_bye(&mut self, key: PeerKey, bye: &Header, outcome: Result<()>) {
        let Some(id) = self.peers.get(key).map(|peer| peer.handle.id) else { return };
        let error = match outcome {
            Ok(()) => Error::new(ErrorKind::Closed, format!("worker {id} closed the endpoint")),
            Err(cause) => {
                Error::new(ErrorKind::PeerLost, format!("worker {id} gave up on this one: {cause}"))
            }
        };
        self.end_peer(
            key,
            error,
            if bye.extra == 0 { Ending::Farewell(bye.word) } else { Ending::CutOff },
        );
    }

    fn end_peer(&mut self, key: PeerKey, error: Error, ending: Ending) {
        let Some(Peer { handle, order, state }) = self.peers.remove(key) else { return };
        log!(Debug, "the endpoint to worker {} ends: {error}", handle.id);
        self.events += 1;
        let (clean, counters) = match &state {
            State::Open(session) => {
                let arrived =
                    ending == Ending::Closing || ending == Ending::Farewell(session.flow.sent);
                (
                    arrived && error.kind() == ErrorKind::Closed && order.is_settled(),
                    session.tally.counters(),
                )
            }
            State::Dialling(_) => (false, Default::default()),
        };
        handle.seal(Fate { error: error.clone(), clean, counters });

        self.convoy.bound_for(key).for_each(|op| self.ops.blame(op, error.clone()));
        let is_writing = order.is_writing();
        let (held, flushes) = order.dismantle();
        let mut failed: Vec<OpId> = held.collect();
        let mut flushes: Vec<OpId> = flushes.collect();
        failed.extend(self.tagged.withdraw_naming(key.into()));
        failed.extend(self.active.withdraw_naming(key.into()));
        // What a worker sends itself is charged to the connection's other end, and is not tracked.
        if let (State::Open(session), false) = (&state, handle.id == self.id()) {
            self.leftovers.insert(&handle, session.flow.unreceived());
        }
        self.feed_readers(key);
        match state {
            State::Dialling(dial) => {
                dial.greeting.into_iter().for_each(|greeting| self.hang_up(greeting))
            }
            State::Open(mut session) => {
                // With nothing unfinished, the goodbye answers what the last echoes asked.
                let awaited = session.awaited.drain().map(|(_, op)| op);
                if clean {
                    flushes.extend(awaited)
                } else {
                    failed.extend(awaited)
                }
                if is_writing {
                    session.outbox.push(Outgoing::control(reset(&error)));
                }
                failed.extend(self.dismantle(*session, &error, ending));
            }
        }
        if clean {
            flushes.drain(..).for_each(|flush| self.release(flush));
        }
        failed.into_iter().chain(flushes).for_each(|op| self.release_with(op, Err(error.clone())));
    }

    /// Leaves a remnant, and gives the operations whose parts can go at once.
    fn dismantle(&mut self, mut session: Session, error: &Error, ending: Ending) -> Vec<OpId> {
        let (supplies, staging) = session.pipeline.dismantle();
        let mut failed: Vec<OpId> = supplies
            .map(|supply| supply.op)
            .chain(session.assembly.and_then(|assembly| assembly.op()))
            .chain(session.pickups.iter().map(|pickup| pickup.op))
            .collect();
        for op in session.parked.into_ops() {
            (self.ops[op].arrival, self.ops[op].gated) = (None, false);
            failed.push(op);
        }
        let offers = session.offers.values().map(|offer| (offer.op, offer.lent));
        let mut lent = Vec::new();
        for (op, is_lent) in
            offers.chain(session.intakes.values().map(|intake| (intake.op, intake.lent)))
        {
            self.ops.blame(op, error.clone());
            if is_lent { lent.push(op) } else { failed.push(op) }
        }
        for then in session.outbox.strip() {
            self.proceed(then, Err(error.clone()));
        }
        if let Some(route) = session.access.own_route(session.route) {
            let error = error.clone();
            self.defer(move |engine| engine.disconnect(route, &error));
        }

        // A peer may still trust borrowed memory, and the copies that a dead one has queued on a GPU
        // end with its driver context, which can outlast its sockets. Those can write host memory too.
        let leases = session.grants.revoke_all();
        let needs_notice =
            |&op: &OpId| !(self.ops[op].layout.owned && self.ops[op].layout.is_host());
        let gpu_writes = session.intakes.values().any(|it| it.lent && !it.source.class.is_host());
        let lingers = gpu_writes
            || lent.iter().any(needs_notice)
            || leases.iter().any(|lease| !lease.is_over());
        let notice = if lingers { NOTICE } else { Duration::ZERO };
        let patience = match ending {
            Ending::Closing => self.config().close_timeout,
            Ending::Silent => Duration::ZERO,
            _ => GRACE,
        };
        let complaint = Some(error).filter(|error| error.kind() != ErrorKind::Closed);
        if Arc::strong_count(&session.activity) > 1 {
            // A copy can take any time to end, and the peer's requests must not wait for that.
            session
                .outbox
                .push(Outgoing::control(Frame::new(Kind::Bye, 0).extra(1).outcome(complaint)));
        }
        let remnant = Remnant {
            route: session.route,
            error: error.clone(),
            outbox: session.outbox,
            bye: Some(Frame::new(Kind::Bye, session.flow.received).outcome(complaint)),
            activity: session.activity,
            lent,
            set_aside: Vec::new(),
            leases,
            staging,
            deadline: now() + patience.max(notice),
            awaits_bye: ending == Ending::Closing,
            answered: matches!(ending, Ending::Farewell(_)),
            closed_at: matches!(ending, Ending::Gone | Ending::Severed).then(now),
            afterlife: if ending == Ending::Severed { Duration::MAX } else { notice },
        };
        let key = self.remnants.0.insert(remnant);
        self.ports.assign(session.route, Holder::Remnant(key));
        // Makes sure that the remnant is looked at before anybody sleeps.
        self.defer(|_| {});
        failed
    }

    fn disconnect(&mut self, route: Route, error: &Error) {
        self.ports.disconnect(route);
        self.fail_pending(Site::Connection(route), error);
    }

    pub(super) fn tend_remnants(&mut self) {
        for key in self.remnants.0.keys().collect::<Vec<_>>() {
            self.tend_remnant(key);
        }
    }

    fn tend_remnant(&mut self, key: RemnantKey) {
        let remnant = &mut self.remnants.0[key];
        let (route, quiet, expired) =
            (remnant.route, Arc::strong_count(&remnant.activity) == 1, remnant.deadline <= now());
        if let Some(bye) = remnant.bye.take_if(|_| quiet) {
            remnant.outbox.push(Outgoing::control(bye));
        }
        while let Ok(Written::Message { held_back, .. }) =
            remnant.outbox.write(route, &mut self.ports, &mut self.tokens)
        {
            self.held_back |= held_back;
        }

        remnant.answered |= remnant.closed_at.is_some_and(|at| now() - at >= remnant.afterlife);
        let ended = if remnant.answered || expired {
            std::mem::take(&mut remnant.lent)
        } else {
            Vec::new()
        };
        if remnant.answered {
            remnant.set_aside.drain(..).for_each(|op| self.ops.take_back(op));
            self.ops.drop_later(std::mem::take(&mut remnant.leases));
        } else {
            for &op in ended.iter().filter(|&&op| self.ops[op].layout.owned).collect::<Vec<_>>() {
                let message = format!(
                    "{}; the peer may still reach the buffer, so it was set aside and not handed back",
                    remnant.error
                );
                self.ops[op].error = Some(Error::new(remnant.error.kind(), message));
                self.ops.set_aside(op);
                remnant.set_aside.push(op);
            }
        }

        // Only the open connection can tell when the peer lets go. But operations that are pending
        // on it end only with it, and then what is set aside stays so for good.
        let holds = !(remnant.lent.is_empty()
            && remnant.set_aside.is_empty()
            && remnant.staging.is_empty()
            && remnant.leases.iter().all(|lease| lease.is_over()));
        let said_all =
            remnant.outbox.is_empty() && (remnant.answered || !(remnant.awaits_bye || holds));
        let out_of_time = expired && (!holds || self.tokens.any_at(Site::Connection(route)));
        let unheard = remnant.afterlife == Duration::MAX && (expired || !holds);
        if unheard {
            remnant.staging.drain(..).for_each(std::mem::forget);
        }
        let closed = remnant.closed_at.is_some() && (remnant.answered || unheard);
        if (closed || (quiet && (said_all || out_of_time)))
            && let Some(mut remnant) = self.remnants.0.remove(key)
        {
            self.events += 1;
            self.disconnect(route, &remnant.error);
            self.ops.drop_later(
                std::mem::take(&mut remnant.leases)
                    .into_iter()
                    .filter_map(Lease::unless_in_use)
                    .collect::<Vec<_>>(),
            );
        }
        ended.into_iter().for_each(|op| self.release(op));
    }

    /// Starts closing every endpoint, now that nothing can be received any more.
    pub fn begin_shutdown(&mut self) {
        self.closing = true;
        self.listeners = Default::default();
        let any = Filter { tags: Tags::ANY, origin: None };
        while let Some(arrival) =
            self.tagged.take_message(any).or_else(|| self.active.take_message(any))
        {
            self.discard(&arrival, Some(&Self::closing_error()));
        }
        self.discard_streams(&Self::closing_error());
        for key in self.peers.keys() {
            match self.peers.get(key) {
                Some(Peer { state: State::Dialling(_), order, .. }) if order.is_settled() => {
                    self.lose_peer(key, closed_here())
                }
                _ => self.close_after_flush(key, |_, _| {}),
            }
        }
        self.follow_up();
    }

    pub(super) fn closing_error() -> Error {
        Error::new(ErrorKind::Closed, "the peer's worker closed without receiving the message")
    }

    pub fn is_shut_down(&self) -> bool {
        self.peers.is_empty() && !self.remnants.any_pressing()
    }

    /// Gives up on whatever has not closed in time. After this the engine is only dropped.
    pub fn finish_shutdown(&mut self) {
        for key in self.peers.keys() {
            log!(
                Warn,
                "a worker closed before all that it had sent was known to have arrived (UCX_CLOSE_TIMEOUT)"
            );
            self.end_peer(key, closed_here(), Ending::Silent);
        }
        self.remnants.0.values_mut().for_each(|remnant| remnant.deadline = Duration::ZERO);
        self.follow_up();
        for remnant in self.remnants.0.values_mut() {
            remnant.leases = remnant.leases.drain(..).filter_map(Lease::unless_in_use).collect();
        }
    }
}
