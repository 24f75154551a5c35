//! What ended connections have left: finding it, counting it and dropping it.

use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::message::{Queue, Unexpected};
use ucp_proto::wire::WorkerId;
use ucs::error::{Error, ErrorKind};

use super::{streams, unreceived};
use crate::worker::state::{Inbox, Leftover, Peers, Services};

/// The endpoint to a peer that is connected. For one that is not any more, it leads to what that has left.
pub(crate) fn endpoint_to(peers: &Peers, inbox: &Inbox, id: WorkerId) -> PeerRef {
    let key = peers.find(id).or_else(|| inbox.leftovers.latest.get(&id).copied());
    endpoint_at(peers, inbox, key.unwrap_or_default(), id)
}

/// The application's handle on one connection to the worker `id`, which may have ended.
pub(crate) fn endpoint_at(peers: &Peers, inbox: &Inbox, key: PeerKey, id: WorkerId) -> PeerRef {
    let known = peers.get(key).map(|peer| &peer.endpoint).or_else(|| inbox.leftovers.endpoint(key));
    known.map_or_else(|| PeerRef::new(key, id), PeerRef::give_out)
}

/// Keeps what a connection that has just ended has queued, which holds `bytes` of the budget.
pub(crate) fn keep(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    endpoint: &PeerRef,
    bytes: usize,
) {
    inbox.leftovers.insert(endpoint, bytes, &mut cx.budget);
    // An announcement has lost its bytes, and stays only so that no receive gets past it unawares.
    // Past the budget it goes, unless an eager message follows it.
    if bytes > 0 && cx.budget.is_full() {
        for queue in [Queue::Tagged, Queue::Active] {
            let is_eager: Vec<bool> = inbox
                .matcher(queue)
                .messages_of(endpoint.key.into())
                .map(|it| it.send().is_none())
                .collect();
            let mut kept =
                0..is_eager.iter().rposition(|&is_eager| is_eager).map_or(0, |last| last + 1);
            drop_messages(cx, inbox, (queue, endpoint.key), |_| kept.next().is_none());
        }
        let stream = inbox.streams.get(&endpoint.key);
        if stream.is_some_and(|it| {
            it.unread().next().is_some() && it.unread().all(|(segment, _)| segment.send().is_some())
        }) {
            endpoint.set_read_error(endpoint.error());
        }
    }
    streams::feed(cx, peers, inbox, endpoint.key);
}

fn drop_messages(
    cx: &mut Services,
    inbox: &mut Inbox,
    (queue, key): (Queue, PeerKey),
    unwanted: impl FnMut(&Unexpected) -> bool,
) {
    for message in inbox.matcher(queue).take_messages_if(key.into(), unwanted) {
        unreceived::release(cx, &mut inbox.leftovers, None, &message);
    }
}

/// Drops what is unread of an ended connection's stream. Reads then fail, so that none sees a hole.
fn drop_stream(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, key: PeerKey) {
    if let Some(stream) = inbox.streams.get(&key) {
        let error = Error::new(ErrorKind::Closed, "the rest of the stream was discarded");
        stream.endpoint.set_read_error(error);
        streams::feed(cx, peers, inbox, key);
    }
}

pub(crate) fn list(inbox: &mut Inbox) -> Vec<Leftover> {
    let Inbox { leftovers, tagged, active, streams, .. } = inbox;
    let describe = |(endpoint, bytes): (&PeerRef, usize)| Leftover {
        peer: endpoint.id,
        messages: tagged.messages_of(endpoint.key.into()).count(),
        active_messages: active.messages_of(endpoint.key.into()).count(),
        stream_bytes: streams
            .get(&endpoint.key)
            .map_or(0, |it| it.unread().map(|(_, unread)| unread).sum()),
        bytes,
    };
    leftovers.iter().map(describe).collect()
}

/// Drops all that the ended connections to `peer` have left.
pub(crate) fn discard(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, peer: WorkerId) {
    for key in inbox.leftovers.of(peer) {
        drop_messages(cx, inbox, (Queue::Tagged, key), |_| true);
        drop_messages(cx, inbox, (Queue::Active, key), |_| true);
        drop_stream(cx, peers, inbox, key);
    }
}

/// Notes that a peer has connected again, and frees the bytes that nobody can read any more.
pub(crate) fn supersede(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, peer: WorkerId) {
    /// The clones of a handle that are the worker's own: its leftover's, and its stream's.
    const OWN_CLONES: usize = 2;
    let Some(key) = inbox.leftovers.latest.remove(&peer) else { return };
    for key in std::mem::take(&mut inbox.leftovers.superseded).into_iter().chain([key]) {
        match inbox.streams.get(&key) {
            None => {}
            Some(stream) if stream.has_reads() || stream.endpoint.clones() > OWN_CLONES => {
                inbox.leftovers.superseded.push(key);
            }
            Some(_) => drop_stream(cx, peers, inbox, key),
        }
    }
}
