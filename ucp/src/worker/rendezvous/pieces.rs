//! The receiver's side of the protocols that move a message in pieces: copied in messages, as bulk
//! payloads, or through the sender's staging buffers. A receive that has moved on to another protocol
//! ignores the pieces that are still under way.

use std::sync::Arc;

use ucp_proto::rendezvous::ReceiveId;
use ucp_proto::select::Way;
use ucp_proto::wire::{Frame, Kind, Reader, Remote};
use ucs::error::{Error, Result};
use ucs::volatile::VolatileSlice;
use uct::{Direction, Span};

use super::receive;
use crate::memory::{CopyJob, Runs};
use crate::worker::movement::direct::Move;
use crate::worker::movement::local;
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

/// Empties a staging buffer of the sender's.
pub(crate) fn on_staged(
    cx: &mut Services,
    conn: &mut Connection,
    id: ReceiveId,
    mut body: Reader<'_>,
) -> Result<()> {
    let (number, buffer) = (body.value::<u64>()?, Remote::read(body)?);
    let Some(receive) = conn.receiver.get(id) else {
        conn.post(cx, Frame::new(Kind::Unstaged, number));
        return Ok(());
    };
    let length = buffer.list.len();
    let (offset, sink) = (receive.on_piece(length)?, Arc::clone(&receive.local.sink));
    let next = Next::Unstage { receive: id, length, number };
    let step = Step::new(conn.key, cx.requests.hold(receive.local.hold.id()), next);
    let (way, direction) = (Way::Mapping, Direction::Get);
    // SAFETY: the step holds the sink, and the peer has offered its buffer.
    unsafe {
        Move { way, direction, local: (&sink, offset), remote: (&buffer, 0), length }
            .start(cx, conn, step)
    };
    Ok(())
}
