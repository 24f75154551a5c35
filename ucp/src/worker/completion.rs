//! What follows when an operation of a transport ends, and when a request does.

use ucp_proto::drain::Reason;
use ucp_proto::endpoint::PeerKey;
use ucp_proto::order::Role;
use ucp_proto::rendezvous::atp;
use ucp_proto::wire::{Frame, Kind};
use ucs::error::{ErrorKind, Result};

use super::messages::{delivery, sequence, streams};
use super::rendezvous::{pieces, receive, staging};
use super::rma::{atomics, initiator, single_run, target};
use super::state::{Connection, Inbox, Next, Peers, Resume, Services, Step, Task, gone};
use super::{closing, order};
use crate::request::{Hold, Mode, RequestId, Then};

/// Goes on from all the operations and requests that have ended. It calls no transport that carries
/// messages, so it may run while one of those reports events.
#[inline]
pub(crate) fn run(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox) {
    loop {
        if let Some((step, result)) = cx.operations.next_finished() {
            end_step(cx, peers, inbox, step, result);
        } else if let Some(id) = cx.requests.next_finishing() {
            end_request(cx, peers, inbox, id);
        } else {
            return;
        }
        cx.events += 1;
    }
}

fn end_step(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    step: Step,
    result: Result<()>,
) {
    let Step { peer: key, hold, is_copy, next } = step;
    if !peers.draining.is_empty()
        && let Some(draining) = peers.draining.get_mut(&key)
    {
        draining.copies -= usize::from(is_copy);
        cx.defer(Task::Drain(key));
    }
    let mut conn = peers.connection(key);
    conn.iter_mut().for_each(|conn| conn.copies -= usize::from(is_copy));
    match (next, hold, conn) {
        (Next::Gate(id, resume), ..) => open_gate(cx, peers, inbox, (key, id), resume, result),
        (Next::Release, Some(hold), _) => cx.requests.release_with(hold, result),
        (Next::Uploaded { .. }, Some(hold), _) => {
            cx.uploads -= 1;
            cx.requests.release_with(hold, result);
        }
        (Next::KeysChecked(attempt), Some(hold), Some(conn)) if result.is_ok() => {
            initiator::copy(cx, conn, hold, attempt)
        }
        (Next::KeysChecked(attempt) | Next::Accessed(attempt), Some(hold), conn) => {
            initiator::end(cx, conn, hold, *attempt, result)
        }
        (Next::Posted { direction, region, offset, _registration }, Some(hold), conn) => {
            drop(_registration);
            single_run::end(cx, conn, hold, (direction, region, offset), result)
        }
        (Next::Atomic(by_nic), Some(hold), conn) => {
            atomics::on_fetched(cx, conn, hold, by_nic, result)
        }
        (next, hold, conn) => {
            // If the connection has ended, the request has that error already.
            if let Some(conn) = conn {
                continue_rendezvous(cx, conn, next, result);
            }
            hold.into_iter().for_each(|hold| cx.requests.release(hold));
        }
    }
}

#[inline]
fn continue_rendezvous(cx: &mut Services, conn: &mut Connection, next: Next, result: Result<()>) {
    match next {
        Next::Read(id) => receive::end(cx, conn, id, result),
        Next::Written(receive) => conn.post(cx, atp(receive, result.err().as_ref())),
        Next::Landed { receive, length, .. } => {
            pieces::on_landed(cx, conn, receive, length, result)
        }
        Next::Unstage { receive, length, number } => {
            conn.post(cx, Frame::new(Kind::Unstaged, number));
            pieces::on_landed(cx, conn, receive, length, result);
        }
        Next::Fetched { receive, number, gathered } => {
            conn.post(cx, Frame::new(Kind::Unstaged, number));
            continue_rendezvous(cx, conn, Next::Placed(receive, gathered), result);
        }
        Next::Placed(id, gathered) if result.is_ok() => pieces::upload(cx, conn, id, *gathered),
        Next::Placed(id, _) => receive::end(cx, conn, id, result),
        Next::Filled { number, buffer } => staging::on_filled(cx, conn, number, *buffer, result),
        Next::PieceSent(number) => {
            staging::free(cx, conn, number);
            staging::fill(cx, conn);
        }
        Next::Release
        | Next::Uploaded { .. }
        | Next::KeysChecked(_)
        | Next::Accessed(_)
        | Next::Posted { .. }
        | Next::Atomic(_)
        | Next::Gate(..) => {
            unreachable!("these steps are no part of a rendezvous")
        }
    }
}

