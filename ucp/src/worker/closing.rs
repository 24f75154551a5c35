//! Closing a connection, and ending one for any reason. What is then left of it goes on to
//! [drain](super::draining).

use std::sync::Arc;

use ucp_proto::drain::{Drain, Reason};
use ucp_proto::endpoint::{Closed, PeerKey};
use ucp_proto::matching::{Filter, Tags};
use ucp_proto::stream;
use ucp_proto::wire::{Frame, Kind};
use ucs::error::{Error, ErrorKind};

use super::messages::{leftovers, streams, unreceived};
use super::order;
use super::state::{
    AccessLane, Connection, Destination, Draining, Inbox, Outgoing, Peer, Peers, Piece, Services,
    Task,
};
use crate::clock;
use crate::memory::{ClaimWord, Layout};
use crate::request::{Hold, Mode, Then};

pub(crate) fn closed_here() -> Error {
    Error::new(ErrorKind::Closed, "the endpoint was closed")
}

/// What waiting for an endpoint's end gives, if it has ended with `error`.
pub(crate) fn outcome_for_watchers(error: &Error) -> Result<(), Error> {
    if error.kind() == ErrorKind::Closed { Ok(()) } else { Err(error.clone()) }
}

/// Has a request flush the endpoint, and then close it.
pub(crate) fn close(cx: &mut Services, inbox: &mut Inbox, peer: &mut Peer, hold: Hold) {
    cx.requests[&hold].sequel().then = Some(Then::Close(peer.endpoint.key));
    peer.is_closing = true;
    peer.order.flush_everything();
    announce_close(cx, inbox, peer);
    order::flush(cx, peer, hold);
}

/// Tells the peer, once it is connected, if this side has begun to close with transfers unfinished.
pub(crate) fn announce_close(cx: &mut Services, inbox: &mut Inbox, peer: &mut Peer) {
    let is_news = |conn: &&mut Box<Connection>| !conn.is_closing && conn.routes.loopback.is_none();
    if let Some(conn) = peer.connection.as_mut().filter(is_news)
        && peer.is_closing
        && peer.order.unfinished() > 0
    {
        conn.is_closing = true;
        conn.post(cx, Frame::new(Kind::Closing, 0));
        if conn.peer_is_closing {
            unreceived::refuse_all(cx, inbox, conn);
        }
    }
}

pub(crate) fn on_closing(cx: &mut Services, inbox: &mut Inbox, conn: &mut Connection) {
    if !std::mem::replace(&mut conn.peer_is_closing, true) && conn.is_closing {
        unreceived::refuse_all(cx, inbox, conn);
    }
}

/// Starts closing every endpoint, now that nothing can be received any more.
pub(crate) fn close_all(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox) {
    inbox.is_closed = true;
    let any = Filter { tags: Tags::ANY, origin: None };
    while let Some(message) =
        inbox.tagged.take_message(any).or_else(|| inbox.active.take_message(any))
    {
        unreceived::turn_away(cx, &mut inbox.leftovers, peers.connection(message.origin), &message);
    }
    for key in inbox.streams.keys().copied().collect::<Vec<_>>() {
        inbox.streams[&key].endpoint.set_read_error(unreceived::worker_closed());
        streams::feed(cx, peers, inbox, key);
    }
    for key in peers.keys() {
        match peers.get_mut(key) {
            Some(peer) if peer.connection.is_some() || !peer.order.is_settled() => {
                let flush = cx.requests.internal(Layout::EMPTY, (), Then::Close(key));
                close(cx, inbox, peer, flush);
            }
            _ => end(cx, peers, inbox, key, (Reason::CutOff, closed_here())),
        }
    }
}

