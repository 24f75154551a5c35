//! The receiver's side of the protocols that move a message in pieces: copied in messages, as bulk
//! payloads, or read from where the sender has them ready. A receive that has moved on to another protocol
//! ignores the pieces that are still under way.

use std::ops::Range;
use std::sync::Arc;

use ucp_proto::rendezvous::ReceiveId;
use ucp_proto::select::Way;
use ucp_proto::wire::{Frame, Kind, Reader, Remote};
use ucs::error::{Error, Result};
use ucs::volatile::VolatileSlice;
use uct::{Direction, Span};

use super::receive;
use crate::memory::{CopyJob, Runs, Slot};
use crate::worker::movement::direct::Move;
use crate::worker::movement::{keys, local};
use crate::worker::state::{Connection, Gathered, Next, Services, Step};

/// Accounts for a piece that has reached the sink, or has failed to.
pub(crate) fn on_landed(
    cx: &mut Services,
    conn: &mut Connection,
    id: ReceiveId,
    length: usize,
    result: Result<()>,
) {
    if conn.receiver.get(id).is_some_and(|receive| result.is_err() || receive.on_landed(length)) {
        receive::end(cx, conn, id, result);
    }
}

/// Takes bytes that came in a message.
pub(crate) fn on_data(
    cx: &mut Services,
    conn: &mut Connection,
    id: ReceiveId,
    mut bytes: VolatileSlice<'_>,
) -> Result<()> {
    while let Some(receive) = conn.receiver.get(id).filter(|_| !bytes.is_empty()) {
        let class = receive.local.sink.class;
        if class.is_host() {
            let (length, offset) = (bytes.len(), receive.on_piece(bytes.len())?);
            let source = Runs::heap(Span { address: bytes.as_ptr() as usize, length });
            let destination = (&*receive.local.sink, offset);
            // SAFETY: the receive holds its request, and `on_piece` keeps the bytes within the sink.
            unsafe { CopyJob { destination, source: (&source, 0), length }.on_host() };
            on_landed(cx, conn, id, length, Ok(()));
            break;
        }
        let offset = receive.on_piece(0)?;
        let fresh = || {
            local::staging_buffer(cx, class).map(|buffer| Gathered { buffer, offset, length: 0 })
        };
        let mut gathered = match receive.local.gathered.take().map_or_else(fresh, Ok) {
            Ok(gathered) => gathered,
            Err(error) => {
                receive::end(cx, conn, id, Err(error));
                break;
            }
        };
        let buffer = gathered.buffer.span();
        let (now, later) =
            bytes.split_at(buffer.length - gathered.length).unwrap_or((bytes, [][..].into()));
        receive.on_piece(now.len())?;
        // SAFETY: the buffer is ours alone, and has room for these bytes.
        unsafe { now.copy_to((buffer.address + gathered.length) as *mut u8) };
        gathered.length += now.len();
        bytes = later;
        if gathered.length == buffer.length || receive.has_all_pieces() {
            upload(cx, conn, id, gathered);
        } else {
            receive.local.gathered = Some(gathered);
        }
    }
    Ok(())
}

/// Fills `spans` with where a bulk payload goes, and gives the step that keeps them valid.
pub(crate) fn place(
    cx: &mut Services,
    conn: &mut Connection,
    id: ReceiveId,
    length: usize,
    spans: &mut Vec<Span>,
) -> Result<Option<Step>> {
    let Some(receive) = conn.receiver.get(id) else { return Ok(None) };
    if receive.local.gathered.is_some() {
        return Err(Error::violation("bulk data amid copied data"));
    }
    let (offset, sink) = (receive.on_piece(length)?, &receive.local.sink);
    if sink.class.is_host() {
        spans.extend(sink.list.spans(offset..offset + length));
        let next = Next::Landed { receive: id, length, _buffer: None };
        return Ok(Some(Step::new(conn.key, cx.requests.hold(receive.local.hold.id()), next)));
    }
    match local::staging_buffer(cx, sink.class) {
        Ok(buffer) if buffer.span().length < length => {
            Err(Error::violation("a piece longer than was asked for"))
        }
        Ok(buffer) => {
            spans.push(Span { length, ..buffer.span() });
            Ok(Some(Step::unheld(
                conn.key,
                Next::Placed(id, Box::new(Gathered { buffer, offset, length })),
            )))
        }
        Err(error) => {
            receive::end(cx, conn, id, Err(error));
            Ok(None)
        }
    }
}

