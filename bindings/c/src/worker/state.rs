//! What a worker knows beside its core.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ptr::NonNull;
use std::sync::mpsc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use slotmap::SlotMap;
use ucp::WorkerId;
use ucp::raw::{
    Carried, Core, Introduction, Invitation, Layout, PeerKey, PeerRef, RequestId, Started,
    Unexpected,
};

use super::label::EndpointId;
use super::list::List;
use crate::abi::*;
use crate::data::Backing;

use crate::request::{Outcome, Pool, Request};
use crate::status::{Result, Status};

slotmap::new_key_type! {
    pub struct EndpointKey;
}

pub type OperationKey = usize;

/// Whose end the core gives notice of.
#[derive(Clone, Copy)]
pub enum Notice {
    Operation(OperationKey),
    Receive(Request),
}

impl Notice {
    /// As the core keeps it. A request's address is even.
    #[inline(always)]
    pub fn to_word(self) -> usize {
        match self {
            Self::Operation(key) => key << 1 | 1,
            Self::Receive(request) => request.pointer() as usize,
        }
    }

    /// # Safety
    /// The word came from [`Notice::to_word`], and its request has not completed.
    #[inline(always)]
    pub unsafe fn from_word(word: usize) -> Self {
        match word & 1 {
            1 => Self::Operation(word >> 1),
            // SAFETY: by that contract.
            _ => Self::Receive(unsafe { Request::from_pointer(word as Opaque) }),
        }
    }
}

pub struct State {
    pub requests: Pool,
    pub operations: Slab<Operation>,
    /// Those of the operations that have ended with no request of the core, until their notice comes.
    pub outcomes: FxHashMap<OperationKey, Outcome>,
    pub endpoints: SlotMap<EndpointKey, Endpoint>,
    pub peers: FxHashMap<PeerKey, Peer>,
    pub listeners: FxHashMap<u64, Box<Listener>>,
    /// By their ids.
    pub handlers: Vec<Option<Handler>>,
    /// What the application has been lent, by the pointer that it has: active messages, and
    /// pieces of streams.
    pub lent: FxHashMap<usize, Lent>,
    pub loans: u64,
    /// For each peer that has a message being fetched, the later ones.
    pub backlogs: FxHashMap<PeerKey, VecDeque<Box<Unexpected>>>,
    /// The connections that have lost a message, until the core has no later one of theirs.
    pub broken: FxHashSet<PeerKey>,
    /// The bytes in backlogs and in unread streams.
    pub unreceived: usize,

    /// The endpoints that may have stream data which no read is waiting for.
    pub readable: VecDeque<EndpointKey>,
    pub chores: Chores,
    /// How many endpoints have been made as a listener's client.
    pub clients: u32,
    /// Whether peers may copy to and from the buffers of messages by themselves. That is faster, but
    /// a frozen peer then keeps its request from completing, so it ends with error handling.
    pub lends_buffers: bool,
    /// Whether the application may be asleep on the worker's descriptor.
    pub is_armed: bool,
}

/// What the next progress call sees to, whether or not the core has news.
#[derive(Default)]
pub struct Chores {
    /// Whether any of the lists may have an entry.
    pub are_due: bool,
    /// The endpoints that have a list of accesses open.
    pub lists: Vec<EndpointKey>,
    /// Those that wait for a listener's address, or for their client.
    pub connecting: Vec<EndpointKey>,
    /// Those that are being closed by force, with when to stop waiting for their peers.
    pub cut_off: Vec<(EndpointKey, PeerRef, Instant)>,
    /// The connections that have ended, until all that they brought has been delivered.
    pub ended: Vec<Carried>,
    /// Those whose error callback is due.
    pub failed: VecDeque<EndpointKey>,
    /// The operations that have ended while a frozen peer or a GPU still has their memory.
    pub set_aside: Vec<OperationKey>,
}

impl Chores {
    pub fn review(&mut self) {
        let Self { lists, connecting, cut_off, ended, failed, set_aside, .. } = self;
        self.are_due = lists.len()
            + connecting.len()
            + cut_off.len()
            + ended.len()
            + failed.len()
            + set_aside.len()
            > 0;
    }
}

impl State {
    pub fn new(requests: Pool) -> Self {
        Self {
            requests,
            operations: Slab::new(),
            outcomes: FxHashMap::default(),
            endpoints: SlotMap::default(),
            broken: FxHashSet::default(),
            peers: FxHashMap::default(),
            listeners: FxHashMap::default(),
            handlers: Vec::new(),
            lent: FxHashMap::default(),
            loans: 0,
            backlogs: FxHashMap::default(),
            unreceived: 0,

            readable: VecDeque::new(),
            chores: Chores::default(),
            clients: 0,
            lends_buffers: true,
            is_armed: false,
        }
    }

    #[inline(always)]
    pub fn endpoint(&mut self, key: EndpointKey) -> Result<&mut Endpoint> {
        self.endpoints.get_mut(key).ok_or(Status::NOT_CONNECTED)
    }

    #[inline(always)]
    pub fn lend(&self, layout: Layout) -> Layout {
        if self.lends_buffers { layout.into_owned() } else { layout }
    }
}

