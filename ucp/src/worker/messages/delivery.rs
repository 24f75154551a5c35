//! Giving a message to the receive that it has matched.

use ucp_proto::endpoint::PeerKey;
use ucp_proto::message::Unexpected;
use ucp_proto::rendezvous::Part;
use ucs::error::{Error, ErrorKind};
use ucs::volatile::VolatileSlice;

use crate::request::{Hold, Mode, Report, RequestId};
use crate::worker::movement::local;
use crate::worker::rendezvous::receive as rendezvous;
use crate::worker::state::{Connection, Services};

#[cold]
fn truncated(&Report { word, length, sender, .. }: &Report, room: usize) -> Error {
    let message = format!(
        "the message {word:#x} from worker {sender} has {length} bytes, and the buffer holds {room}"
    );
    Error::new(ErrorKind::Truncated, message)
}

/// `conn` is the connection that the message came by, unless that has ended.
pub(crate) fn deliver(
    cx: &mut Services,
    mut conn: Option<&mut Connection>,
    hold: Hold,
    message: Unexpected,
) {
    let (request, report) = (&mut cx.requests[&hold], Report::of(&message));
    request.report = report;
    if request.mode == Mode::Claim {
        request.message = Some(Box::new(message));
        return cx.requests.release(hold);
    }
    // A message that is lost with its connection gives its receive nothing to wait for.
    if request.is_gated() && (conn.is_some() || message.send().is_none()) {
        if let Some(conn) = conn.filter(|_| message.send().is_some()) {
            conn.parked.add_receive(hold.id());
        }
        (request.message, request.parked) = (Some(Box::new(message)), Some(hold));
        return;
    }
    if let Some(error) = request.error.clone() {
        discard(cx, conn, &message, Some(&error));
    } else if let Some(payload) = message.payload() {
        return copy_payload(cx, conn.map(|conn| conn.key), hold, report, payload.into());
    } else if report.length > request.layout.len() {
        request.error = Some(truncated(&report, request.layout.len()));
        discard(cx, conn.as_deref_mut(), &message, None);
    } else if let Some((send, source)) = message.source() {
        let part = Part { send, source, source_offset: 0, sink_offset: 0, length: report.length };
        rendezvous::start(cx, conn, hold.id(), part);
    }
    cx.requests.release(hold);
}

/// Goes on with a receive whose gate has opened, if it has its message already.
pub(crate) fn resume(cx: &mut Services, mut conn: Option<&mut Connection>, id: RequestId) {
    let request = &mut cx.requests[id];
    if let (Some(hold), Some(message)) = (request.parked.take(), request.message.take()) {
        conn.iter_mut().for_each(|conn| conn.parked.remove(id));
        deliver(cx, conn, hold, *message);
    }
}

/// Copies an eager payload into its receive, and completes that. `peer` is its sender, if that is
/// still connected.
pub(crate) fn copy_payload(
    cx: &mut Services,
    peer: Option<PeerKey>,
    hold: Hold,
    report: Report,
    payload: VolatileSlice<'_>,
) {
    let request = &mut cx.requests[&hold];
    let (room, is_host) = (request.layout.len(), request.layout.is_host());
    request.report = report;
    if payload.len() > room {
        return cx.requests.release_with(hold, Err(truncated(&report, room)));
    }
    let uploaded = match peer {
        Some(peer) if !is_host => local::upload(cx, peer, hold, payload),
        _ => Err(hold),
    };
    if let Err(hold) = uploaded {
        let result = local::write(cx, &hold, 0, payload);
        cx.requests.release_with(hold, result);
    }
}

/// Lets go of a message unread. Its sender gets `error`, if it is still waiting.
pub(crate) fn discard(
    cx: &mut Services,
    conn: Option<&mut Connection>,
    message: &Unexpected,
    error: Option<&Error>,
) {
    if let (Some(conn), Some(send)) = (conn, message.send()) {
        rendezvous::discard(cx, conn, send, message.length(), error);
    }
}
