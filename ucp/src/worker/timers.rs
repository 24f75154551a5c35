//! What a worker does by the clock: polling its descriptor, keepalives, time-outs and releasing memory.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use ucp_proto::drain::Reason;
use ucp_proto::keepalive::{Schedule, Verdict};
use ucp_proto::wire::{Frame, Kind};
use ucs::error::{Error, ErrorKind};

use super::messages::sequence;
use super::movement::exports;
use super::rma::grants;
use super::state::{Inbox, Peer, Peers, Services, Task, Timer};
use super::{Worker, closing, completion, events};
use crate::clock;
use crate::memory::releases;
use crate::transport::{Poller, Signal};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A signal is often the first of several, as in a handshake, so this many calls look for more.
const POLLS_AFTER_SIGNAL: u32 = 64;
/// Even reading the clock is left to one call in this many, where that delays nothing.
const CALLS_PER_LOOK: u32 = 32;

pub(super) struct Timers {
    /// The progress calls that may pass before the next look at the clock.
    calls_left: u32,
    /// The calls that are to poll the descriptor, whatever the clock says.
    polls_due: u32,
    /// Whether a service thread makes up for an application that seldom calls.
    has_service_thread: bool,
    last_tick: Duration,
    /// When the descriptor's timer goes off, if it is set.
    alarm: Option<Duration>,
    keepalive: Schedule,
    next_round: Duration,
    releases_seen: u64,
}

impl Timers {
    pub fn new(cx: &mut Services) -> Self {
        let (config, now) = (cx.config(), clock::now());
        let keepalive = Schedule::new(config.keepalive_interval, config.keepalive_timeout);
        let (has_service_thread, next_round) = (config.service_thread, now + keepalive.period);
        cx.deadlines.set(Timer::Keepalive, Some(next_round));
        cx.deadlines.set(Timer::Sweep, Some(now + SWEEP_EVERY));
        Self {
            calls_left: 0,
            polls_due: 0,
            has_service_thread,
            last_tick: Duration::ZERO,
            alarm: None,
            keepalive,
            next_round,
            releases_seen: 0,
        }
    }

    /// Counts a progress call, and says whether it is to [`look`].
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        let is_due;
        (self.calls_left, is_due) = self.calls_left.overflowing_sub(1);
        is_due
    }

    /// Has the next progress call poll the descriptor, as it must after a sleep.
    pub fn expect_signals(&mut self) {
        (self.calls_left, self.polls_due) = (0, self.polls_due.max(1));
    }

    /// Whether a tick has passed with no progress call, and a service thread would have made one.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.has_service_thread && clock::tick() != self.last_tick
    }

    /// Has the descriptor become readable at the earliest deadline, if not before.
    pub fn arm(&mut self, cx: &Services, poller: &Poller) {
        if let Some(due) =
            cx.deadlines.earliest().filter(|&due| self.alarm.is_none_or(|alarm| due < alarm))
        {
            self.alarm = Some(due);
            poller.set_timer(due.saturating_sub(clock::now()));
        }
    }
}

/// Polls the descriptor once in each tick of the kernel's clock, and runs the timers that are due.
#[inline(never)]
pub(super) fn look(worker: &mut Worker, has_had_events: bool) {
    let (timers, tick) = (&mut worker.timers, clock::tick());
    let is_new_tick = std::mem::replace(&mut timers.last_tick, tick) != tick;
    if is_new_tick || timers.polls_due > 0 {
        poll_descriptor(worker, is_new_tick);
    }
    let timers = &mut worker.timers;
    let may_skip = timers.polls_due == 0 && (has_had_events || timers.has_service_thread);
    timers.calls_left = if may_skip { CALLS_PER_LOOK - 1 } else { 0 };
}

fn poll_descriptor(worker: &mut Worker, mut is_time: bool) {
    let Worker { cx, timers, wireup, poller, .. } = worker;
    timers.polls_due = timers.polls_due.saturating_sub(1).max(wireup.is_busy().into());
    poller.poll(|signal| match signal {
        Signal::Interface(id) => cx.interfaces.signal(id),
        Signal::Listener => {
            cx.deadlines.set(Timer::Listeners, Some(Duration::ZERO));
            is_time = true;
        }
        Signal::Timer => (timers.alarm, is_time) = (None, true),
    });
    for position in 0.. {
        let Some(id) = worker.cx.interfaces.active(position) else { break };
        if std::mem::take(&mut worker.cx.interfaces[id].is_signalled) {
            worker.timers.polls_due = POLLS_AFTER_SIGNAL;
            events::poll(worker, id, true);
        }
    }
    if is_time {
        worker.cx.interfaces.forget_idle();
        let now = clock::now();
        worker.cx.deadlines.take_due(now).into_iter().for_each(|timer| run(worker, timer, now));
        release_gone(worker);
    }
}

