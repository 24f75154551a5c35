//! The sender's half of staging: it fills pinned buffers, and hands each on. On one host the receiver
//! maps and empties them, so no CPU copies a GPU's bytes. Otherwise they go down the message lane.

use std::sync::Arc;

use ucp_proto::rendezvous::{Ready, atp};
use ucp_proto::select::Protocol;
use ucp_proto::wire::{Frame, Kind};
use ucs::error::{Error, ErrorKind, Result};

use crate::memory::{Class, CopyJob, Runs, Slot, Traits};
use crate::worker::movement::{exports, local};
use crate::worker::state::{Connection, Data, Next, Outgoing, Services, Step};

/// Starts filling as many buffers as the pipeline allows.
pub(crate) fn fill(cx: &mut Services, conn: &mut Connection) {
    while let Some(staged) = conn.pipeline.peek() {
        let buffer = match local::staging_buffer(cx, staged.source.class) {
            Ok(buffer) => buffer,
            Err(error) => {
                let Some((staged, receive)) = conn.pipeline.pop_failed() else { return };
                conn.post(cx, atp(receive, Some(&error)));
                cx.requests.release(staged.hold);
                continue;
            }
        };
        let Some(piece) = conn.pipeline.fill() else { return };
        let (length, destination) = (piece.range.len(), buffer.runs(piece.range.len()));
        let source = (&*piece.source.source, piece.range.start);
        let hold = cx.requests.hold(piece.source.hold.id());
        let step = Step::new(
            conn.key,
            hold,
            Next::Filled { number: piece.number, buffer: Box::new(buffer) },
        );
        // SAFETY: the step holds the source and keeps the buffer.
        unsafe {
            local::copy(cx, CopyJob { destination: (&destination, 0), source, length }, step)
        };
        if let Some(staged) = conn.pipeline.pop_finished() {
            cx.requests.release(staged.hold);
        }
    }
}

pub(crate) fn on_filled(
    cx: &mut Services,
    conn: &mut Connection,
    number: u64,
    buffer: Slot,
    result: Result<()>,
) {
    conn.pipeline.on_filled(number, buffer, result);
    while let Some((mut piece, buffer)) = conn.pipeline.pop_ready() {
        let runs = buffer.runs(piece.length);
        let outcome = piece.outcome.take().unwrap_or(Ok(()));
        // After this report the receiver ignores the other pieces of that receive.
        if let Err(error) = outcome.and_then(|()| hand_on(cx, conn, &piece, runs)) {
            conn.post(cx, atp(piece.receive, Some(&error)));
            conn.pipeline.free(piece.number);
        }
    }
    fill(cx, conn);
}

fn hand_on(cx: &mut Services, conn: &mut Connection, piece: &Ready, runs: Runs) -> Result<()> {
    let &Ready { number, receive, length, .. } = piece;
    if piece.protocol != Protocol::SharedStaging {
        let data = Data { receive, source: Arc::new(runs), range: 0..length, bulk: Some(length) };
        let step = Step::unheld(conn.key, Next::PieceSent(number));
        // SAFETY: the pipeline keeps the buffer until that step, or the draining connection does.
        conn.enqueue(cx, unsafe { Outgoing::data(data, false, step) });
        return Ok(());
    }
    // The receiver names the protocol, and may name one that is not open to it.
    conn.lanes
        .mapper(Class::LIBRARY)
        .map_err(|reason| Error::new(ErrorKind::Unsupported, reason))?;
    let buffer = exports::share(cx, conn, &runs, 0..length);
    if !buffer.class.has(Traits::EXPORTABLE) {
        return Err(Error::new(
            ErrorKind::Failed,
            "a staging buffer cannot be shared with the peer",
        ));
    }
    conn.pipeline.lend(number);
    conn.post(cx, buffer.append_to(Frame::new(Kind::Staged, receive).with(&number)));
    Ok(())
}
