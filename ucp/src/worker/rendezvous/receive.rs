//! The receiver's side: it starts the protocol that was chosen, and the next whenever one fails.

use std::sync::Arc;
use std::time::Duration;

use ucp_proto::rendezvous::{Part, ReceiveId, Sink, ats};
use ucp_proto::select::{Protocol, Way};
use ucp_proto::wire::{Frame, Kind, heads};
use ucs::error::{Error, ErrorKind, Result};
use uct::{Direction, Rights};

use crate::clock;
use crate::memory::{ClaimWord, Registrations, memcheck};
use crate::request::{RequestId, Stage};
use crate::worker::movement::direct::Move;
use crate::worker::movement::{exports, keys};
use crate::worker::state::{Connection, Next, Question, Receiving, Services, Step, Task, gone};

/// The longest bulk payload. Other frames, keepalives among them, get their turn in between.
const LONGEST_BULK: usize = 8 << 20;

/// Why a send fails that is unreceived when both sides close.
pub(crate) fn refusal() -> Error {
    Error::new(ErrorKind::Closed, "both sides closed the endpoint before the message was received")
}

/// Starts taking bytes of an announced message into a request that is held and has room for them.
pub(crate) fn start(
    cx: &mut Services,
    conn: Option<&mut Connection>,
    request: RequestId,
    part: Part,
) {
    let Some(conn) = conn else { return cx.requests[request].fail(gone()) };
    if conn.receiver.is_refused(part.send) {
        return cx.requests[request].fail(refusal());
    }
    let layout = cx.requests[request].layout;
    let runs = match layout.resolve() {
        Ok(runs) if part.length > 0 => runs,
        resolved => {
            discard(cx, conn, part.send, part.length, resolved.as_ref().err());
            return resolved.err().into_iter().for_each(|error| cx.requests[request].fail(error));
        }
    };
    let sink = Sink { class: exports::class_of(cx, runs.class, layout.owned), gpu: runs.gpu() };
    let id = conn.receiver.start(part, sink, Receiving::new(cx.requests.hold(request), runs));
    cx.open_receives += 1;
    attempt(cx, conn, id, None);
}

/// Lets go of `length` bytes of a message unread. Its sender gets `error`.
pub(crate) fn discard(
    cx: &mut Services,
    conn: &mut Connection,
    send: u64,
    length: usize,
    error: Option<&Error>,
) {
    if !conn.receiver.is_refused(send) {
        conn.post(cx, ats(send, length, Protocol::Eager, error));
    }
}

/// Starts the cheapest protocol that is left. `cause` is why the last attempt failed.
fn attempt(cx: &mut Services, conn: &mut Connection, id: ReceiveId, cause: Option<&Error>) {
    let protocol = match conn.receiver.choose(id, &mut cx.selector, &conn.lanes, cause, clock::now)
    {
        Ok(protocol) => protocol,
        Err(error) => return finish(cx, conn, id, Some(error)),
    };
    let Some(receive) = conn.receiver.get(id) else { return };
    let sink = receive.local.sink.class;
    match (protocol, protocol.one_sided()) {
        (_, Some((way, Direction::Get))) => read(cx, conn, id, way),
        (_, Some((_, Direction::Put))) => {
            lend(cx, conn, id).unwrap_or_else(|error| end(cx, conn, id, Err(error)))
        }
        (Protocol::Split, _) => split(cx, conn, id),
        _ => {
            let piece = match protocol {
                Protocol::SharedStaging => usize::MAX,
                _ if sink.is_host() && protocol.reads_pieces().is_some() => usize::MAX,
                _ if sink.is_host() => LONGEST_BULK,
                _ => cx.config().fragment(sink.memory_type),
            };
            let rtr = conn.receiver.ask(id, piece);
            conn.post(cx, rtr);
        }
    }
}

#[inline]
fn read(cx: &mut Services, conn: &mut Connection, id: ReceiveId, way: Way) {
    let Some(receive) = conn.receiver.get(id) else { return };
    let (sink, part) = (Arc::clone(&receive.local.sink), receive.part.clone());
    // The half of a split waits until the RTR for the other has left.
    let (request, is_whole) = (receive.local.hold.id(), receive.local.other_half.is_none());
    let (local, remote) = ((&*sink, part.sink_offset), (&*part.source, part.source_offset));
    let copy = Move { way, direction: Direction::Get, local, remote, length: part.length };
    // SAFETY: the receive or the step holds the sink, and the peer has announced the source.
    unsafe {
        if is_whole && let Some(result) = copy.make_now(cx, conn) {
            return end(cx, conn, id, result);
        }
        let step = Step::new(conn.key, cx.requests.hold(request), Next::Read(id));
        copy.start(cx, conn, step);
    }
}