/// Something that the application has started, or that is done on its behalf.
pub struct Operation {
    /// The core's request, once and while there is one.
    pub id: Option<RequestId>,
    pub endpoint: Option<EndpointKey>,
    pub backing: Option<Box<Backing>>,
    pub request: Option<Request>,
    pub role: Option<Box<Role>>,
}

/// What an operation is beyond one transfer for one request.
pub enum Role {
    /// A list of accesses, for all these requests, and perhaps for others that have been freed.
    List { requests: Vec<Request>, has_freed: bool },
    /// A flush of its endpoint, perhaps as a part of the worker's.
    Flush(Option<OperationKey>),
    /// The worker's flush, with the parts that are left and their first failure.
    WorkerFlush(usize, Status),
    /// It fetches the payload of a message like this one, into the room behind its header.
    Fetch(Box<Unexpected>, Vec<u8>),
}

/// What a `ucp_ep_h` points to.
#[derive(Clone, Copy)]
pub struct EndpointHandle {
    pub worker: NonNull<super::Worker>,
    pub key: EndpointKey,
}

pub struct Endpoint {
    pub link: Link,
    pub id: EndpointId,
    /// The connection under which it is filed.
    pub peer: Option<PeerKey>,
    /// It is freed with the endpoint.
    pub handle: NonNull<EndpointHandle>,
    /// Absent until the application has made the endpoint: a peer's message can need it earlier.
    pub handlers: Option<Handlers>,
    /// Whether a handler has been given it as the way to reply.
    pub is_lent: bool,
    /// How many operations are in progress on it.
    pub running: usize,
    /// The first failure that no request has told of. The next flush does.
    pub unreported: Status,
    /// The accesses that will go as this one operation.
    pub list: Option<(OperationKey, Box<List>)>,
    pub stream: Stream,
    pub closing: Option<Closing>,
    /// For one that came through a listener, this side's address and the other's.
    pub sockets: [Option<SocketAddr>; 2],
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the application no longer uses it.
        drop(unsafe { Box::from_raw(self.handle.as_ptr()) });
    }
}

/// What the application has said of an endpoint.
#[derive(Clone, Copy)]
pub struct Handlers {
    pub handles_errors: bool,
    pub on_error: Option<(ErrorCallback, Opaque)>,
    pub user_data: Opaque,
    pub name: Name,
}

impl Handlers {
    pub const NONE: Self = Self {
        handles_errors: false,
        on_error: None,
        user_data: std::ptr::null_mut(),
        name: [0; UCP_ENTITY_NAME_MAX],
    };
}

pub enum Link {
    Open(PeerRef),
    /// With the operations that wait for that to end.
    Connecting(Box<Step>, Vec<(OperationKey, Start)>),
    Failed(Status),
}

/// Gives an operation to the core.
pub type Start = Box<dyn FnOnce(&mut Core, &PeerRef) -> ucp::Result<Started>>;

/// What an endpoint that goes through a listener waits for.
pub enum Step {
    /// The listener's invitation, which a thread fetches, with the socket that it came by. The
    /// number is the client id to give.
    Invitation(mpsc::Receiver<Result<(Invitation, Introduction)>>, u64),
    /// The listener's answer.
    Answer,
    /// This client, which was accepted on another worker than the listener's, until then.
    Client(WorkerId, Instant),
}

pub struct Closing {
    /// What completes once the endpoint has gone.
    pub operation: Option<OperationKey>,
    pub is_forced: bool,
    /// Whether the last flush has been started, and the one that is in progress.
    pub has_flushed: bool,
    pub flush: Option<OperationKey>,
}

/// What has arrived on an endpoint's stream, and the reads that wait for it.
#[derive(Default)]
pub struct Stream {
    pub segments: VecDeque<Box<Unexpected>>,
    /// The bytes of the first segment that have been read, and those of all that have not.
    pub consumed: usize,
    pub unread: usize,
    pub reads: VecDeque<Read>,
    pub is_listed: bool,
}

#[derive(Clone, Copy)]
pub struct Read {
    pub operation: OperationKey,
    pub layout: Layout,
    /// It takes a multiple of this many bytes, and at least that many.
    pub unit: usize,
}

/// The endpoints that share one connection.
pub struct Peer {
    pub endpoints: FxHashMap<EndpointId, EndpointKey>,
    /// How many the application has made, by order and in twos.
    pub made: [u32; 2],
}

pub struct Listener {
    pub worker: NonNull<super::Worker>,
    pub id: u64,
    pub address: SocketAddr,
    /// Whether the callback takes an endpoint, and not a connection request.
    pub accepts_all: bool,
    pub callback: (ListenerCallback, Opaque),
}

#[derive(Clone, Copy)]
pub enum Handler {
    Current(ActiveCallback, Opaque),
    Older(OlderActiveCallback, Opaque),
}

pub struct Lent {
    pub message: Box<Unexpected>,
    /// Which loan it is.
    pub serial: u64,
    /// The payload again, if it was not aligned as the application wants.
    pub _aligned: Vec<u8>,
}
