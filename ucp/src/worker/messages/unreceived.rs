//! The accounts of queued messages, and telling senders of those that will not be received.

use ucp_proto::message::Unexpected;
use ucp_proto::wire::Frame;
use ucs::error::{Error, ErrorKind};

use super::{arrival, delivery};
use crate::worker::rendezvous::receive::refusal;
use crate::worker::state::{Connection, Inbox, Leftovers, Services};

pub(crate) fn worker_closed() -> Error {
    Error::new(ErrorKind::Closed, "the peer's worker closed without receiving the message")
}

/// Gives back what a message that has left its queue held of the budget. `conn` is the connection
/// that it came by, unless that has ended.
pub(crate) fn release(
    cx: &mut Services,
    leftovers: &mut Leftovers,
    conn: Option<&mut Connection>,
    message: &Unexpected,
) {
    match conn {
        None => leftovers.release(message.origin, message.charge(), &mut cx.budget),
        Some(conn) if message.send().is_some() => {
            conn.receive_credit.free_announcement(message.weight(), &mut cx.budget)
        }
        Some(conn) => {
            if conn.receive_credit.dequeue(message.charge(), &mut cx.budget) {
                arrival::return_credit(cx, conn);
            }
        }
    }
}

/// As [`release`], for one that a receive has matched, which a synchronous sender waits to hear.
pub(crate) fn on_matched(
    cx: &mut Services,
    leftovers: &mut Leftovers,
    mut conn: Option<&mut Connection>,
    message: &Unexpected,
) {
    release(cx, leftovers, conn.as_deref_mut(), message);
    tell_of_match(cx, conn, message);
}

pub(crate) fn tell_of_match(
    cx: &mut Services,
    conn: Option<&mut Connection>,
    message: &Unexpected,
) {
    if let (Some(conn), Some(cookie)) = (conn, message.cookie()) {
        conn.post(cx, Frame::answer(cookie, &Ok(0)));
    }
}

/// As [`release`], for one that is dropped since the worker closes.
#[cold]
pub(crate) fn turn_away(
    cx: &mut Services,
    leftovers: &mut Leftovers,
    mut conn: Option<&mut Connection>,
    message: &Unexpected,
) {
    release(cx, leftovers, conn.as_deref_mut(), message);
    delivery::discard(cx, conn.as_deref_mut(), message, Some(&worker_closed()));
    if let (Some(conn), Some(cookie)) = (conn, message.cookie()) {
        conn.post(cx, Frame::answer(cookie, &Err(worker_closed())));
    }
}

/// Fails the send of a message with `unread` bytes, if that waits for its receive. The message stays
/// queued, so that its receive fails too and does not get the next one in its place.
#[cold]
pub(crate) fn refuse(
    cx: &mut Services,
    conn: &mut Connection,
    message: &Unexpected,
    unread: usize,
) {
    let answer = message.cookie().map(|cookie| Frame::answer(cookie, &Err(refusal())));
    let ats = message.send().and_then(|send| conn.receiver.refuse(send, unread, &refusal()));
    if let Some(frame) = answer.or(ats) {
        conn.post(cx, frame);
    }
}

/// Refuses all that is queued from a connection, once both sides close: each would otherwise wait
/// for the other to receive.
pub(crate) fn refuse_all(cx: &mut Services, inbox: &mut Inbox, conn: &mut Connection) {
    for matcher in [&mut inbox.tagged, &mut inbox.active] {
        for message in matcher.messages_of(conn.origin) {
            refuse(cx, conn, message, message.length());
        }
    }
    for (segment, unread) in
        inbox.streams.get(&conn.key).into_iter().flat_map(|stream| stream.unread())
    {
        refuse(cx, conn, segment, unread);
    }
}
