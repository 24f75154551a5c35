//! Requests: what stands behind a user's request, a blocking call or a peer's access.
//!
//! Whatever may still touch a request's memory has a [`Hold`] on it, and the request ends with the
//! last hold. If it has a [`Sequel`], it first waits in a queue for the worker to see to that. So
//! releasing a hold calls nothing, and is safe at any point.

mod pool;
mod sequel;

use std::task::Waker;

pub use pool::Collected;
pub(crate) use pool::Requests;
pub(crate) use sequel::{Member, Notification, Sequel, Sequence, Then};
use ucp_proto::endpoint::PeerKey;
use ucp_proto::matching::{Tags, Ticket};
use ucp_proto::message::{Queue, Unexpected};
use ucp_proto::rendezvous::SendId;
use ucp_proto::select::Protocol;
use ucp_proto::wire::WorkerId;
use ucs::error::{Error, ErrorKind};

use crate::memory::Layout;

/// A request's slot in the low half, and that slot's generation in the high half. It is only
/// ever given to the pool that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) u64);

/// The right to use a request's memory, until it is given to [`Requests::release`].
#[must_use = "a request ends only when each hold on it is released"]
#[derive(Debug)]
pub(crate) struct Hold(RequestId);

impl Hold {
    #[inline(always)]
    pub fn id(&self) -> RequestId {
        self.0
    }
}

pub(crate) struct Request {
    id: RequestId,
    holds: u32,
    /// The peers that have stopped answering while they could reach the layout.
    set_aside: u32,
    phase: Phase,
    ending: Ending,
    /// What the front end is to be told when it ends.
    notice: Option<usize>,
    pub mode: Mode,
    pub layout: Layout,
    pub stage: Stage,
    pub report: Report,
    pub error: Option<Error>,
    /// For a receive or a claim, the tags that it accepts.
    pub tags: Tags,
    /// A message that it has claimed, or that waits for its gate.
    pub message: Option<Box<Unexpected>>,
    /// Its hold, while it has a message or a peer's get in hand and waits for its gate.
    pub parked: Option<Hold>,
    /// The peer whose next flush reports a failure that nobody collects.
    pub flushed_by: Option<PeerKey>,
    sequel: Sequel,
    waker: Option<Waker>,
    /// What the layout points into, once no caller will collect it.
    keep: Option<Box<dyn Send>>,
}

/// Whether a request's caller can collect it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// After a GPU's time-out this is so while holds remain.
    Ended,
    /// Its caller gets the sequel's verdict, and the operation goes on unaffected.
    Overdue,
}

/// What a request's end takes, beside setting its phase.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Plain,
    Notice,
    /// A turn in the queue of those that are finishing.
    Sequel,
}

/// What a request can do with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Its layout can be used now.
    Ready,
    /// It waits for copies that the application has queued on a GPU.
    Gated,
    /// It waits for GPU work that the application has named.
    GatedByName,
    /// It takes a message whole, for the application to receive later, or a peer.
    Claim,
}

/// Where a request can be taken back from. One that has moved on is just not found there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    UnderWay,
    Posted(Queue, Ticket),
    /// In its peer's order.
    Waiting(PeerKey, Ticket),
    /// In its peer's pending queue.
    Pending(PeerKey, Ticket),
    /// With its tag.
    Announced(PeerKey, SendId, u64),
    Reading(PeerKey, Ticket),
    /// It waits for its endpoint to end.
    Watching(PeerKey, Ticket),
    /// With its listener.
    Accepting(u64, Ticket),
}

/// What a request found out.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// A message's tag, or the value that an atomic fetched.
    pub word: u64,
    /// A message's length.
    pub length: usize,
    /// Who sent it.
    pub sender: WorkerId,
    /// What brought it.
    pub protocol: Protocol,
}

impl Report {
    pub(crate) const EMPTY: Self =
        Self { word: 0, length: 0, sender: WorkerId::PLACEHOLDER, protocol: Protocol::Eager };

    /// That of a message which has not been received yet.
    #[inline]
    pub fn of(message: &Unexpected) -> Self {
        Self { word: message.tag, length: message.length(), sender: message.sender, ..Self::EMPTY }
    }
}

impl Request {
    fn vacant(id: RequestId) -> Self {
        Self {
            id,
            holds: 0,
            set_aside: 0,
            phase: Phase::Running,
            ending: Ending::Plain,
            notice: None,
            mode: Mode::Ready,
            layout: Layout::EMPTY,
            stage: Stage::UnderWay,
            report: Report::EMPTY,
            error: None,
            tags: Tags::ANY,
            message: None,
            parked: None,
            flushed_by: None,
            sequel: Sequel::default(),
            waker: None,
            keep: None,
        }
    }

    #[inline(always)]
    pub fn is_gated(&self) -> bool {
        matches!(self.mode, Mode::Gated | Mode::GatedByName)
    }

    /// Whether a message's bytes can go into its layout now.
    #[inline(always)]
    pub fn takes_bytes(&self) -> bool {
        self.mode == Mode::Ready && self.error.is_none()
    }

    /// Whether it would end well if its holder let go.
    pub fn has_succeeded_but_for_one_hold(&self) -> bool {
        self.holds == 1 && self.error.is_none()
    }

    /// Whether no caller will collect it.
    pub fn is_unowned(&self) -> bool {
        self.keep.is_some()
    }

    /// Notes an error. The first one counts.
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    #[inline(always)]
    pub fn sequel(&mut self) -> &mut Sequel {
        self.ending = Ending::Sequel;
        &mut self.sequel
    }
}

#[cold]
pub(crate) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the request was cancelled")
}
