//! What the rendezvous machines keep for the worker.

use std::sync::Arc;

use ucp_proto::rendezvous::ReceiveId;
use ucp_proto::wire::Remote;

use crate::memory::{ClaimWord, Registrations, Runs, Slot};
use crate::request::Hold;

/// A message that this side has announced.
pub(crate) struct Announced {
    pub hold: Hold,
    pub source: Arc<Runs>,
    /// The keys that the peer was given. They die before the caller has the buffer back.
    pub registrations: Registrations,
    /// Whether the peer can read the source by itself.
    pub is_lent: bool,
}

/// Bytes of an announced message on their way to a receive.
pub(crate) struct Receiving {
    pub hold: Hold,
    pub sink: Arc<Runs>,
    /// The keys of a sink that is lent.
    pub registrations: Registrations,
    /// For the half of a split that this side reads, the half that the sender is to write.
    pub other_half: Option<ReceiveId>,
    /// For that other half, the word by which either side can claim it.
    pub claim: Option<ClaimWord>,
    pub gathered: Option<Gathered>,
}

impl Receiving {
    #[inline]
    pub fn new(hold: Hold, sink: Arc<Runs>) -> Self {
        let registrations = Registrations::default();
        Self { hold, sink, registrations, other_half: None, claim: None, gathered: None }
    }
}

/// Bytes on their way to a GPU, in a staging buffer.
pub(crate) struct Gathered {
    pub buffer: Slot,
    /// Where they go in the sink.
    pub offset: usize,
    pub length: usize,
}

/// A source that goes in pieces.
pub(crate) struct Staged {
    pub hold: Hold,
    pub source: Arc<Runs>,
    pub way: PieceWay,
}

/// How the pieces of a source are made ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PieceWay {
    Buffer,
    KeyedBuffer,
    InPlace,
}

/// Where a piece of a source is while the receiver takes it.
pub(crate) enum Piece {
    Buffer(Slot),
    KeyedBuffer(KeyedBuffer),
    /// The keys die before the hold goes. Without them it is a piece that could not be registered.
    InPlace {
        keys: Option<(Registrations, Remote)>,
        hold: Hold,
    },
}

/// A staging buffer that one peer's NIC may read. It has only ever held what was sent to that peer.
pub(crate) struct KeyedBuffer {
    pub _registrations: Registrations,
    pub remote: Remote,
    pub slot: Slot,
}
