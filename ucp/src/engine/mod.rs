//! A worker's state, and what advances it. The [`crate::driver`] calls it under one lock.
//!
//! A message goes out through `send`, a protocol and the `outbox`, and comes in through `dispatch`
//! and `receive`. A rendezvous is an `offer` on one side and an `intake` or a `pickup` on the other.
//! Accesses to regions start in `one_sided` and, unless the initiator has a grant, are served by
//! `target`.
//!
//! An event arrives while its transport is busy reporting it, so whatever would call a transport
//! or take long is deferred to a task, which runs before the same progress call returns.

mod access;
mod arrival;
mod assembly;
mod atomics;
mod claims;
mod connect;
mod convoy;
mod dispatch;
mod flow;
mod grants;
mod intake;
mod leftovers;
mod limits;
mod listeners;
mod loans;
mod movers;
mod offer;
mod one_sided;
mod ops;
mod order;
mod outbox;
mod parked;
mod payload;
mod peer;
mod pickup;
mod poller;
mod ports;
mod receive;
mod send;
mod sequence;
mod sharing;
mod streams;
mod target;
mod tasks;
mod teardown;
mod timers;
mod tokens;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use arrival::Arrival;
pub(crate) use intake::IntakeId;
pub(crate) use offer::Supply;
pub(crate) use ops::{OpId, Report, Stage, Started};
pub(crate) use outbox::Outgoing;
pub(crate) use peer::{PeerKey, PeerRef};
pub(crate) use poller::Poller;
pub(crate) use receive::{MAX_HEADER, Queue};
pub(crate) use send::Envelope;
pub(crate) use tokens::Then;

use uct::Interface;

use self::tasks::Task;
use crate::config::Config;
use crate::context::Resources;
use crate::matching::Matcher;
use crate::memory::Pool;
use crate::select::Selector;
use crate::{Result, WorkerId};

pub(crate) struct Engine {
    /// First, so that the transports have stopped touching memory before any of it is dropped.
    ports: ports::Ports,
    resources: Arc<Resources>,
    poller: Arc<Poller>,
    wiring: connect::Wiring,
    pub peers: peer::Peers,
    remnants: teardown::Remnants,
    listeners: listeners::Listeners,

    pub ops: ops::Ops,
    tokens: tokens::Tokens,
    tasks: VecDeque<Task>,
    convoy: convoy::Convoy,
    /// Tasks that met back-pressure, for the next progress call.
    retries: Vec<Task>,
    /// The device copies in flight, with the times by which they must end.
    copies: slab::Slab<(std::time::Duration, PeerKey, OpId)>,
    /// The peers whose outboxes are not empty.
    backlog: Vec<PeerKey>,

    tagged: Matcher<OpId, Arrival>,
    active: Matcher<OpId, Arrival>,
    /// The box of a claimed eager message that is done with, for the next.
    spare_arrival: Option<Box<Arrival>>,
    streams: streams::Streams,
    sequences: sequence::Sequences,
    leftovers: leftovers::Leftovers,

    selector: Selector,
    staging: Pool,
    lease_words: Pool,
    timers: timers::Timers,

    /// Counts whatever a waiter might care about: events, tasks, and operations that ended.
    events: u64,
    /// Whether a transport is holding a control frame back for its next progress call.
    held_back: bool,
    /// Whether a transport that cannot flush is being polled so that it lets such frames go.
    only_flushing: bool,
    /// Whether an outbox stopped with room left, to let other work in.
    unfinished: bool,
    closing: bool,
}

impl Engine {
    pub fn new(resources: &Arc<Resources>) -> Result<Self> {
        let poller = Arc::new(Poller::new()?);
        let ports = ports::Ports::open(&resources.memory.domains, &poller)?;
        Ok(Self {
            wiring: connect::Wiring::new(resources, &ports)?,
            ports,
            resources: Arc::clone(resources),
            poller,
            peers: Default::default(),
            remnants: Default::default(),
            listeners: Default::default(),
            ops: ops::Ops::new(resources.config.max_requests),
            tokens: Default::default(),
            tasks: VecDeque::new(),
            convoy: Default::default(),
            retries: Vec::new(),
            copies: slab::Slab::new(),
            backlog: Vec::new(),
            tagged: Matcher::default(),
            active: Matcher::default(),
            spare_arrival: None,
            streams: Default::default(),
            sequences: Default::default(),
            leftovers: Default::default(),
            selector: Selector::default(),
            staging: Pool::default(),
            lease_words: Pool::default(),
            timers: Default::default(),
            events: 0,
            held_back: false,
            only_flushing: false,
            unfinished: false,
            closing: false,
        })
    }

    pub fn id(&self) -> WorkerId {
        self.wiring.id
    }

    pub fn config(&self) -> &Config {
        &self.resources.config
    }

    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    /// A count that changes whenever something has happened.
    #[inline]
    pub fn events(&self) -> u64 {
        self.events
    }

    /// Does the work that is ready, and says whether there was any.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        let before = self.events;
        self.poll_transports();
        self.keep_time(self.events != before);
        if !(self.tasks.is_empty()
            && self.backlog.is_empty()
            && self.remnants.is_empty()
            && self.retries.is_empty())
        {
            self.tasks.extend(self.retries.drain(..));
            self.follow_up();
        }
        self.events != before
    }

    #[inline(always)]
    fn poll_transports(&mut self) {
        self.held_back = false;
        for port in self.ports.ids() {
            if self.ports[port].wants_progress() {
                self.poll_port(port);
            }
        }
    }

    /// Runs the tasks and writes the frames that events and calls have left.
    #[inline(never)]
    fn follow_up(&mut self) {
        // An operation may have ended by posting a control frame, and its caller need not call
        // again, so the frame must not stay in a transport's batch.
        for last_round in [false, false, true] {
            self.write_backlog();
            while let Some(task) = self.tasks.pop_front() {
                self.events += 1;
                task.run(self);
            }
            self.tend_remnants();
            if last_round || !self.held_back {
                return;
            }
            self.flush_transports();
        }
    }

    fn flush_transports(&mut self) {
        (self.held_back, self.only_flushing) = (false, true);
        for port in self.ports.ids() {
            if self.ports[port].users > 0
                && !self.ports[port].interface().is_ok_and(Interface::flush)
            {
                self.poll_port(port);
            }
        }
        self.only_flushing = false;
    }

    /// Ends a call from the API that may have left tasks.
    #[inline]
    fn finish_call(&mut self) {
        if !self.tasks.is_empty() {
            self.follow_up();
        }
    }

    pub fn defer(&mut self, task: impl FnOnce(&mut Self) + Send + 'static) {
        self.tasks.push_back(Task::call(task));
    }

    /// Prepares for sleep on the poller; false if there is work to do first.
    pub fn arm(&mut self) -> bool {
        self.tasks.is_empty() && !self.unfinished && self.ports.arm()
    }
}
