//! A worker's peers: those that it is dialling, those that are connected, and those that are draining.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smallvec::SmallVec;
use ucp_proto::drain::Drain;
use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::matching::Line;
use ucp_proto::order::Order;
use ucp_proto::wire::{Channel, Frame, WorkerId, heads};
use ucs::error::{Error, Result};
use uct::Direction;

use super::pending::PendingQueue;
use super::{Connection, Routes};
use crate::memory::{Lease, Slot, Targets};
use crate::request::{Hold, RequestId};
use crate::transport::Route;

pub(crate) struct Peer {
    /// Absent while it is being dialled.
    pub connection: Option<Box<Connection>>,
    pub endpoint: PeerRef,
    /// The operations that wait for their turn, and the flushes.
    pub order: Order<Work, Hold>,
    /// The requests that wait for its end.
    pub watchers: Line<Hold>,
    /// While a worker dials itself, the accepting end if that has opened.
    pub loopback: Option<Route>,
    /// Whether this side has begun to close.
    pub is_closing: bool,
    /// Whether silence loses it, even where the worker awaits silent peers.
    pub must_keep_in_touch: bool,
}

/// What waits in an endpoint's order.
pub(crate) enum Work {
    Request(Hold, Job),
    Frame(Frame),
    /// The end of the outgoing stream.
    ShutStreamDown,
}

/// What a request does once its turn has come.
pub(crate) enum Job {
    Send {
        channel: Channel,
        tag: u64,
        header: SmallVec<[u8; 64]>,
    },
    /// An active message that goes by rendezvous however short it is.
    Announce {
        tag: u64,
        header: SmallVec<[u8; 64]>,
    },
    Access(Direction, Targets),
    Atomic(heads::Atomic, Targets),
}

/// A connection that has ended for its application, until the peer has let go of its memory.
pub(crate) struct Draining {
    pub machine: Drain,
    pub routes: Routes,
    pub error: Error,
    pub pending: PendingQueue,
    /// The copies in flight that touch the peer's memory.
    pub copies: usize,
    /// The requests whose memory the peer can reach, and those of them that have ended regardless.
    pub lent: Vec<Hold>,
    pub set_aside: Vec<RequestId>,
    pub leases: Vec<Arc<Lease>>,
    /// Filled buffers that the peer may still read.
    pub staging: Vec<Slot>,
}

impl Peer {
    #[inline]
    pub fn review_short_send(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.review_short_send(self.order.is_clear());
        }
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    live: SlotMap<PeerKey, Peer>,
    by_id: FxHashMap<WorkerId, PeerKey>,
    pub draining: FxHashMap<PeerKey, Draining>,
    /// How many operations have a place in the order of a live peer.
    pub unfinished: usize,
}

impl Peers {
    /// Adds a peer that is not connected yet.
    pub fn insert(&mut self, id: WorkerId) -> PeerKey {
        let key = self.live.insert_with_key(|key| Peer {
            connection: None,
            endpoint: PeerRef::new(key, id),
            order: Order::default(),
            watchers: Line::default(),
            loopback: None,
            is_closing: false,
            must_keep_in_touch: false,
        });
        self.by_id.insert(id, key);
        key
    }

    pub fn remove(&mut self, key: PeerKey) -> Option<Peer> {
        self.live.remove(key).inspect(|peer| {
            self.by_id.remove(&peer.endpoint.id);
            self.unfinished -= peer.order.unfinished();
        })
    }

    pub fn find(&self, id: WorkerId) -> Option<PeerKey> {
        self.by_id.get(&id).copied()
    }

    pub fn keys(&self) -> Vec<PeerKey> {
        self.live.keys().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.live.values()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    #[inline(always)]
    pub fn get(&self, key: PeerKey) -> Option<&Peer> {
        self.live.get(key)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: PeerKey) -> Option<&mut Peer> {
        self.live.get_mut(key)
    }

    /// The peer behind an endpoint, or why it has gone.
    #[inline(always)]
    pub fn behind(&mut self, endpoint: &PeerRef) -> Result<&mut Peer> {
        self.get_mut(endpoint.key).ok_or_else(|| endpoint.error())
    }

    #[inline(always)]
    pub fn connection(&mut self, key: PeerKey) -> Option<&mut Connection> {
        self.get_mut(key)?.connection.as_deref_mut()
    }

    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.live.values_mut().filter_map(|peer| peer.connection.as_deref_mut())
    }
}