fn open_gate(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    (key, id): (PeerKey, RequestId),
    resume: Resume,
    result: Result<()>,
) {
    let Some(request) = cx.requests.running(id) else { return };
    request.mode = Mode::Ready;
    result.unwrap_or_else(|error| request.fail(error));
    match resume {
        Resume::Order => cx.defer(Task::Advance(key)),
        Resume::Stream => streams::feed(cx, peers, inbox, key),
        Resume::Receive => {
            let origin = request.message.as_ref().map(|message| message.origin);
            delivery::resume(cx, origin.and_then(|origin| peers.connection(origin)), id);
        }
        Resume::Reply(_) | Resume::Answer => {
            if let (Some(conn), Some(hold)) = (peers.connection(key), request.parked.take()) {
                conn.parked.remove(id);
                match resume {
                    Resume::Reply(cookie) => target::reply(cx, conn, hold, cookie),
                    _ => cx.requests.release(hold),
                }
            }
        }
    }
}

/// Sees to the sequel of a request whose last hold has gone.
fn end_request(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, id: RequestId) {
    sequence::leave(cx, peers, inbox, id);
    if send_notification(cx, peers, id) {
        return;
    }
    leave_order(cx, peers, id);
    let request = &mut cx.requests[id];
    if let Some(then) = request.sequel().then.take() {
        let result = request.error.clone().map_or(Ok(()), Err);
        run_then(cx, peers, inbox, then, result);
    }
    cx.requests.end(id);
}

/// True says that the request is an access that now waits for its notification.
#[inline]
fn send_notification(cx: &mut Services, peers: &mut Peers, id: RequestId) -> bool {
    let request = &mut cx.requests[id];
    let Some(notification) =
        request.sequel().notification.take().filter(|_| request.error.is_none())
    else {
        return false;
    };
    let Some((key, position)) = &mut request.sequel().position else { return false };
    let key = *key;
    let Some((order, conn)) = peers
        .get_mut(key)
        .and_then(|peer| Some((&mut peer.order, peer.connection.as_deref_mut()?)))
    else {
        request.fail(gone());
        return false;
    };
    // The message may wait for a receive, which must not hold up other accesses.
    if order.stop_asking(position) {
        cx.defer(Task::Advance(key));
    }
    let hold: Hold = cx.requests.hold(id);
    initiator::notify(cx, conn, hold, *notification);
    true
}

#[inline]
fn leave_order(cx: &mut Services, peers: &mut Peers, id: RequestId) {
    let request = &mut cx.requests[id];
    let Some((key, position)) = request.sequel().position.take() else { return };
    let Some(peer) = peers.get_mut(key) else { return };
    if let Some(error) = request.error.clone().filter(|error| error.kind() != ErrorKind::Cancelled)
    {
        if request.is_unowned() {
            peer.order.keep_for_flush(&error);
        }
        // The caller of a blocking write sees its failure before it starts another.
        if position.role() == Role::Write && request.layout.owned {
            order::reset_stream(cx, peer, &error);
        }
    }
    if peer.order.leave(position) {
        cx.defer(Task::Advance(key));
    }
    peers.unfinished -= 1;
}

fn run_then(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    then: Then,
    result: Result<()>,
) {
    let (key, answer) = match then {
        Then::Close(key) => {
            let reason = Reason::Closed(cx.config().close_timeout);
            return closing::end(cx, peers, inbox, key, (reason, closing::closed_here()));
        }
        Then::EndAccess(access) => return cx.requests.release_with(access, result),
        Then::EndPut(key) => {
            return peers.connection(key).into_iter().for_each(|conn| conn.open_puts -= 1);
        }
        Then::AnswerGet(..) if result.is_ok() => return,
        Then::Answer(key, cookie) | Then::AnswerGet(key, cookie) => {
            (key, Frame::answer(cookie, &result.map(|()| 0)))
        }
    };
    if let Some(conn) = peers.connection(key) {
        conn.post(cx, answer);
    }
}
