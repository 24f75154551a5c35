//! What is to happen when a request ends.

use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::message::Queue;
use ucp_proto::order::Position;
use ucs::error::Error;

use super::Hold;

#[derive(Default)]
pub(crate) struct Sequel {
    /// Its place in the order of an endpoint.
    pub position: Option<(PeerKey, Position)>,
    /// Its place among the receives or reads that end in order.
    pub member: Option<Box<Member>>,
    pub notification: Option<Box<Notification>>,
    pub then: Option<Then>,
    /// The error for its caller, if it is overdue.
    pub(super) verdict: Option<Error>,
}

/// The step that a request was made for.
pub(crate) enum Then {
    /// It is the flush that comes before closing.
    Close(PeerKey),
    /// It is the notification of this access, which ends with it.
    EndAccess(Hold),
    /// It serves an eager put or a sync, whose cookie is to be answered.
    Answer(PeerKey, u64),
    /// It serves a put that goes by rendezvous.
    EndPut(PeerKey),
    /// It serves a get, whose cookie is to be answered if it fails.
    AnswerGet(PeerKey, u64),
}

/// An active message that follows an access.
pub(crate) struct Notification {
    pub id: u32,
    pub payload: Vec<u8>,
}

/// What a run of receives on one connection has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sequence {
    Messages(Queue, u64),
    Stream,
}

pub(crate) struct Member {
    pub origin: PeerKey,
    pub sequence: Sequence,
    /// The next one, which cannot end before this.
    pub successor: Option<Hold>,
    /// For a read, its endpoint, which remembers a loss.
    pub endpoint: Option<PeerRef>,
}
