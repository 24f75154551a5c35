//! All the state that an open connection brings.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use ucp_proto::counters::Tally;
use ucp_proto::credit::{ReceiveCredit, SendCredit};
use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::grants::Grants;
use ucp_proto::keepalive::Keepalive;
use ucp_proto::matching::Origin;
use ucp_proto::rendezvous::{Pipeline, Receiver, Sender};
use ucp_proto::select::{Lanes, Protocol, Situation};
use ucp_proto::wire::{Frame, Header, Parameters, WorkerId};
use ucs::error::{Error, ErrorKind, Result};
use uct::{Capabilities, Link};

use super::parked::Parked;
use super::pending::PendingQueue;
use super::questions::Questions;
use super::{
    Announced, Grant, KeyedBuffer, Outgoing, Piece, Question, Receiving, Services, Staged, Task,
};
use crate::memory::{Allocation, Class, Exposed, Lease};
use crate::request::Hold;
use crate::transport::{Imports, Route};

// The fields up to the tally are all that a short message needs, so they stay together.
#[repr(C)]
pub(crate) struct Connection {
    /// Messages of heap and of library memory go by the short send if they are shorter than these.
    /// Both are 0 while anything waits ahead of a new message.
    pub short_below: [usize; 2],
    pub routes: Routes,
    pub key: PeerKey,
    pub origin: Origin,
    pub id: WorkerId,
    pub send_credit: SendCredit,
    pub receive_credit: ReceiveCredit,
    pub keepalive: Keepalive,
    pub tally: Tally,
    /// What `short_below` is while nothing waits.
    short_limits: [usize; 2],
    pub endpoint: PeerRef,
    pub pending: PendingQueue,
    /// Whether it is among the [unwritten](Services::unwritten).
    pub is_listed: bool,
    pub assembly: Option<Assembly>,
    pub questions: Questions,
    /// The notifications that wait for credit, with their ids.
    pub notifications: VecDeque<(Hold, u32)>,
    pub lanes: Arc<Lanes>,
    pub access: AccessLane,
    pub sender: Sender<Announced>,
    pub receiver: Receiver<Receiving>,
    pub pipeline: Pipeline<Staged, Piece>,
    /// The staging buffers that the peer has keys for, and that are not in use.
    pub keyed_buffers: Vec<KeyedBuffer>,
    /// Whether the latest GPU memory that the peer should have been able to map did not go that way.
    pub cannot_map: bool,
    /// The copies in flight that touch the peer's memory.
    pub copies: usize,
    /// The peer's puts that go by rendezvous, and have not ended.
    pub open_puts: usize,
    pub parked: Parked,
    /// The allocations that the peer has been told of, by serial, and the process's count of
    /// releases when they were last looked through.
    pub exports: FxHashMap<u64, Weak<Allocation>>,
    pub releases_seen: u64,
    pub imports: Imports,
    pub grants: Grants<Arc<Grant>>,
    /// The regions that the peer was granted, through shared memory and through a NIC.
    pub leases: FxHashMap<u64, Arc<Lease>>,
    pub keyed: FxHashMap<u64, Weak<Exposed>>,
    /// Whether each side has begun to close.
    pub is_closing: bool,
    pub peer_is_closing: bool,
}

/// The transport's connection that carries the frames.
#[derive(Clone, Copy)]
pub(crate) struct Routes {
    pub message: Route,
    /// If a worker has connected to itself, the accepting end, at which all frames arrive.
    pub loopback: Option<Route>,
}

/// The connection for puts and gets, which is made on first use.
pub(crate) enum AccessLane {
    Untried(Vec<u8>, Link),
    Tried(Result<Route>),
}

/// A frame of which more is to come.
pub(crate) struct Assembly {
    pub header: Header,
    pub received: usize,
    pub destination: Destination,
}

pub(crate) enum Destination {
    /// It grows as bytes arrive, so that a peer's claim alone allocates nothing.
    Gathered(Vec<u8>),
    /// A receive with room in one run of host memory was waiting for this message.
    Receive(Hold),
}

/// For work that finds its connection ended. Whatever was running then has the real cause already.
#[cold]
pub(crate) fn gone() -> Error {
    Error::new(ErrorKind::PeerLost, "the connection to the peer has ended")
}