/// Asks the sender to write the sink by itself.
fn lend(cx: &mut Services, conn: &mut Connection, id: ReceiveId) -> Result<()> {
    let receive = conn.receiver.get(id).ok_or_else(gone)?;
    let (sink, Part { sink_offset, length, .. }) = (Arc::clone(&receive.local.sink), &receive.part);
    let range = *sink_offset..sink_offset + length;
    let (remote, registrations) = keys::expose(cx, conn, &sink, range, Rights::WRITE)?;
    let receiving = &mut conn.receiver.get(id).ok_or_else(gone)?.local;
    receiving.registrations = registrations;
    let word = receiving.claim.as_ref().map(|claim| heads::SharedWord {
        allocation: claim.slot().allocation().serial(),
        address: claim.slot().span().address,
        stamp: claim.stamp(),
    });
    let rtr = conn.receiver.lend(id, &remote, word);
    conn.post(cx, rtr);
    Ok(())
}

/// Has the sender write one half while this side reads the other. If the sender has not begun by
/// the time that this side is done, this side reads that half too.
fn split(cx: &mut Services, conn: &mut Connection, id: ReceiveId) {
    let claim = exports::new_shared_word(cx, conn).ok().map(|(slot, _)| ClaimWord::new(slot));
    let Some(first) = conn.receiver.get(id) else { return };
    let (hold, sink) = (cx.requests.hold(first.local.hold.id()), Arc::clone(&first.local.sink));
    let second = conn.receiver.split(id, Receiving { claim, ..Receiving::new(hold, sink) });
    if let Some(first) = conn.receiver.get(id) {
        first.local.other_half = Some(second);
    }
    cx.open_receives += 1;
    attempt(cx, conn, second, None);
    attempt(cx, conn, id, None);
}

fn take_back(cx: &mut Services, conn: &mut Connection, half: ReceiveId) {
    let lent = conn.receiver.get(half).filter(|receive| receive.is_lent());
    if lent.and_then(|receive| receive.local.claim.take()).is_some_and(ClaimWord::claim)
        && let Some(id) = conn.receiver.take_back(half)
    {
        attempt(cx, conn, id, None);
    }
}

pub(crate) fn on_atp(
    cx: &mut Services,
    conn: &mut Connection,
    id: ReceiveId,
    outcome: Result<()>,
) -> Result<()> {
    if outcome.is_ok() {
        conn.receiver.check_atp(id)?;
        if let Some(receive) = conn.receiver.get(id) {
            let Part { sink_offset, length, .. } = receive.part;
            memcheck::mark_written(
                receive.local.sink.list.spans(sink_offset..sink_offset + length),
            );
        }
    }
    end(cx, conn, id, outcome);
    Ok(())
}

/// Ends an attempt. After an error the next protocol takes over, under a new id.
pub(crate) fn end(cx: &mut Services, conn: &mut Connection, id: ReceiveId, result: Result<()>) {
    let Some(receive) = conn.receiver.get(id) else { return };
    let Err(error) = result else {
        let other_half = receive.local.other_half.take();
        match receive.has_read_borrowed_memory() {
            true => confirm(cx, conn, id, clock::now()),
            false => finish(cx, conn, id, None),
        }
        return other_half.into_iter().for_each(|half| take_back(cx, conn, half));
    };
    let receiving = &mut receive.local;
    (receiving.registrations, receiving.claim, receiving.gathered) =
        (Registrations::default(), None, None);
    if let Some((id, protocol)) = conn.receiver.retry(id, &error) {
        conn.fall_back(protocol, &error);
        attempt(cx, conn, id, Some(&error));
    }
}

/// Finishes a read of borrowed memory that `ended` then, once that is known to have been lent throughout.
fn confirm(cx: &mut Services, conn: &mut Connection, id: ReceiveId, ended: Duration) {
    match conn.receiver.confirm(id, ended) {
        (true, _) => finish(cx, conn, id, None),
        (false, true) => {
            let cookie = conn.questions.ask(Question::Confirmation(clock::now()));
            conn.post(cx, Frame::new(Kind::Ping, cookie));
        }
        (false, false) => {}
    }
}

/// Takes the answer to the ping that [`confirm`] has `sent` then.
pub(crate) fn on_confirmation(
    cx: &mut Services,
    conn: &mut Connection,
    sent: Duration,
    outcome: Result<()>,
) {
    for (id, ended) in conn.receiver.on_confirmation(outcome.is_ok().then_some(sent)) {
        match &outcome {
            Ok(()) => confirm(cx, conn, id, ended),
            Err(error) => finish(cx, conn, id, Some(error.clone())),
        }
    }
}

#[inline]
fn finish(cx: &mut Services, conn: &mut Connection, id: ReceiveId, error: Option<Error>) {
    let Some(outcome) = conn.receiver.finish(id, error.as_ref(), clock::now) else { return };
    let Receiving { hold, registrations, .. } = outcome.local;
    drop(registrations);
    cx.open_receives -= 1;
    conn.post(cx, outcome.ats);
    let request = &mut cx.requests[&hold];
    if error.is_none() {
        conn.tally.received(outcome.protocol, outcome.operations, outcome.length);
        request.report.protocol = outcome.protocol;
    } else if let Stage::Reading(key, _) = request.stage {
        // It must not wait for the rest of its bytes.
        cx.defer(Task::FeedStream(key));
    }
    cx.requests.release_with(hold, error.map_or(Ok(()), Err));
}
