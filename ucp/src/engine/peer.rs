//! What a worker knows about each peer.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use slotmap::{Key, SlotMap};
use uct::Link;

use super::OpId;
use super::access::AccessLane;
use super::assembly::Assembly;
use super::connect::Dial;
use super::flow::Flow;
use super::grants::Grants;
use super::intake::{Intake, IntakeKey};
use super::loans::Loans;
use super::offer::{Offer, OfferKey};
use super::order::Order;
use super::outbox::Outbox;
use super::parked::Parked;
use super::pickup::Pickup;
use super::ports::Route;
use super::sharing::{Exports, Imports};
use super::timers::Liveness;
use crate::counters::Tally;
use crate::matching::{Origin, Ticket};
use crate::protocols::direct::{self, Way};
use crate::protocols::pipeline::Pipeline;
use crate::protocols::{ProtocolId, ProtocolSet};
use crate::select::{Lanes, Side};
use crate::wire::{Card, Verified};
use crate::{Counters, Error, ErrorKind, Result, WorkerId};

slotmap::new_key_type! {
    pub(crate) struct PeerKey;
}

impl From<PeerKey> for Origin {
    /// A key is a slot and its version, and a peer that connects again often gets its old slot. So the
    /// version is mixed into the low half.
    #[inline(always)]
    fn from(key: PeerKey) -> Self {
        let bits = key.data().as_ffi();
        let mixed = bits ^ u64::from(((bits >> 32) as u32).rotate_left(16));
        Self(NonZeroU64::new(mixed).unwrap_or(NonZeroU64::MIN))
    }
}

/// An endpoint's hold on one connection to a peer, which outlives that connection's state.
#[derive(Clone, Debug)]
pub(crate) struct PeerRef {
    pub key: PeerKey,
    pub id: WorkerId,
    common: Arc<Common>,
}

/// What the clones of a handle share.
#[derive(Debug, Default)]
struct Common {
    fate: OnceLock<Fate>,
    /// What every read of the stream gives, once bytes of it have been lost.
    read_error: OnceLock<Error>,
    was_given_out: AtomicBool,
}

/// How a peer ended.
#[derive(Debug)]
pub(crate) struct Fate {
    pub error: Error,
    /// Whether it was closed with everything that this side had sent known to have arrived.
    pub clean: bool,
    pub counters: Counters,
}

impl PeerRef {
    /// A handle on a connection that has ended or never was, of which no more is known.
    pub fn gone(key: PeerKey, id: WorkerId) -> Self {
        Self { key, id, common: Arc::default() }
    }

    pub fn fate(&self) -> Option<&Fate> {
        self.common.fate.get()
    }

    pub(super) fn seal(&self, fate: Fate) {
        self.common.fate.get_or_init(|| fate);
    }

    /// A clone for the application.
    pub(super) fn give_out(&self) -> Self {
        self.common.was_given_out.store(true, Relaxed);
        self.clone()
    }

    pub(super) fn was_given_out(&self) -> bool {
        self.common.was_given_out.load(Relaxed)
    }

    /// How many there are, this one included.
    pub(super) fn clones(&self) -> usize {
        Arc::strong_count(&self.common)
    }

    pub(super) fn read_error(&self) -> Option<&Error> {
        self.common.read_error.get()
    }

    pub(super) fn set_read_error(&self, error: Error) {
        self.common.read_error.get_or_init(|| error);
    }

    /// How a read ends for which no more bytes can come. As with a socket, one that need not fill
    /// its buffer succeeds with none, if the stream is known to be whole.
    pub(super) fn end_of_stream(&self, exact: bool) -> Result<()> {
        match (self.read_error(), self.fate()) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(fate)) if !exact && fate.error.kind() == ErrorKind::Closed => Ok(()),
            _ => Err(self.error()),
        }
    }

    /// Why the peer cannot be used, once it is gone.
    pub fn error(&self) -> Error {
        self.fate().map_or_else(
            || Error::new(ErrorKind::Closed, format!("worker {} is not connected", self.id)),
            |fate| fate.error.clone(),
        )
    }
}

