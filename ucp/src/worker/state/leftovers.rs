//! The connections that have ended with messages or bytes unreceived.
//!
//! What a connection has left can be received from its own endpoint or from the worker, and never
//! from a later endpoint to the same peer.

use rustc_hash::{FxHashMap, FxHashSet};
use ucp_proto::credit::Budget;
use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::wire::WorkerId;

/// What an ended connection costs beside its messages: its entry here, its error and its counters.
const OVERHEAD: usize = 512;

/// What a connection that has ended has left unreceived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leftover {
    /// The worker that sent it.
    pub peer: WorkerId,
    /// Its tagged messages.
    pub messages: usize,
    /// Its active messages.
    pub active_messages: usize,
    /// The unread bytes of its stream.
    pub stream_bytes: usize,
    /// How much of `UCX_MAX_UNRECEIVED` all of that takes.
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Leftovers {
    /// Each with the bytes of the budget that its messages hold.
    by_connection: FxHashMap<PeerKey, (PeerRef, usize)>,
    by_peer: FxHashMap<WorkerId, FxHashSet<PeerKey>>,
    /// Those that were their peers' latest connections.
    pub latest: FxHashMap<WorkerId, PeerKey>,
    /// Earlier ones with unread bytes, which only a handle that exists already can read.
    pub superseded: Vec<PeerKey>,
}

impl Leftovers {
    pub fn insert(&mut self, endpoint: &PeerRef, bytes: usize, budget: &mut Budget) {
        if bytes > 0 {
            budget.charge_leftover(OVERHEAD);
            self.by_connection.insert(endpoint.key, (endpoint.clone(), bytes));
            self.by_peer.entry(endpoint.id).or_default().insert(endpoint.key);
            self.latest.insert(endpoint.id, endpoint.key);
        }
    }

    /// Accounts for a message that has left its queue.
    pub fn release(&mut self, key: PeerKey, bytes: usize, budget: &mut Budget) {
        let Some((endpoint, held)) = self.by_connection.get_mut(&key) else { return };
        *held -= bytes;
        budget.release_leftover(bytes);
        if *held == 0 {
            if self.latest.get(&endpoint.id) == Some(&key) {
                self.latest.remove(&endpoint.id);
            }
            if self
                .by_peer
                .get_mut(&endpoint.id)
                .is_some_and(|keys| keys.remove(&key) && keys.is_empty())
            {
                self.by_peer.remove(&endpoint.id);
            }
            self.by_connection.remove(&key);
            budget.release_leftover(OVERHEAD);
        }
    }

    pub fn endpoint(&self, key: PeerKey) -> Option<&PeerRef> {
        self.by_connection.get(&key).map(|(endpoint, _)| endpoint)
    }

    /// Each connection, with the bytes of the budget that it takes.
    pub fn iter(&self) -> impl Iterator<Item = (&PeerRef, usize)> {
        self.by_connection.values().map(|(endpoint, bytes)| (endpoint, bytes + OVERHEAD))
    }

    /// The connections to `peer` that have left something.
    pub fn of(&self, peer: WorkerId) -> Vec<PeerKey> {
        self.by_peer.get(&peer).into_iter().flatten().copied().collect()
    }

    /// A peer's latest connection, if that has left something and the application never had it.
    pub fn unseen(&self, peer: WorkerId) -> Option<PeerKey> {
        let endpoint = self.endpoint(*self.latest.get(&peer)?)?;
        (!endpoint.was_given_out()).then_some(endpoint.key)
    }
}
