//! Connections that have ended with messages or bytes unreceived, and finding an endpoint by its peer.
//!
//! What a connection has left can be received from its own endpoint or from the worker, and never
//! from a later endpoint to the same peer.

use rustc_hash::FxHashMap;

use super::{Engine, PeerKey, PeerRef};
use crate::WorkerId;

#[derive(Default)]
pub(super) struct Leftovers {
    /// Each with the credit that its messages still hold.
    by_endpoint: FxHashMap<PeerKey, (PeerRef, usize)>,
    /// Those that were their peers' latest connections.
    latest: FxHashMap<WorkerId, PeerKey>,
    /// Earlier ones with unread bytes, which only a handle that exists already can read.
    superseded: Vec<PeerKey>,
}

impl Leftovers {
    pub fn insert(&mut self, endpoint: &PeerRef, credit: usize) {
        if credit > 0 {
            self.by_endpoint.insert(endpoint.key, (endpoint.clone(), credit));
            self.latest.insert(endpoint.id, endpoint.key);
        }
    }

    /// Accounts for a message of an ended connection that has left its queue.
    pub fn release(&mut self, key: PeerKey, credit: usize) {
        let Some((endpoint, held)) = self.by_endpoint.get_mut(&key) else { return };
        *held = held.saturating_sub(credit);
        if *held == 0 {
            if self.latest.get(&endpoint.id) == Some(&key) {
                self.latest.remove(&endpoint.id);
            }
            self.by_endpoint.remove(&key);
        }
    }

    fn endpoint(&self, key: PeerKey) -> Option<&PeerRef> {
        self.by_endpoint.get(&key).map(|(endpoint, _)| endpoint)
    }

    /// A peer's latest connection, if that has left something and the application never had it.
    pub fn unseen(&self, peer: WorkerId) -> Option<PeerKey> {
        let endpoint = self.endpoint(*self.latest.get(&peer)?)?;
        (!endpoint.was_given_out()).then_some(endpoint.key)
    }
}

impl Engine {
    /// The endpoint to a peer that is connected. For one that is not any more, it leads to what that
    /// has left.
    pub fn endpoint_to(&self, id: WorkerId) -> PeerRef {
        let key = self.peers.find(id).or_else(|| self.leftovers.latest.get(&id).copied());
        self.endpoint_at(key.unwrap_or_default(), id)
    }

    /// The application's handle on one connection to the worker `id`, which may have ended.
    pub fn endpoint_at(&self, key: PeerKey, id: WorkerId) -> PeerRef {
        let known = self.peers.handle(key).or_else(|| self.leftovers.endpoint(key));
        known.map_or_else(|| PeerRef::gone(key, id), PeerRef::give_out)
    }

    /// Notes that a peer has connected again, and frees the bytes that nobody can read any more.
    pub(super) fn supersede(&mut self, peer: WorkerId) {
        /// The clones of a handle that are the engine's own: the one here, and its stream's.
        const OWN_CLONES: usize = 2;
        let Some(key) = self.leftovers.latest.remove(&peer) else { return };
        for key in std::mem::take(&mut self.leftovers.superseded).into_iter().chain([key]) {
            let is_held = self.leftovers.endpoint(key).is_some_and(|it| it.clones() > OWN_CLONES);
            match self.streams.has_readers(key) {
                None => {}
                Some(false) if !is_held => self.discard_stream(key),
                Some(_) => self.leftovers.superseded.push(key),
            }
        }
    }
}
