//! The receives that await a message, and the messages that await a receive.

use rustc_hash::FxHashMap;
use ucp_proto::endpoint::PeerKey;
use ucp_proto::matching::{Matcher, Tags};
use ucp_proto::message::{Queue, Unexpected};
use ucp_proto::stream::Stream;

use super::Leftovers;
use crate::request::{Hold, RequestId, Sequence};

pub(crate) struct Inbox {
    pub tagged: Matcher<Hold, Unexpected>,
    pub active: Matcher<Hold, Unexpected>,
    /// The incoming streams that are in use or have unread bytes.
    pub streams: FxHashMap<PeerKey, Stream<Hold>>,
    pub sequences: Sequences,
    pub leftovers: Leftovers,
    /// The box of a claimed eager message that is done with, for the next.
    pub spare: Option<Box<Unexpected>>,
    /// Whether the worker closes, so that nothing can be received any more.
    pub is_closed: bool,
}

/// The runs of receives that must end in order.
#[derive(Default)]
pub(crate) struct Sequences {
    /// The last member of each that has any.
    pub last: FxHashMap<(PeerKey, Sequence), RequestId>,
    /// The messages that were dropped last, so that many receives which fail alike search once.
    pub dropped: Option<(PeerKey, Queue, Tags)>,
}

impl Sequences {
    /// Whether a receive that was matched now would have to wait for an earlier one.
    #[inline(always)]
    pub fn is_busy(&self, origin: PeerKey, sequence: Sequence) -> bool {
        !self.last.is_empty() && self.last.contains_key(&(origin, sequence))
    }
}

impl Inbox {
    /// `seed` is random.
    pub fn new(seed: u64) -> Self {
        Self {
            tagged: Matcher::new(seed),
            active: Matcher::new(seed),
            streams: FxHashMap::default(),
            sequences: Sequences::default(),
            leftovers: Leftovers::default(),
            spare: None,
            is_closed: false,
        }
    }

    #[inline(always)]
    pub fn matcher(&mut self, queue: Queue) -> &mut Matcher<Hold, Unexpected> {
        match queue {
            Queue::Tagged => &mut self.tagged,
            Queue::Active => &mut self.active,
        }
    }
}