impl Connection {
    /// A connection between the worker `own_id` and `endpoint`, and the frame that gives that its credit.
    pub fn new(
        cx: &mut Services,
        (own_id, ours): (WorkerId, &Parameters),
        (endpoint, theirs): (&PeerRef, &Parameters),
        (routes, link): (Routes, Link),
        lanes: Arc<Lanes>,
    ) -> (Box<Self>, Frame) {
        let (receive_credit, credit) = ReceiveCredit::open(ours, &mut cx.budget);
        let is_same_process = (ours.host, ours.process) == (theirs.host, theirs.process);
        let short_limits = [Class::HEAP, Class::LIBRARY].map(|class| {
            let eager_below = cx.selector.table(&lanes, Situation::assumed(class)).eager_below;
            eager_below.min(lanes.message().max_message - size_of::<Header>() + 1)
        });
        let access = match lanes.access() {
            Ok(lane) if lane.attributes.can(Capabilities::MESSAGES) => {
                AccessLane::Tried(Ok(routes.message))
            }
            Ok(lane) => {
                let told = theirs.lanes.iter().find(|told| told.name == lane.name);
                AccessLane::Untried(told.map(|told| told.address.clone()).unwrap_or_default(), link)
            }
            Err(reason) => AccessLane::Tried(Err(Error::new(ErrorKind::Unsupported, reason))),
        };
        let connection = Self {
            short_below: [0; 2],
            routes,
            key: endpoint.key,
            origin: endpoint.key.into(),
            id: endpoint.id,
            send_credit: SendCredit::new(theirs),
            receive_credit,
            keepalive: Keepalive::new(ours.answers_when_busy && theirs.answers_when_busy),
            tally: Tally::default(),
            short_limits,
            endpoint: endpoint.clone(),
            pending: PendingQueue::default(),
            is_listed: false,
            assembly: None,
            questions: Questions::default(),
            notifications: VecDeque::new(),
            lanes,
            access,
            sender: Sender::new(theirs.max_announcements),
            receiver: Receiver::new(
                (!is_same_process).then_some(own_id < endpoint.id),
                theirs.answers_when_busy,
            ),
            pipeline: Pipeline::default(),
            keyed_buffers: Vec::new(),
            cannot_map: false,
            copies: 0,
            open_puts: 0,
            parked: Parked::default(),
            exports: FxHashMap::default(),
            releases_seen: 0,
            imports: Imports::default(),
            grants: Grants::default(),
            leases: FxHashMap::default(),
            keyed: FxHashMap::default(),
            is_closing: false,
            peer_is_closing: false,
        };
        (Box::new(connection), credit)
    }

    /// Queues a control frame. It is written before the current call returns, if there is room.
    #[inline]
    pub fn post(&mut self, cx: &mut Services, frame: Frame) {
        self.enqueue(cx, Outgoing::control(frame));
    }

    #[inline(never)]
    pub fn enqueue(&mut self, cx: &mut Services, outgoing: Outgoing) {
        self.pending.push(outgoing);
        self.short_below = [0; 2];
        cx.is_unsettled = true;
        if !std::mem::replace(&mut self.is_listed, true) {
            cx.unwritten.push_back(self.key);
        }
    }

    /// Opens the short send if nothing waits here or in the endpoint's order, and else closes it.
    #[inline]
    pub fn review_short_send(&mut self, order_is_clear: bool) {
        let is_open = order_is_clear && self.pending.is_clear();
        self.short_below = if is_open { self.short_limits } else { [0; 2] };
    }

    /// Takes a question that has been answered, and has a flush go on that waited for there to be fewer.
    pub fn take_question(&mut self, cx: &mut Services, cookie: u64) -> Option<Question> {
        if self.questions.count() >= self.send_credit.most_questions {
            cx.defer(Task::Advance(self.key));
        }
        self.questions.take(cookie)
    }

    /// Notes that `protocol` has failed, and that another will be tried.
    pub fn fall_back(&mut self, protocol: Protocol, error: &Error) {
        log!(Debug, "{} with worker {} failed: {error}", protocol.name(), self.id);
        self.tally.fallbacks += 1;
        self.receiver.on_protocol_failed(protocol, error);
    }
}
