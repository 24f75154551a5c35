//! What all the connections of a worker share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use rustc_hash::FxHashMap;
use ucp_proto::counters::Totals;
use ucp_proto::credit::Budget;
use ucp_proto::deadlines::Deadlines;
use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::select::{Selector, Transport};
use ucp_proto::wire::{Frame, WorkerId};
use ucp_proto::wireup::HandshakeKey;
use ucs::error::{Error, Result};

use super::Step;
use crate::config::Config;
use crate::memory::Pool;
use crate::request::Requests;
use crate::resources::Resources;
use crate::transport::{Interfaces, Introduction, Operations, Poller, Route};

/// Who takes the events of a transport's connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Owner {
    Handshake(HandshakeKey),
    Peer(PeerKey),
    /// It only serves puts and gets, whose errors say all that there is to know about it.
    Access,
}

/// Work that a handler leaves to the worker, since it needs a transport or state that the handler lacks.
pub(crate) enum Task {
    /// Start the operations and flushes whose turn has come.
    Advance(PeerKey),
    FeedStream(PeerKey),
    /// Give up on a peer.
    Fail(PeerKey, Error),
    Drain(PeerKey),
    Disconnect(Route, Error),
    /// Carry out the actions of wire-up.
    Wireup,
    StopDialling(WorkerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Keepalive,
    /// Look for what has changed with no event, such as GPU memory that was freed.
    Sweep,
    DeviceCopies,
    Cancellations,
    Wireup,
    Listeners,
    /// Try again what found no room, in case its transport gives no sign.
    Retry,
    Drain(PeerKey),
}

/// Where a worker behaves as programs that were written for UCX expect. By default it does so nowhere.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conventions {
    /// A short send that lacks credit is copied, and ends without waiting for its receive.
    pub buffers_short_sends: bool,
    /// A flush does not wait for the tagged sends that await their receives. A close still does.
    pub flushes_pass_unreceived_sends: bool,
    /// A synchronous send that is claimed ends only once it is received.
    pub claims_are_not_receives: bool,
    /// A peer may stay silent for any time, as in a debugger, until it is asked to keep in touch.
    pub awaits_silent_peers: bool,
}

/// An endpoint, with the transport that carries its messages if it has connected.
pub type Carried = (PeerRef, Option<Arc<Transport>>);

pub(crate) struct Services {
    /// First, so that the transports have stopped touching memory before any of it is dropped.
    pub interfaces: Interfaces<Owner>,
    pub operations: Operations<Step>,
    pub requests: Requests,
    pub resources: Arc<Resources>,
    pub selector: Selector,
    pub budget: Budget,
    pub conventions: Conventions,
    /// The figures of the endpoints that have ended.
    pub totals: Totals,
    /// The bytes of the short sends that were copied for lack of credit.
    pub buffered: Arc<AtomicUsize>,
    /// The connections that have ended, if the front end wants to know.
    pub ended_connections: Option<Vec<Carried>>,
    /// For the peers that are being dialled, the sockets by which their listeners were reached.
    pub introductions: FxHashMap<WorkerId, Introduction>,
    /// The frames of handshakes that found their transports busy, with their connections' owners then.
    pub unsent_handshakes: Vec<(Owner, Route, Frame)>,
    pub staging: Pool,
    /// The words of leases and claims, which peers map.
    pub shared_words: Pool,
    /// How many eager payloads are on their way to a GPU.
    pub uploads: usize,
    /// How many rendezvous receives are under way.
    pub open_receives: usize,
    pub deadlines: Deadlines<Timer>,
    pub tasks: VecDeque<Task>,
    /// The connections that have new frames to write.
    pub unwritten: VecDeque<PeerKey>,
    /// The connections that have another piece to register, once the frames and posts before it have gone.
    pub unregistered: VecDeque<PeerKey>,
    /// Counts whatever a waiter might care about.
    pub events: u64,
    /// Whether there may be work to do before the current call returns.
    pub is_unsettled: bool,
    /// Whether a transport is holding back a frame that a peer waits for.
    pub needs_flush: bool,
    /// Whether a transport is being polled only so that it lets such frames go.
    pub is_flushing: bool,
}

impl Services {
    pub fn new(resources: &Arc<Resources>, poller: &Poller) -> Result<Self> {
        Ok(Self {
            interfaces: Interfaces::open(&resources.memory.domains, poller)?,
            operations: Operations::default(),
            requests: Requests::new(resources.config.max_requests),
            resources: Arc::clone(resources),
            selector: Selector::new(Arc::clone(&resources.policy)),
            budget: Budget::new(resources.config.max_unreceived),
            conventions: Conventions::default(),
            totals: Totals::default(),
            buffered: Arc::default(),
            ended_connections: None,
            introductions: FxHashMap::default(),
            unsent_handshakes: Vec::new(),
            staging: Pool::default(),
            shared_words: Pool::default(),
            uploads: 0,
            open_receives: 0,
            deadlines: Deadlines::default(),
            tasks: VecDeque::new(),
            unwritten: VecDeque::new(),
            unregistered: VecDeque::new(),
            events: 0,
            is_unsettled: false,
            needs_flush: false,
            is_flushing: false,
        })
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.resources.config
    }

    pub fn defer(&mut self, task: Task) {
        self.tasks.push_back(task);
        self.is_unsettled = true;
    }
}
