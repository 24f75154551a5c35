//! The target's side of the puts, gets and atomics that come as messages. It checks each against the
//! region itself, whatever the initiator's key said, before any byte moves.

use ucp_proto::limits::{MAX_LENGTH, MOST_QUESTIONS};
use ucp_proto::memory::bounded;
use ucp_proto::message::Envelope;
use ucp_proto::wire::{Channel, Frame, heads};
use ucs::error::{Error, ErrorKind, Result};

use crate::memory::{Access, Layout, MAX_BLOCKS, RunList, atomic};
use crate::request::{Hold, Mode, Then};
use crate::worker::messages::send;
use crate::worker::movement::gates;
use crate::worker::rendezvous::send::announce;
use crate::worker::state::{Connection, Resume, Services};

/// With this many answers unread, a reply whose bytes would have to be copied is announced instead.
const MOST_COPIED_REPLIES: usize = 64;

fn read_blocks(bytes: &[u8]) -> Result<RunList> {
    Some(RunList::from_bytes(bytes)?)
        .filter(|blocks| blocks.count() <= MAX_BLOCKS && blocks.len() <= MAX_LENGTH)
        .ok_or_else(|| Error::violation("a list of too many blocks or bytes"))
}

/// Checks that the peer may start another access that goes by rendezvous.
fn check_room(conn: &Connection) -> Result<()> {
    match conn.open_puts + conn.sender.replies() {
        open if open < 4 * MOST_QUESTIONS => Ok(()),
        open => Err(Error::new(
            ErrorKind::Exhausted,
            format!("{open} puts and gets of one peer are unfinished"),
        )),
    }
}

/// A request over the blocks that a peer names. If they are refused, it has that error.
fn request_for(cx: &mut Services, blocks: &RunList, needed: Access, then: Then) -> Hold {
    let mut regions = Default::default();
    let resolved = cx.resources.regions.resolve(blocks, needed, &mut regions);
    let usable = resolved.as_ref().map_err(Error::clone).and_then(|runs| {
        if !runs.class.is_host() {
            cx.resources.memory.domains.copier(runs.class.memory_type)?;
        }
        Ok(Layout::list(runs))
    });
    let hold =
        cx.requests.internal(usable.clone().unwrap_or(Layout::EMPTY), (resolved, regions), then);
    cx.requests[&hold].error = usable.err();
    hold
}

/// Holds a peer's access back until the application's queued copies of the region have run. It keeps
/// `payload` bytes meanwhile, and has an error if that cannot be done.
fn follow_queued_copies(
    cx: &mut Services,
    conn: &mut Connection,
    hold: &Hold,
    payload: usize,
    resume: Resume,
) {
    let request = &cx.requests[hold];
    if request.layout.is_host() || request.error.is_some() {
        return;
    }
    match conn
        .parked
        .check_room()
        .and_then(|()| gates::follow_queued_copies(cx, hold, conn.key, resume))
    {
        Ok(true) => conn.parked.add_access(hold.id(), payload),
        Ok(false) => {}
        Err(error) => cx.requests[hold].fail(error),
    }
}

/// The receive for a put of `length` bytes. An eager put has a cookie to answer.
pub(crate) fn open_put(
    cx: &mut Services,
    conn: &mut Connection,
    blocks: &[u8],
    length: usize,
    cookie: Option<u64>,
) -> Result<Hold> {
    let blocks = read_blocks(blocks)?;
    if blocks.len() != length {
        return Err(Error::violation("a put whose blocks and payload differ in length"));
    }
    let then = cookie.map_or(Then::EndPut(conn.key), |cookie| Then::Answer(conn.key, cookie));
    let hold = request_for(cx, &blocks, Access::Write, then);
    if cookie.is_none() {
        check_room(conn).unwrap_or_else(|error| cx.requests[&hold].fail(error));
        conn.open_puts += 1;
    }
    follow_queued_copies(
        cx,
        conn,
        &hold,
        if cookie.is_some() { length } else { 0 },
        Resume::Receive,
    );
    Ok(hold)
}

pub(crate) fn on_get(
    cx: &mut Services,
    conn: &mut Connection,
    cookie: u64,
    blocks: &[u8],
) -> Result<()> {
    let hold =
        request_for(cx, &read_blocks(blocks)?, Access::Read, Then::AnswerGet(conn.key, cookie));
    follow_queued_copies(cx, conn, &hold, 0, Resume::Reply(cookie));
    match &mut cx.requests[&hold] {
        request if request.mode == Mode::Gated => request.parked = Some(hold),
        _ => reply(cx, conn, hold, cookie),
    }
    Ok(())
}

/// Tells a peer when it may go on to copy by itself.
pub(crate) fn on_sync(
    cx: &mut Services,
    conn: &mut Connection,
    (cookie, is_put): (u64, bool),
    blocks: &[u8],
) -> Result<()> {
    let needed = if is_put { Access::Write } else { Access::Read };
    let hold = request_for(cx, &read_blocks(blocks)?, needed, Then::Answer(conn.key, cookie));
    follow_queued_copies(cx, conn, &hold, 0, Resume::Answer);
    match &mut cx.requests[&hold] {
        request if request.mode == Mode::Gated => request.parked = Some(hold),
        _ => cx.requests.release(hold),
    }
    Ok(())
}

/// Sends the bytes that a get has asked for, or else its error.
pub(crate) fn reply(cx: &mut Services, conn: &mut Connection, hold: Hold, cookie: u64) {
    let (request, envelope) = (&cx.requests[&hold], Envelope::new(Channel::Reply, cookie, &[]));
    let layout = request.layout;
    if request.error.is_some() {
        return cx.requests.release(hold);
    }
    let may_be_eager = conn.pending.answers < MOST_COPIED_REPLIES || layout.host_span().is_some();
    if may_be_eager && send::eager_charge(cx, conn, envelope, &layout).is_some() {
        return send::start(cx, conn, hold, envelope);
    }
    match check_room(conn) {
        Ok(()) => announce(cx, conn, hold, envelope),
        refused => cx.requests.release_with(hold, refused),
    }
}

pub(crate) fn on_atomic(
    cx: &mut Services,
    conn: &mut Connection,
    cookie: u64,
    atomic: &heads::Atomic,
) {
    let fetched = cx.resources.regions.find(atomic.region, Access::ReadWrite).and_then(|exposed| {
        // This may come to be the last reference, and the buffer's owner may call the worker.
        cx.requests.drop_later(std::sync::Arc::clone(&exposed));
        exposed.access().check_cpu_atomics()?;
        let (runs, width) = (exposed.runs(), atomic.width as usize);
        let word = runs.list.spans(bounded(atomic.offset, width, runs.len(), "region")?).next();
        let word = word.filter(|word| runs.class.is_host() && word.length == width);
        // SAFETY: the region is kept, the word lies within it, and it has no references.
        unsafe { atomic::apply(atomic, word.ok_or_else(atomic::needs_host_memory)?.address) }
    });
    conn.post(cx, Frame::answer(cookie, &fetched));
}
