//! What follows when a send, a copy or another operation of a transport ends.

use std::sync::Arc;

use ucp_proto::endpoint::PeerKey;
use ucp_proto::rendezvous::ReceiveId;
use uct::{Direction, Registration};

use super::{Attempt, Gathered, NicAtomic, Piece};
use crate::memory::Slot;
use crate::request::{Hold, RequestId};
use crate::transport::Owned;

pub(crate) struct Step {
    pub peer: PeerKey,
    /// On the request whose memory the operation uses.
    pub hold: Option<Hold>,
    /// Whether it counts among the copies that touch the peer's memory.
    pub is_copy: bool,
    pub next: Next,
}

// One is moved several times for each message, so what is large is boxed.
pub(crate) enum Next {
    /// Nothing but to release the hold.
    Release,
    /// A rendezvous receive has read its source.
    Read(ReceiveId),
    /// A rendezvous send has written the sink of the peer's receive with this name.
    Written(u64),
    /// A piece has reached its sink, from the staging buffer if there is one.
    Landed {
        receive: ReceiveId,
        length: usize,
        _buffer: Option<Box<Slot>>,
    },
    /// The same from a buffer of the peer's, which is to be given back.
    Unstage {
        receive: ReceiveId,
        length: usize,
        number: u64,
    },
    /// A piece of the peer's has reached a staging buffer on its way to a GPU, and is to be given back.
    Fetched {
        receive: ReceiveId,
        number: u64,
        gathered: Box<Gathered>,
    },
    /// A bulk payload has reached a staging buffer, on its way to a GPU.
    Placed(ReceiveId, Box<Gathered>),
    /// An eager payload has reached a GPU from this buffer.
    Uploaded {
        _buffer: Box<Slot>,
    },
    /// A piece of a source has reached its staging buffer.
    Filled {
        number: u64,
        buffer: Box<Piece>,
    },
    /// A transport has sent the staging buffer with this number.
    PieceSent(u64),
    /// The peer's NIC has confirmed the keys that a put or get needs.
    KeysChecked(Box<Attempt>),
    Accessed(Box<Attempt>),
    /// A put or get of one run that went straight to a NIC, with this offset in this region.
    Posted {
        direction: Direction,
        region: u64,
        offset: usize,
        _registration: Option<Arc<Registration>>,
    },
    Atomic(Box<NicAtomic>),
    /// The GPU work that a request waits for is done. There is no hold: a request that has not
    /// started can end however long that takes.
    Gate(RequestId, Resume),
}

/// What goes on when a request's gate opens.
#[derive(Clone, Copy)]
pub(crate) enum Resume {
    /// The order of its endpoint.
    Order,
    /// The message that it has been given, if any.
    Receive,
    Stream,
    /// The peer's get with this cookie.
    Reply(u64),
    /// Nothing but the end of the request, which answers the peer.
    Answer,
}

impl Step {
    #[inline]
    pub fn new(peer: PeerKey, hold: Hold, next: Next) -> Self {
        Self { peer, hold: Some(hold), is_copy: false, next }
    }

    /// For an operation that uses no memory of a request.
    pub fn unheld(peer: PeerKey, next: Next) -> Self {
        Self { peer, hold: None, is_copy: false, next }
    }
}

impl Owned for Step {
    fn is_for_same_peer(&self, other: &Self) -> bool {
        self.peer == other.peer
    }
}
