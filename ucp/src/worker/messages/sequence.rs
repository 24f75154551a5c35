//! Keeps a receive from getting past a message that was lost, and a read past bytes that were.
//!
//! A rendezvous can fail long after it was matched, when later messages have arrived whole. So the
//! receives of one tag on one connection end in the order in which they were matched, and so do the
//! reads of one stream. If one's bytes are lost, those behind it fail too.

use std::collections::hash_map::Entry;

use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::matching::{Filter, Tags};
use ucp_proto::message::{Queue, Unexpected};
use ucs::error::{Error, ErrorKind};

use super::{delivery, unreceived};
use crate::request::{Hold, Member, Mode, RequestId, Sequence};
use crate::worker::state::{Connection, Inbox, Peers, Sequences, Services, Task};

/// Has a request end no earlier than the last member of a sequence, unless it is one already.
pub(crate) fn join(
    cx: &mut Services,
    sequences: &mut Sequences,
    id: RequestId,
    (origin, sequence): (PeerKey, Sequence),
    endpoint: Option<&PeerRef>,
) {
    let member = &mut cx.requests[id].sequel().member;
    if member.is_some() {
        return;
    }
    *member =
        Some(Box::new(Member { origin, sequence, successor: None, endpoint: endpoint.cloned() }));
    if let Some(last) = sequences.last.insert((origin, sequence), id) {
        let hold = cx.requests.hold(id);
        let predecessor = cx.requests[last].sequel().member.as_mut();
        predecessor.expect("a request leaves the table with its sequence").successor = Some(hold);
    }
}

/// Puts a receive that has just matched an eager message behind those still under way, if any are.
#[inline(never)]
pub(crate) fn follow(
    cx: &mut Services,
    sequences: &mut Sequences,
    id: RequestId,
    place: (PeerKey, Sequence),
) {
    // A claim takes no bytes yet, and work that a receive was told to wait for could in turn wait
    // for a later receive.
    if sequences.is_busy(place.0, place.1)
        && matches!(cx.requests[id].mode, Mode::Ready | Mode::Gated)
    {
        join(cx, sequences, id, place, None);
    }
}

/// Delivers any message to the receive or the claim that has just matched it, and has that take its
/// place in the sequence.
pub(crate) fn deliver_in_order(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: Option<&mut Connection>,
    hold: Hold,
    queue: Queue,
    message: Unexpected,
) {
    let (id, place) = (hold.id(), (message.origin, Sequence::Messages(queue, message.tag)));
    let mode = cx.requests[id].mode;
    match mode {
        Mode::Claim => {
            on_claimed(cx, inbox, conn.is_some(), (queue, cx.requests[id].tags), &message)
        }
        Mode::GatedByName => watch_for_loss(cx, id, &message),
        Mode::Ready | Mode::Gated => follow(cx, &mut inbox.sequences, id, place),
    }
    let may_be_lost = message.send().is_some() && matches!(mode, Mode::Ready | Mode::Gated);
    let own = cx.requests.hold(id);
    delivery::deliver(cx, conn, hold, message);
    // A rendezvous that has succeeded at once has nobody to hold up.
    if may_be_lost && !cx.requests[id].has_succeeded_but_for_one_hold() {
        join(cx, &mut inbox.sequences, id, place, None);
    }
    cx.requests.release(own);
}

/// A claim of a message that is lost already succeeds, but is the last of its kind.
pub(crate) fn on_claimed(
    cx: &mut Services,
    inbox: &mut Inbox,
    is_connected: bool,
    (queue, tags): (Queue, Tags),
    message: &Unexpected,
) {
    if message.send().is_some() && !is_connected {
        drop_followers(cx, inbox, message.origin, queue, tags);
    }
}

/// For a receive whose turn the application decides: it holds up no other, but its loss counts.
pub(crate) fn watch_for_loss(cx: &mut Services, id: RequestId, message: &Unexpected) {
    if let Some(queue) = message.announced_in() {
        let (origin, sequence) = (message.origin, Sequence::Messages(queue, message.tag));
        let member = Member { origin, sequence, successor: None, endpoint: None };
        cx.requests[id].sequel().member = Some(Box::new(member));
    }
}

/// Lets the next member end, now that the outcome of a request is known.
#[inline]
pub(crate) fn leave(cx: &mut Services, peers: &Peers, inbox: &mut Inbox, id: RequestId) {
    let request = &mut cx.requests[id];
    let Some(member) = request.sequel().member.take() else { return };
    let tags = request.tags;
    let loss =
        request.error.clone().filter(|error| pass_on(cx, peers, inbox, (&member, tags), error));
    if let Some(next) = member.successor {
        if loss.is_some() {
            cx.requests[&next].error = loss;
        }
        cx.requests.release(next);
    } else if let Entry::Occupied(last) =
        inbox.sequences.last.entry((member.origin, member.sequence))
        && *last.get() == id
    {
        last.remove();
    }
}

/// Passes the error of a member on to all that is queued behind it if its bytes are lost, and says
/// whether they are.
#[cold]
fn pass_on(
    cx: &mut Services,
    peers: &Peers,
    inbox: &mut Inbox,
    (member, tags): (&Member, Tags),
    error: &Error,
) -> bool {
    match (member.sequence, &member.endpoint) {
        (_, Some(endpoint)) => {
            endpoint.set_read_error(error.clone());
            cx.defer(Task::FeedStream(endpoint.key));
        }
        (Sequence::Messages(queue, _), None)
            if error.kind() != ErrorKind::Truncated && peers.get(member.origin).is_none() =>
        {
            drop_followers(cx, inbox, member.origin, queue, tags);
        }
        // While its connection lasts, a message that fails is not lost unseen: its sender is told.
        _ => return false,
    }
    true
}

/// Drops the messages of an ended connection that a receive of `tags` would get next.
#[cold]
fn drop_followers(cx: &mut Services, inbox: &mut Inbox, origin: PeerKey, queue: Queue, tags: Tags) {
    if inbox.sequences.dropped.replace((origin, queue, tags)) != Some((origin, queue, tags)) {
        for follower in
            inbox.matcher(queue).take_messages(Filter { tags, origin: Some(origin.into()) })
        {
            unreceived::release(cx, &mut inbox.leftovers, None, &follower);
        }
    }
}
