//! The single-threaded core: it polls the transports, gives each frame to a state machine of
//! [`ucp_proto`], and carries out what that decides.
//!
//! Its folders use each other in one direction only: `rma`, `messages`, `rendezvous`, `movement`,
//! `state`. The files here stand above them all.
//!
//! A handler never writes to a transport, since that may be reporting events. It queues frames, copies
//! and tasks, and the worker [settles](Worker::settle) those before the same call returns.

mod cancellations;
pub(crate) mod closing;
mod completion;
pub(crate) mod draining;
mod events;
mod frames;
mod listeners;
pub(crate) mod messages;
pub(crate) mod movement;
pub(crate) mod order;
mod rendezvous;
pub(crate) mod rma;
pub(crate) mod state;
pub(crate) mod statistics;
pub(crate) mod timers;
pub(crate) mod wireup;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use ucp_proto::drain::Reason;
use ucp_proto::endpoint::PeerKey;
use ucs::error::Result;
use uct::Span;

use self::cancellations::Cancellations;
use self::listeners::Listeners;
use self::state::{Inbox, Peers, Services, Task, Timer, Written};
use self::timers::Timers;
use self::wireup::Wireup;
use crate::resources::Resources;
use crate::transport::{Poller, SLICE};
use crate::{clock, random};

/// How long a sleeper leaves an access, and a frame, that found no room in its transport.
const RETRY_ACCESS_AFTER: Duration = Duration::from_millis(10);
const RETRY_FRAME_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Worker {
    pub cx: Services,
    pub peers: Peers,
    pub inbox: Inbox,
    pub wireup: Wireup,
    pub listeners: Listeners,
    pub cancellations: Cancellations,
    pub poller: Arc<Poller>,
    timers: Timers,
    /// Where the latest bulk payload goes.
    spans: Vec<Span>,
    /// The connections whose frames wait for the next progress call.
    backlog: FxHashSet<PeerKey>,
    /// Whether any of those stopped with room left, to let other work in.
    has_unwritten_slices: bool,
    /// Whether the latest progress call left a long copy alone.
    has_skipped_slice: bool,
    /// What [`Worker::needs_progress`] was when the worker last settled.
    needed_progress: bool,
}

