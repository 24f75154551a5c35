//! Carries out what the machine of [`ucp_proto::stream`] decides.

use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::matching::Ticket;
use ucp_proto::message::Unexpected;
use ucp_proto::rendezvous::Part;
use ucp_proto::stream::{Action, Progress, Stream};
use ucs::error::Result;

use super::{delivery, sequence, unreceived};
use crate::memory::{Gate, Layout};
use crate::request::{Hold, RequestId, Sequence, Stage, cancelled};
use crate::worker::movement::{gates, local};
use crate::worker::rendezvous::receive as rendezvous;
use crate::worker::state::{Connection, Inbox, Peers, Resume, Sequences, Services};

fn stream_of<'a>(inbox: &'a mut Inbox, endpoint: &PeerRef) -> &'a mut Stream<Hold> {
    inbox.streams.entry(endpoint.key).or_insert_with(|| Stream::new(endpoint.clone()))
}

/// Posts a read. Its report's length counts the bytes that it has so far.
pub(crate) fn read(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    endpoint: &PeerRef,
    data: (Layout, Gate),
    exact: bool,
) -> Result<RequestId> {
    let hold = gates::new_request(cx, data, endpoint.key, Resume::Stream)?;
    let id = hold.id();
    cx.requests[id].stage =
        Stage::Reading(endpoint.key, stream_of(inbox, endpoint).post(hold, exact));
    feed(cx, peers, inbox, endpoint.key);
    Ok(id)
}

/// Cancels a read. One that has bytes already ends with those, so that none is lost.
pub(crate) fn cancel(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    key: PeerKey,
    ticket: Ticket,
) {
    let Some(stream) = inbox.streams.get_mut(&key) else { return };
    let Some(hold) = stream.withdraw(ticket) else { return };
    let result = if cx.requests[&hold].report.length == 0 { Err(cancelled()) } else { Ok(()) };
    end_read(cx, &mut inbox.sequences, &stream.endpoint, hold, result);
    feed(cx, peers, inbox, key);
}

/// Takes a message of the stream, which has been charged to the budget.
pub(crate) fn on_segment(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    segment: Unexpected,
) {
    if let Some(useless) = stream_of(inbox, &conn.endpoint).on_segment(segment) {
        unreceived::release(cx, &mut inbox.leftovers, Some(conn), &useless);
        delivery::discard(cx, Some(conn), &useless, None);
    }
    serve(cx, inbox, conn.key, Some(conn), true);
}

pub(crate) fn on_reset(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    outcome: Result<()>,
) {
    stream_of(inbox, &conn.endpoint).on_reset(outcome);
    serve(cx, inbox, conn.key, Some(conn), true);
}

/// Gives the reads what has arrived, and ends those for which nothing more can come.
pub(crate) fn feed(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, key: PeerKey) {
    let is_connected = peers.get(key).is_some();
    serve(cx, inbox, key, peers.connection(key), is_connected);
}

/// `is_connected` also holds while the peer is being dialled.
fn serve(
    cx: &mut Services,
    inbox: &mut Inbox,
    key: PeerKey,
    mut conn: Option<&mut Connection>,
    is_connected: bool,
) {
    let Inbox { streams, sequences, leftovers, .. } = inbox;
    let Some(stream) = streams.get_mut(&key) else { return };
    let (endpoint, place) = (stream.endpoint.clone(), (key, Sequence::Stream));
    cx.is_unsettled = true;
    while let Some(action) = stream.step(is_connected, |hold| progress(cx, hold)) {
        let conn = conn.as_deref_mut();
        match action {
            Action::Move { read, segment, offset, length } => {
                let filled = &mut cx.requests[read].report.length;
                let sink_offset = std::mem::replace(filled, *filled + length);
                if segment.send().is_some() || sequences.is_busy(key, Sequence::Stream) {
                    sequence::join(cx, sequences, read.id(), place, Some(&endpoint));
                }
                if let Some((send, source)) = segment.source() {
                    let part = Part { send, source, source_offset: offset, sink_offset, length };
                    rendezvous::start(cx, conn, read.id(), part);
                } else if let Some(payload) = segment.payload()
                    && let Err(error) =
                        local::write(cx, read, sink_offset, payload[offset..][..length].into())
                {
                    cx.requests[read].fail(error);
                }
            }
            Action::Consumed(segment) => unreceived::release(cx, leftovers, conn, &segment),
            Action::Discard { segment, unread, error } => {
                let mut conn = conn;
                unreceived::release(cx, leftovers, conn.as_deref_mut(), &segment);
                if let (Some(conn), Some(send)) = (conn, segment.send()) {
                    rendezvous::discard(cx, conn, send, unread, Some(&error));
                }
            }
            Action::End(hold, result) => end_read(cx, sequences, &endpoint, hold, result),
        }
    }
    if !is_connected && stream.unread().next().is_none() {
        streams.remove(&key);
    }
}

fn progress(cx: &Services, hold: &Hold) -> Progress {
    let read = &cx.requests[hold];
    Progress {
        filled: read.report.length,
        room: read.layout.len(),
        is_gated: read.is_gated(),
        has_failed: read.error.is_some(),
    }
}

fn end_read(
    cx: &mut Services,
    sequences: &mut Sequences,
    endpoint: &PeerRef,
    hold: Hold,
    result: Result<()>,
) {
    let read = &mut cx.requests[&hold];
    // A transfer into its buffer may outlive this, and must not be cancelled as a read.
    read.stage = Stage::UnderWay;
    // One that has failed with no bytes leaves no hole, whatever becomes of those before it.
    let has_failed = result.is_err() || read.error.is_some();
    let loses_bytes = has_failed && read.report.length > 0;
    if loses_bytes || (!has_failed && sequences.is_busy(endpoint.key, Sequence::Stream)) {
        sequence::join(cx, sequences, hold.id(), (endpoint.key, Sequence::Stream), Some(endpoint));
    }
    cx.requests.release_with(hold, result);
}