fn run(worker: &mut Worker, timer: Timer, now: Duration) {
    let Worker { cx, peers, inbox, timers, listeners, wireup, cancellations, .. } = worker;
    cx.is_unsettled = true;
    // What has just completed must not be timed out.
    completion::run(cx, peers, inbox);
    let again = match timer {
        Timer::Keepalive => {
            keep_alive(cx, peers, inbox, &timers.keepalive);
            timers.next_round = timers.keepalive.next_round(timers.next_round, now);
            Some(timers.next_round)
        }
        Timer::Sweep => {
            cx.resources.memory.sweep();
            // A caller that could not be accepted for lack of descriptors gives no further signal, and
            // nothing announces that a peer has let go of a revoked lease.
            cx.deadlines.set(Timer::Listeners, Some(now));
            for conn in peers.connections() {
                grants::revoke_dead(cx, conn);
                conn.keyed_buffers.clear();
                conn.imports.sweep();
            }
            peers.draining.keys().for_each(|&key| cx.defer(Task::Drain(key)));
            Some(now + SWEEP_EVERY)
        }
        Timer::DeviceCopies => time_out_copies(cx, peers, inbox, now),
        Timer::Listeners => listeners.serve(|it| cx.interfaces.accept_socket(it)).then_some(now),
        Timer::Wireup => {
            wireup.on_timer(now, |(route, _)| cx.interfaces.describe_attempt(route));
            return cx.defer(Task::Wireup);
        }
        Timer::Drain(key) => return cx.defer(Task::Drain(key)),
        Timer::Cancellations => return cancellations.on_round(cx, peers, inbox),
        Timer::Retry => None,
    };
    cx.deadlines.set(timer, again);
}

/// Tells the peers of the regions and the exported allocations that have gone.
pub(crate) fn release_gone(Worker { cx, peers, timers, .. }: &mut Worker) {
    let released = releases().load(Acquire);
    if std::mem::replace(&mut timers.releases_seen, released) != released {
        for conn in peers.connections() {
            grants::revoke_dead(cx, conn);
            exports::release_gone(cx, conn);
        }
    }
}

fn keep_alive(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, schedule: &Schedule) {
    for key in peers.keys() {
        let Some(Peer { connection: Some(conn), must_keep_in_touch, .. }) = peers.get_mut(key)
        else {
            continue;
        };
        let may_be_silent = cx.conventions.awaits_silent_peers && !*must_keep_in_touch;
        let bytes_moved = cx.interfaces.bytes_moved(conn.routes.message);
        match conn.keepalive.on_round(schedule, bytes_moved) {
            Verdict::Alive if conn.pending.is_clear() => conn.post(cx, Frame::new(Kind::Ping, 0)),
            Verdict::Alive => {}
            Verdict::SilentFor(_) if may_be_silent => {}
            Verdict::SilentFor(time) => {
                let message = format!(
                    "{} has not answered for {time:.1?} (UCX_KEEPALIVE_TIMEOUT)",
                    conn.endpoint
                );
                closing::end(
                    cx,
                    peers,
                    inbox,
                    key,
                    (Reason::Silent, Error::new(ErrorKind::PeerLost, message)),
                );
            }
        }
    }
}

/// Gives up on the copies that a GPU has not finished in time, and on their endpoints, whose later
/// transfers would wait behind them. What the copies use stays until they do end.
fn time_out_copies(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    now: Duration,
) -> Option<Duration> {
    let mut late = Vec::new();
    let next = cx.operations.find_late_copies(now, |step| {
        late.extend(step.hold.as_ref().map(|hold| (step.peer, hold.id())))
    });
    for (key, id) in late {
        let cause = format!(
            "a GPU copy has not ended within {:?} (UCX_STAGING_TIMEOUT)",
            cx.config().staging_timeout
        );
        let message = format!("{cause}, so the buffer was set aside and not handed back");
        cx.requests.give_up(id, Error::new(ErrorKind::TimedOut, message));
        cx.events += 1;
        closing::end(
            cx,
            peers,
            inbox,
            key,
            (Reason::CutOff, Error::new(ErrorKind::TimedOut, cause)),
        );
        // The receives behind it must not wait for the copy either.
        sequence::leave(cx, peers, inbox, id);
    }
    next
}