/// Copies a staging buffer to the GPU.
pub(crate) fn upload(cx: &mut Services, conn: &mut Connection, id: ReceiveId, gathered: Gathered) {
    let Some(receive) = conn.receiver.get(id) else { return };
    let Gathered { buffer, offset, length } = gathered;
    let staged = buffer.runs(length);
    let job = CopyJob { destination: (&receive.local.sink, offset), source: (&staged, 0), length };
    let next = Next::Landed { receive: id, length, _buffer: Some(Box::new(buffer)) };
    let step = Step::new(conn.key, cx.requests.hold(receive.local.hold.id()), next);
    // SAFETY: the step holds the sink and keeps the buffer.
    unsafe { local::copy(cx, job, step) };
}

/// Reads a piece that the sender has made ready.
pub(crate) fn on_staged(
    cx: &mut Services,
    conn: &mut Connection,
    id: ReceiveId,
    mut body: Reader<'_>,
) -> Result<()> {
    let (number, piece) = (body.value::<u64>()?, Remote::read(body)?);
    let Some(receive) = conn.receiver.get(id) else {
        conn.post(cx, Frame::new(Kind::Unstaged, number));
        return Ok(());
    };
    let way = receive.protocol().reads_pieces();
    let (way, length) =
        (way.ok_or_else(|| Error::violation("a piece that was not asked for"))?, piece.list.len());
    let (offset, sink) = (receive.on_piece(length)?, Arc::clone(&receive.local.sink));
    let hold = cx.requests.hold(receive.local.hold.id());
    let detour = if way == Way::Access {
        buffer_for(cx, conn, &sink, offset..offset + length)
    } else {
        Ok(None)
    };
    let (staged, unstage) = (
        detour.as_ref().ok().and_then(Option::as_ref).map(|buffer| buffer.runs(length)),
        Next::Unstage { receive: id, length, number },
    );
    let next = match detour {
        Ok(None) => unstage,
        Ok(Some(buffer)) => Next::Fetched {
            receive: id,
            number,
            gathered: Box::new(Gathered { buffer, offset, length }),
        },
        Err(error) => {
            cx.operations.finish(Step::new(conn.key, hold, unstage), Err(error));
            cx.is_unsettled = true;
            return Ok(());
        }
    };
    let (local, step) = (
        staged.as_ref().map_or((&*sink, offset), |staged| (staged, 0)),
        Step::new(conn.key, hold, next),
    );
    // SAFETY: the step holds the sink and keeps the buffer, and the peer has offered its piece.
    unsafe {
        Move { way, direction: Direction::Get, local, remote: (&piece, 0), length }
            .start(cx, conn, step)
    };
    Ok(())
}

/// A staging buffer for `range` of a sink, if the NIC cannot write that itself.
fn buffer_for(
    cx: &Services,
    conn: &Connection,
    sink: &Runs,
    range: Range<usize>,
) -> Result<Option<Slot>> {
    let length = range.len();
    match conn.lanes.registrar(sink.class).map(|lane| (lane, &*cx.resources)) {
        _ if sink.class.is_host() => return Ok(None),
        Some((lane, resources)) => match keys::for_local_use(resources, lane, sink, range) {
            Ok(_) => return Ok(None),
            Err(error) if !keys::may_stage(resources, lane) => return Err(error),
            Err(_) => {}
        },
        None => {}
    }
    let buffer = local::staging_buffer(cx, sink.class)?;
    if buffer.span().length < length {
        return Err(Error::violation("a piece longer than was asked for"));
    }
    Ok(Some(buffer))
}
