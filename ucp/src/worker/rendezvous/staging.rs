//! The sender's half of the protocols that offer a message in pieces.
//!
//! In staging it fills pinned buffers, and hands each on. On one host the receiver maps and empties
//! them, so no CPU copies a GPU's bytes. Over RDMA it reads them, and else they go down the message lane.
//! Host memory needs no buffer over RDMA: each piece is registered where it lies.

use std::ops::Range;
use std::sync::Arc;

use ucp_proto::rendezvous::{Ready, Rtr, atp};
use ucp_proto::select::{Lanes, Protocol, Transport, Way};
use ucp_proto::wire::{Frame, Kind, Remote};
use ucs::error::{Error, ErrorKind, Result};
use uct::Rights;

use crate::memory::{Class, CopyJob, Extents, Registrations, Runs, Traits};
use crate::request::Hold;
use crate::worker::movement::{exports, keys, local};
use crate::worker::state::{
    Connection, Data, KeyedBuffer, Next, Outgoing, Piece, PieceWay, Services, Staged, Step,
};

/// Starts serving `rtr` from `source`, the memory of the request that `hold` is on.
pub(crate) fn start(
    cx: &mut Services,
    conn: &mut Connection,
    (hold, source): (Hold, Arc<Runs>),
    rtr: Rtr,
) {
    let way = match rtr.protocol.reads_pieces() {
        Some(Way::Access) if source.class.is_host() && source.list.count() == 1 => {
            PieceWay::InPlace
        }
        Some(Way::Access) => PieceWay::KeyedBuffer,
        Some(Way::Mapping) | None => PieceWay::Buffer,
    };
    let buffer_size = cx.config().fragment(source.class.memory_type);
    match way {
        PieceWay::InPlace => conn.pipeline.push_in_place(Staged { hold, source, way }, rtr),
        _ => conn.pipeline.push(Staged { hold, source, way }, rtr, buffer_size),
    }
    fill(cx, conn);
}

/// Starts making as many pieces ready as the pipeline allows.
pub(crate) fn fill(cx: &mut Services, conn: &mut Connection) {
    while let Some(&Staged { ref source, way, .. }) = conn.pipeline.peek() {
        let class = source.class;
        let buffer = match way {
            PieceWay::InPlace => return register_in_place(cx, conn),
            PieceWay::KeyedBuffer => keyed_buffer(cx, conn, class).map(Piece::KeyedBuffer),
            PieceWay::Buffer => local::staging_buffer(cx, class).map(Piece::Buffer),
        };
        match buffer {
            Ok(buffer) => copy_into(cx, conn, buffer),
            Err(error) => {
                let Some((staged, receive)) = conn.pipeline.pop_failed() else { return };
                conn.post(cx, atp(receive, Some(&error)));
                cx.requests.release(staged.hold);
            }
        }
    }
}

fn copy_into(cx: &mut Services, conn: &mut Connection, buffer: Piece) {
    let (Piece::Buffer(slot) | Piece::KeyedBuffer(KeyedBuffer { slot, .. }), Some(piece)) =
        (&buffer, conn.pipeline.fill())
    else {
        return;
    };
    let (length, destination) = (piece.range.len(), slot.runs(piece.range.len()));
    let source = (&*piece.source.source, piece.range.start);
    let hold = cx.requests.hold(piece.source.hold.id());
    let step =
        Step::new(conn.key, hold, Next::Filled { number: piece.number, buffer: Box::new(buffer) });
    // SAFETY: the step holds the source and keeps the buffer.
    unsafe { local::copy(cx, CopyJob { destination: (&destination, 0), source, length }, step) };
    if let Some(staged) = conn.pipeline.pop_finished() {
        cx.requests.release(staged.hold);
    }
}

/// Offers one piece. The next is registered once this one's frame has gone, so that the receiver is at
/// work meanwhile.
fn register_in_place(cx: &mut Services, conn: &mut Connection) {
    let Some(piece) = conn.pipeline.fill() else { return };
    let (number, source, hold) =
        (piece.number, &piece.source.source, cx.requests.hold(piece.source.hold.id()));
    let keys = registrar(&conn.lanes).and_then(|lane| read_keys(cx, lane, source, piece.range));
    let (keys, result) = keys.map_or_else(|error| (None, Err(error)), |keys| (Some(keys), Ok(())));
    // After an error the receiver ignores the other pieces.
    let ended = if result.is_ok() {
        conn.pipeline.pop_finished()
    } else {
        conn.pipeline.pop_failed().map(|(staged, _)| staged)
    };
    ended.into_iter().for_each(|staged| cx.requests.release(staged.hold));
    hand_on_ready(cx, conn, number, Piece::InPlace { keys, hold }, result);
    cx.unregistered.push_back(conn.key);
    cx.is_unsettled = true;
}

/// The receiver names the protocol, and may name one that is not open to it.
fn registrar(lanes: &Lanes) -> Result<&Arc<Transport>> {
    let lane = lanes.registrar(Class::LIBRARY);
    lane.ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, "no transport registers memory for this peer")
    })
}