impl Worker {
    pub fn new(resources: &Arc<Resources>) -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let mut cx = Services::new(resources, &poller)?;
        Ok(Self {
            peers: Peers::default(),
            inbox: Inbox::new(random::id()?),
            wireup: wireup::new(&cx)?,
            listeners: Listeners::default(),
            cancellations: Cancellations::default(),
            poller,
            timers: Timers::new(&mut cx),
            cx,
            spans: Vec::new(),
            backlog: FxHashSet::default(),
            has_unwritten_slices: false,
            has_skipped_slice: false,
            needed_progress: false,
        })
    }

    /// Does the work that is ready, and says whether there was any.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        let before = self.cx.events;
        let mut position = 0;
        while let Some(id) = self.cx.interfaces.active(position) {
            events::poll(self, id, false);
            position += 1;
        }
        if self.timers.count_call() {
            timers::look(self, self.cx.events != before);
        }
        if self.is_unsettled() {
            self.resume(self.cx.events != before);
        }
        self.cx.events != before
    }

    #[inline(always)]
    pub fn is_unsettled(&self) -> bool {
        self.cx.is_unsettled || self.cx.requests.has_finishing()
    }

    /// Settles, together with what earlier calls have left, and copies one slice of a long copy.
    #[inline(never)]
    fn resume(&mut self, has_had_events: bool) {
        let cx = &mut self.cx;
        self.has_unwritten_slices = false;
        cx.unwritten.extend(self.backlog.drain());
        cx.operations.retry(&mut cx.interfaces, &cx.resources.memory.copy_pool);
        self.settle();
        // The application may have a reply to make, which should not wait for a slice.
        self.has_skipped_slice = has_had_events && !self.has_skipped_slice;
        let cx = &mut self.cx;
        if !self.has_skipped_slice
            && cx.operations.copy_slice(&mut cx.interfaces, &cx.resources.memory.copy_pool)
        {
            cx.events += 1;
            self.settle();
        }
    }

    /// Does what handlers and calls have left, apart from long copies and what finds no room. Frames go
    /// before copies, so that peers are at work meanwhile.
    #[inline(never)]
    pub fn settle(&mut self) {
        let (mut budget, mut flushes) = (SLICE, 0);
        loop {
            completion::run(&mut self.cx, &mut self.peers, &mut self.inbox);
            let cx = &mut self.cx;
            if let Some(task) = cx.tasks.pop_front() {
                self.run(task);
            } else if let Some(key) = cx.unwritten.pop_front() {
                self.write(key);
            } else if cx.needs_flush && flushes < 3 {
                flushes += 1;
                self.flush_transports();
            } else if cx.operations.post_jobs(&mut cx.interfaces) {
                continue;
            } else if let Some(key) = cx.unregistered.pop_front() {
                self.peers
                    .connection(key)
                    .into_iter()
                    .for_each(|conn| rendezvous::staging::fill(cx, conn));
            } else if cx.operations.copy_short(
                &mut cx.interfaces,
                &cx.resources.memory.copy_pool,
                &mut budget,
            ) {
                cx.events += 1;
                flushes = 0;
            } else {
                break;
            }
        }
        let operations = &self.cx.operations;
        self.cx.is_unsettled = !self.backlog.is_empty()
            || operations.has_copies()
            || operations.has_refused()
            || self.cx.needs_flush;
        self.note_needs();
    }

    fn run(&mut self, task: Task) {
        let Self { cx, peers, inbox, wireup, .. } = self;
        match task {
            Task::Advance(key) => {
                peers.get_mut(key).into_iter().for_each(|peer| order::advance(cx, peer))
            }
            Task::FeedStream(key) => messages::streams::feed(cx, peers, inbox, key),
            Task::Fail(key, error) => closing::end(cx, peers, inbox, key, (Reason::CutOff, error)),
            Task::Drain(key) => {
                draining::step(cx, peers, key);
                if peers.draining.get(&key).is_some_and(|it| !it.pending.is_empty()) {
                    self.backlog.insert(key);
                }
            }
            Task::Disconnect(route, error) => draining::disconnect(cx, route, &error),
            Task::StopDialling(worker) => {
                wireup.stop_dialling(worker);
                wireup::run(cx, peers, inbox, wireup);
            }
            Task::Wireup => wireup::run(cx, peers, inbox, wireup),
        }
    }

    /// Writes a connection's pending queue, as far as it goes.
    #[inline]
    fn write(&mut self, key: PeerKey) {
        let Some(peer) = self.peers.get_mut(key) else { return self.cx.defer(Task::Drain(key)) };
        let Some(conn) = &mut peer.connection else { return };
        let written = conn.pending.write(&mut self.cx, conn.routes.message).and_then(|written| {
            conn.receive_credit.check_unread(conn.pending.answers, conn.pending.receipts)?;
            Ok(written)
        });
        conn.is_listed = false;
        match written {
            Ok(Written::All) => {}
            Ok(written) => {
                self.has_unwritten_slices |= written == Written::OneSlice;
                self.backlog.insert(key);
            }
            Err(error) => self.cx.defer(Task::Fail(key, error)),
        }
        peer.review_short_send();
    }

    /// Sends on the frames that transports hold back, since no further call need come.
    fn flush_transports(&mut self) {
        self.cx.needs_flush = false;
        self.cx.is_flushing = true;
        for position in 0.. {
            let Some(id) = self.cx.interfaces.active(position) else { break };
            if self.cx.interfaces.needs_progress_to_flush(id) {
                events::poll(self, id, false);
            }
        }
        self.cx.is_flushing = false;
    }

    /// Whether work is under way that goes on only in progress calls.
    #[inline]
    pub fn needs_progress(&self) -> bool {
        self.cx.is_unsettled
            || self.peers.unfinished + self.cx.open_receives > 0
            || self.cx.operations.is_busy()
            || self.wireup.is_busy()
    }

    /// Tells the front end if [`Worker::needs_progress`] has come to hold.
    #[inline]
    pub fn note_needs(&mut self) {
        let needs_progress = self.needs_progress();
        self.cx.requests.needs_attention |= needs_progress && !self.needed_progress;
        self.needed_progress = needs_progress;
    }

    /// Prepares for sleep on the poller; false if there is work to do first.
    pub fn arm(&mut self) -> bool {
        let cx = &mut self.cx;
        if self.has_unwritten_slices
            || cx.operations.has_copies()
            || cx.needs_flush
            || !cx.tasks.is_empty()
        {
            return false;
        }
        let retry =
            if cx.operations.has_refused() { RETRY_ACCESS_AFTER } else { RETRY_FRAME_AFTER };
        if cx.is_unsettled && !cx.deadlines.is_set(Timer::Retry) {
            cx.deadlines.set(Timer::Retry, Some(clock::now() + retry));
        }
        self.timers.arm(cx, &self.poller);
        cx.interfaces.arm()
    }

    /// Has the next progress call poll the descriptor, as it must after a sleep.
    pub fn expect_signals(&mut self) {
        self.timers.expect_signals();
    }

    /// Makes progress once in a tick, for calls that need none themselves. In a run of those the
    /// service thread never finds the worker free to answer keepalives.
    #[inline(never)]
    pub fn stay_in_touch(&mut self) {
        if self.timers.is_overdue() {
            self.timers.expect_signals();
            self.progress();
        }
    }
}