pub(super) struct Peer {
    pub handle: PeerRef,
    pub order: Order,
    pub state: State,
}

pub(super) enum State {
    Dialling(Box<Dial>),
    Open(Box<Session>),
}

/// A peer that is connected.
pub(crate) struct Session {
    pub(super) id: WorkerId,
    pub(super) route: Route,
    pub(super) max_message: usize,
    /// The longest messages of heap and of library memory that are eager and fit one transport
    /// message, plus one.
    pub(super) short_below: [usize; 2],
    pub flow: Flow,
    pub tally: Tally,
    pub(super) liveness: Liveness,
    pub(super) loans: Loans,
    pub(super) outbox: Outbox,
    pub(super) assembly: Option<Assembly>,
    /// The operations that await an answer or a reply, by cookie. Each entry holds a part.
    pub(super) awaited: FxHashMap<u64, OpId>,
    next_cookie: u64,

    pub lanes: Arc<Lanes>,
    pub(super) access: AccessLane,
    /// Protocols that have failed for a reason that lasts.
    pub(super) blocked: ProtocolSet,
    /// Whether this side does the copying where both use one GPU; `None` within one process.
    leads: Option<bool>,
    /// For how many more messages the traffic on a shared GPU counts as going both ways.
    two_way_for: u8,
    pub(super) offers: SlotMap<OfferKey, Offer>,
    pub(super) intakes: SlotMap<IntakeKey, Intake>,
    pub(super) pickups: VecDeque<Pickup>,
    pub(super) parked: Parked,
    pub pipeline: Pipeline,
    pub(super) exports: Exports,
    pub(super) imports: Imports,
    pub(super) grants: Grants,
    /// Every copy in flight for this peer holds a clone.
    pub(super) activity: Arc<()>,
}

impl Session {
    pub(super) fn new(
        (own_id, ours): (WorkerId, &Card),
        &Verified { worker: id, card: ref theirs, .. }: &Verified,
        route: Route,
        link: Link,
        lanes: Arc<Lanes>,
    ) -> Self {
        let same_process = (ours.host, ours.process) == (theirs.host, theirs.process);
        Self {
            id,
            route,
            max_message: lanes.message().max_message,
            short_below: [0; 2],
            flow: Flow::new(ours, theirs),
            tally: Tally::default(),
            liveness: Liveness::new(ours.answers_when_busy && theirs.answers_when_busy),
            loans: Loans::default(),
            outbox: Outbox::default(),
            assembly: None,
            awaited: FxHashMap::default(),
            next_cookie: 0,
            access: AccessLane::new(&lanes, theirs, route, link),
            lanes,
            blocked: ProtocolSet::NONE,
            leads: (!same_process).then_some(own_id < id),
            two_way_for: 0,
            offers: SlotMap::default(),
            intakes: SlotMap::default(),
            pickups: VecDeque::new(),
            parked: Parked::default(),
            pipeline: Pipeline::default(),
            exports: Exports::default(),
            imports: Imports::default(),
            grants: Grants::default(),
            activity: Arc::default(),
        }
    }

    /// Gives the cookie, never 0, under which a part of `op` awaits the peer.
    pub fn await_answer(&mut self, op: OpId) -> u64 {
        self.next_cookie += 1;
        self.awaited.insert(self.next_cookie, op);
        self.next_cookie
    }

    /// The place that the next frame gets in the outbox.
    pub fn next_in_outbox(&self) -> Ticket {
        self.outbox.next_ticket()
    }

    /// Notes that the peer was offered GPU memory, which it will probably copy.
    pub(super) fn offered_gpu_memory(&mut self) {
        self.two_way_for = u8::MAX;
    }

    /// The side that leaves a shared GPU to the other, for the next message that this one receives.
    /// In a one-way stream that is the sender, since a get takes fewer steps than a put.
    pub(super) fn yields_gpu(&mut self, source_gpu: u32, sink_gpu: u32) -> Option<Side> {
        let leads = self.leads.filter(|_| source_gpu != 0 && source_gpu == sink_gpu)?;
        self.two_way_for = self.two_way_for.saturating_sub(1);
        Some(if leads || self.two_way_for == 0 { Side::Sender } else { Side::Receiver })
    }