fn read_keys(
    cx: &Services,
    lane: &Transport,
    runs: &Runs,
    range: Range<usize>,
) -> Result<(Registrations, Remote)> {
    let registrations =
        keys::register(&cx.resources, lane, runs, Extents::new(runs, range.clone(), Rights::READ))?;
    let mut remote = Remote::new(Class::HEAP, 0, runs.list.part(range));
    registrations.add_keys_to(&mut remote);
    Ok((registrations, remote))
}

fn keyed_buffer(cx: &Services, conn: &mut Connection, class: Class) -> Result<KeyedBuffer> {
    let size = cx.config().fragment(class.memory_type);
    if let Some(index) =
        conn.keyed_buffers.iter().rposition(|buffer| buffer.slot.span().length >= size)
    {
        return Ok(conn.keyed_buffers.remove(index));
    }
    let (lane, slot) = (registrar(&conn.lanes)?, local::staging_buffer(cx, class)?);
    let (span, runs) = (slot.span(), slot.runs(usize::MAX));
    // SAFETY: the slot is ours alone. It may hold what was sent to another peer.
    unsafe { std::ptr::write_bytes(span.address as *mut u8, 0, span.length) };
    let (_registrations, remote) = read_keys(cx, lane, &runs, 0..span.length)?;
    Ok(KeyedBuffer { _registrations, remote, slot })
}

pub(crate) fn on_filled(
    cx: &mut Services,
    conn: &mut Connection,
    number: u64,
    buffer: Piece,
    result: Result<()>,
) {
    hand_on_ready(cx, conn, number, buffer, result);
    fill(cx, conn);
}

/// Takes a piece that is ready or has failed, and hands on those whose turn it is.
fn hand_on_ready(
    cx: &mut Services,
    conn: &mut Connection,
    number: u64,
    buffer: Piece,
    result: Result<()>,
) {
    conn.pipeline.on_filled(number, buffer, result);
    while let Some((mut piece, buffer)) = conn.pipeline.pop_ready() {
        let offer = match buffer {
            Piece::Buffer(slot) => Offer::Runs(slot.runs(piece.length)),
            Piece::KeyedBuffer(KeyedBuffer { remote, .. })
            | Piece::InPlace { keys: Some((_, remote)), .. } => {
                Offer::Keys(Remote { list: remote.list.part(0..piece.length), ..remote.clone() })
            }
            Piece::InPlace { keys: None, .. } => Offer::Nothing,
        };
        let outcome = piece.outcome.take().unwrap_or(Ok(()));
        // After this report the receiver ignores the other pieces of that receive.
        if let Err(error) = outcome.and_then(|()| hand_on(cx, conn, &piece, offer)) {
            conn.post(cx, atp(piece.receive, Some(&error)));
            free(cx, conn, piece.number);
        }
    }
}

enum Offer {
    Runs(Runs),
    Keys(Remote),
    Nothing,
}

fn hand_on(cx: &mut Services, conn: &mut Connection, piece: &Ready, offer: Offer) -> Result<()> {
    let &Ready { number, receive, length, .. } = piece;
    let buffer = match offer {
        Offer::Keys(remote) => remote,
        Offer::Runs(runs) if piece.protocol == Protocol::SharedStaging => share(cx, conn, &runs)?,
        Offer::Runs(runs) => {
            let data =
                Data { receive, source: Arc::new(runs), range: 0..length, bulk: Some(length) };
            let step = Step::unheld(conn.key, Next::PieceSent(number));
            // SAFETY: the pipeline keeps the buffer until that step, or the draining connection does.
            conn.enqueue(cx, unsafe { Outgoing::data(data, false, step) });
            return Ok(());
        }
        Offer::Nothing => unreachable!("a piece with no keys has an error"),
    };
    conn.pipeline.lend(number);
    conn.post(cx, buffer.append_to(Frame::new(Kind::Staged, receive).with(&number)));
    Ok(())
}

fn share(cx: &mut Services, conn: &mut Connection, runs: &Runs) -> Result<Remote> {
    conn.lanes
        .mapper(Class::LIBRARY)
        .map_err(|reason| Error::new(ErrorKind::Unsupported, reason))?;
    let buffer = exports::share(cx, conn, runs, 0..runs.len());
    if !buffer.class.has(Traits::EXPORTABLE) {
        return Err(Error::new(
            ErrorKind::Failed,
            "a staging buffer cannot be shared with the peer",
        ));
    }
    Ok(buffer)
}

/// The receiver has read a piece.
pub(crate) fn on_unstaged(cx: &mut Services, conn: &mut Connection, number: u64) -> Result<()> {
    let piece = conn.pipeline.on_unstaged(number)?;
    recycle(cx, conn, piece);
    fill(cx, conn);
    Ok(())
}

/// Lets go of a piece that the receiver does not hold.
pub(crate) fn free(cx: &mut Services, conn: &mut Connection, number: u64) {
    conn.pipeline.free(number).into_iter().for_each(|piece| recycle(cx, conn, piece));
}

fn recycle(cx: &mut Services, conn: &mut Connection, piece: Piece) {
    match piece {
        Piece::Buffer(_) => {}
        Piece::KeyedBuffer(buffer) => conn.keyed_buffers.push(buffer),
        Piece::InPlace { keys, hold } => {
            drop(keys);
            cx.requests.release(hold);
        }
    }
}