/// Ends a peer's connection for the application. Its requests fail with `error`, apart from those
/// whose memory the peer can reach. It calls no transport.
pub(crate) fn end(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    key: PeerKey,
    (reason, error): (Reason, Error),
) {
    let Some(Peer { connection, endpoint, order, mut watchers, loopback, .. }) = peers.remove(key)
    else {
        return;
    };
    log!(Debug, "the endpoint to worker {} ends: {error}", endpoint.id);
    cx.events += 1;
    cx.is_unsettled = true;
    let has_arrived =
        connection.as_ref().is_some_and(|conn| reason.proves_arrival(conn.send_credit.sent()));
    let is_clean = has_arrived && error.kind() == ErrorKind::Closed && order.is_settled();
    let counters = connection.as_ref().map(|conn| conn.tally.counters()).unwrap_or_default();
    cx.totals.on_end(connection.is_some(), &counters, &error);
    watchers.drain().for_each(|hold| cx.requests.release_with(hold, outcome_for_watchers(&error)));
    endpoint.set_closed(Closed { error: error.clone(), is_clean, counters });
    if let Some(ended) = &mut cx.ended_connections {
        let transport = connection.as_ref().map(|conn| Arc::clone(&conn.lanes.message));
        ended.push((endpoint.clone(), transport));
    }
    let is_writing = order.is_writing();
    let (waiting, flushes) = order.close();
    waiting.for_each(|work| order::fail(cx, work, error.clone()));
    let mut failed = inbox.tagged.withdraw_naming(key.into());
    failed.extend(inbox.active.withdraw_naming(key.into()));
    // With nothing unfinished, the goodbye answers what the last pings asked.
    let mut flushes: Vec<Hold> = flushes.collect();
    if let Some(mut conn) = connection {
        flushes.extend(std::mem::take(&mut conn.questions).into_holds());
        if is_writing {
            conn.pending.push(Outgoing::control(stream::reset(&error)));
        }
        let (draining, unreceived) = dismantle(cx, *conn, (reason, &error), &mut failed);
        peers.draining.insert(key, draining);
        cx.defer(Task::Drain(key));
        leftovers::keep(cx, peers, inbox, &endpoint, unreceived);
    } else {
        cx.introductions.remove(&endpoint.id);
        cx.defer(Task::StopDialling(endpoint.id));
        loopback.into_iter().for_each(|route| cx.defer(Task::Disconnect(route, error.clone())));
        leftovers::keep(cx, peers, inbox, &endpoint, 0);
    }
    failed.into_iter().for_each(|hold| cx.requests.release_with(hold, Err(error.clone())));
    let outcome = if is_clean { Ok(()) } else { Err(error) };
    flushes.into_iter().for_each(|hold| cx.requests.release_with(hold, outcome.clone()));
}

/// Fails every machine of a connection. The holds that can go at once are added to `failed`. It gives
/// what is to drain, and the bytes of the budget that the connection's queued messages hold.
fn dismantle(
    cx: &mut Services,
    mut conn: Connection,
    (reason, error): (Reason, &Error),
    failed: &mut Vec<Hold>,
) -> (Draining, usize) {
    let key = conn.key;
    cx.operations.cancel(|step| step.peer == key, error);
    conn.pending
        .strip()
        .into_iter()
        .for_each(|step| cx.operations.finish(step, Err(error.clone())));
    if let AccessLane::Tried(Ok(route)) = conn.access
        && route != conn.routes.message
    {
        cx.defer(Task::Disconnect(route, error.clone()));
    }
    if let Some(Destination::Receive(hold)) = conn.assembly.map(|assembly| assembly.destination) {
        failed.push(hold);
    }
    for id in conn.parked.into_requests() {
        let request = &mut cx.requests[id];
        (request.message, request.mode) = (None, Mode::Ready);
        failed.extend(request.parked.take());
    }
    failed.extend(conn.notifications.into_iter().map(|(hold, _)| hold));
    let (sources, pieces) = conn.pipeline.close();
    failed.extend(sources.map(|staged| staged.hold));
    // A NIC's keys die here, so only the buffers that the peer maps or a transport sends may still be read.
    let mut staging = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Buffer(buffer) => staging.push(buffer),
            Piece::KeyedBuffer(_) => {}
            Piece::InPlace { hold, .. } => failed.push(hold),
        }
    }
    let (mut lent, mut gpu_writes) = (Vec::new(), false);
    for announced in conn.sender.close() {
        if announced.is_lent { &mut lent } else { &mut *failed }.push(announced.hold);
    }
    for receive in conn.receiver.close() {
        cx.open_receives -= 1;
        let is_lent = receive.is_lent() && !receive.local.claim.is_some_and(ClaimWord::claim);
        gpu_writes |= is_lent && !receive.part.source.class.is_host();
        if is_lent { &mut lent } else { &mut *failed }.push(receive.local.hold);
    }
    lent.iter().for_each(|hold| cx.requests[hold].fail(error.clone()));
    let leases: Vec<_> = conn.leases.into_values().inspect(|lease| lease.revoke()).collect();
    // A peer may still trust borrowed memory, and the copies that a dead one has queued on a GPU end
    // with its driver context, which can outlast its sockets. Those can write host memory too.
    let may_be_in_use =
        |hold: &Hold| !(cx.requests[hold].layout.owned && cx.requests[hold].layout.is_host());
    let lingers =
        gpu_writes || lent.iter().any(may_be_in_use) || leases.iter().any(|lease| !lease.is_over());
    let draining = Draining {
        machine: Drain::new(reason, error, conn.receive_credit.received(), lingers, clock::now()),
        routes: conn.routes,
        error: error.clone(),
        pending: conn.pending,
        copies: conn.copies,
        lent,
        set_aside: Vec::new(),
        leases,
        staging,
    };
    (draining, conn.receive_credit.close(&mut cx.budget))
}