    /// Notes that `protocol` failed and that another will be tried.
    pub(super) fn fall_back(&mut self, protocol: ProtocolId, error: &Error) {
        log!(Debug, "{} with worker {} failed: {error}", protocol.name(), self.id);
        self.tally.fallbacks += 1;
        // A mapping fails for one allocation, but a refusal of access holds for the whole peer.
        if matches!(
            (direct::way_of(protocol), error.kind()),
            (Some((Way::Access, _)), ErrorKind::Unreachable | ErrorKind::Unsupported)
        ) {
            self.blocked = self.blocked.with(protocol);
        }
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    peers: SlotMap<PeerKey, Peer>,
    /// A worker that connects to itself has a second peer for the accepting end, which is not here.
    by_id: FxHashMap<WorkerId, PeerKey>,
    /// The two ends of the latest such connection.
    twins: [PeerKey; 2],
}

impl Peers {
    pub(super) fn insert(&mut self, id: WorkerId, state: State) -> PeerKey {
        let key = self.peers.insert_with_key(|key| Peer {
            handle: PeerRef { key, id, common: Arc::default() },
            order: Order::default(),
            state,
        });
        let first = *self.by_id.entry(id).or_insert(key);
        if first != key {
            self.twins = [first, key];
        }
        key
    }

    /// Gives the endpoint to which the messages of a session belong, and the other way round. They are
    /// the same, except that what a worker sends itself arrives at the connection's other end.
    #[inline(always)]
    pub(super) fn twin(&self, key: PeerKey) -> PeerKey {
        match self.twins {
            [one, other] | [other, one] if one == key => other,
            _ => key,
        }
    }

    pub(super) fn remove(&mut self, key: PeerKey) -> Option<Peer> {
        let peer = self.peers.remove(key)?;
        if self.find(peer.handle.id) == Some(key) {
            self.by_id.remove(&peer.handle.id);
        }
        Some(peer)
    }

    pub(super) fn find(&self, id: WorkerId) -> Option<PeerKey> {
        self.by_id.get(&id).copied()
    }

    pub(super) fn handle(&self, key: PeerKey) -> Option<&PeerRef> {
        self.peers.get(key).map(|peer| &peer.handle)
    }

    /// The lanes to a peer and the protocols that have failed on them, once it is connected.
    pub fn lanes(&mut self, handle: &PeerRef) -> Option<Result<(Arc<Lanes>, ProtocolSet)>> {
        match self.live(handle).map(|peer| &peer.state) {
            Ok(State::Dialling(_)) => None,
            Ok(State::Open(session)) => Some(Ok((Arc::clone(&session.lanes), session.blocked))),
            Err(error) => Some(Err(error)),
        }
    }

    pub fn counters(&mut self, handle: &PeerRef) -> Counters {
        let running = self.session(handle.key).map(|session| session.tally.counters());
        running.or_else(|| handle.fate().map(|fate| fate.counters.clone())).unwrap_or_default()
    }

    pub(super) fn keys(&self) -> Vec<PeerKey> {
        self.peers.keys().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    #[inline(always)]
    pub(super) fn get(&mut self, key: PeerKey) -> Option<&mut Peer> {
        self.peers.get_mut(key)
    }

    /// The peer behind an endpoint, or why it has gone.
    #[inline(always)]
    pub(super) fn live(&mut self, handle: &PeerRef) -> Result<&mut Peer> {
        self.get(handle.key).ok_or_else(|| handle.error())
    }

    #[inline(always)]
    pub(super) fn session(&mut self, key: PeerKey) -> Option<&mut Session> {
        match &mut self.get(key)?.state {
            State::Open(session) => Some(session),
            State::Dialling(_) => None,
        }
    }

    /// The session. Whatever was running when it ended has been given the real cause already.
    #[inline(always)]
    pub fn open(&mut self, key: PeerKey) -> Result<&mut Session> {
        self.session(key)
            .ok_or_else(|| Error::new(ErrorKind::PeerLost, "the connection to the peer has ended"))
    }
}
