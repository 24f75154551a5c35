//! Starts an endpoint's operations and flushes when their turn comes, as [`ucp_proto::order`] decides.

use ucp_proto::endpoint::PeerKey;
use ucp_proto::limits::{check_length, out_of_memory};
use ucp_proto::message::Envelope;
use ucp_proto::order::{Order, Role};
use ucp_proto::stream;
use ucp_proto::wire::{Channel, Frame, Kind};
use ucs::error::{Error, Result};

use super::messages::{buffering, send};
use super::rendezvous::receive::on_confirmation;
use super::rendezvous::send::announce;
use super::rma::{atomics, grants, initiator};
use super::state::{Connection, Job, Peer, Peers, Question, Services, Task, Work};
use crate::request::{Hold, RequestId, Stage};

/// Gives a request its place in the order of a live peer.
#[inline]
pub(crate) fn enter(cx: &mut Services, peers: &mut Peers, key: PeerKey, id: RequestId, role: Role) {
    if let Some(peer) = peers.get_mut(key) {
        cx.requests[id].sequel().position = Some((key, peer.order.enter(role)));
        peers.unfinished += 1;
    }
}

/// Starts the job of a new request now, or when its turn comes.
pub(crate) fn submit(cx: &mut Services, peers: &mut Peers, key: PeerKey, hold: Hold, job: Job) {
    let (id, request) = (hold.id(), &cx.requests[&hold]);
    let length = check_length(request.layout.len());
    let role = match job {
        Job::Send { channel: Channel::Stream, .. } => Role::Write,
        Job::Send { .. } | Job::Announce { .. } => Role::Message,
        Job::Access(..) | Job::Atomic(..) => Role::Access,
    };
    enter(cx, peers, key, id, role);
    let (Some(peer), Ok(())) = (peers.get_mut(key), &length) else {
        return cx.requests.release_with(hold, length);
    };
    if let Some(conn) = &mut peer.connection
        && peer.order.is_clear()
        && is_ready(cx, conn, peer.order.may_ask(), &hold, &job)
    {
        return start(cx, conn, &mut peer.order, hold, job);
    }
    match peer.order.push(Work::Request(hold, job)) {
        Ok(ticket) => cx.requests[id].stage = Stage::Waiting(key, ticket),
        Err(work) => fail(cx, work, out_of_memory("another request")),
    }
    peer.review_short_send();
}

/// Ends work that will not start.
pub(crate) fn fail(cx: &mut Services, work: Work, error: Error) {
    if let Work::Request(hold, _) = work {
        cx.requests.release_with(hold, Err(error));
    }
}

/// Says whether a job can start, and asks the peer for what it lacks.
#[inline]
fn is_ready(
    cx: &mut Services,
    conn: &mut Connection,
    may_ask: bool,
    hold: &Hold,
    job: &Job,
) -> bool {
    let is_gated = cx.requests[hold].is_gated();
    match job {
        Job::Access(_, targets) | Job::Atomic(_, targets) => {
            may_ask && grants::inquire(cx, conn, targets) && !is_gated
        }
        Job::Send { channel, header, .. } => {
            !is_gated && !send::awaits_credit(cx, conn, hold, Envelope::new(*channel, 0, header))
        }
        Job::Announce { .. } => !is_gated,
    }
}

fn start(
    cx: &mut Services,
    conn: &mut Connection,
    order: &mut Order<Work, Hold>,
    hold: Hold,
    job: Job,
) {
    if let Job::Send { channel: Channel::Stream, .. } = job {
        return start_write(cx, conn, order, hold);
    }
    let request = &mut cx.requests[&hold];
    if request.error.is_some() {
        return cx.requests.release(hold);
    }
    if let (Job::Access(..) | Job::Atomic(..), Some((_, position))) =
        (&job, &mut request.sequel().position)
    {
        order.on_access_started(position);
    }
    match job {
        Job::Send { channel, tag, header } => {
            start_send(cx, conn, order, hold, Envelope::new(channel, tag, &header))
        }
        Job::Announce { tag, header } => {
            announce(cx, conn, hold, Envelope::new(Channel::Active, tag, &header))
        }
        Job::Access(direction, targets) => initiator::start(cx, conn, hold, direction, targets),
        Job::Atomic(atomic, targets) => atomics::start(cx, conn, hold, &atomic, &targets),
    }
}

fn start_send(
    cx: &mut Services,
    conn: &mut Connection,
    order: &mut Order<Work, Hold>,
    mut hold: Hold,
    envelope: Envelope<'_>,
) {
    if cx.conventions.buffers_short_sends {
        hold = buffering::copy_if_short_of_credit(cx, conn, hold, envelope);
    }
    let (id, announced) = (hold.id(), conn.sender.count());
    send::start(cx, conn, hold, envelope);
    let awaits_receive = match envelope.channel {
        Channel::Tagged => conn.sender.count() > announced,
        channel => channel == Channel::Synchronous,
    };
    if cx.conventions.flushes_pass_unreceived_sends
        && awaits_receive
        && let Some((_, position)) = &mut cx.requests[id].sequel().position
    {
        order.let_flushes_pass(position);
    }
}

/// If a write cannot start, the stream ends before the next one can take its place.
fn start_write(
    cx: &mut Services,
    conn: &mut Connection,
    order: &mut Order<Work, Hold>,
    hold: Hold,
) {
    let id = hold.id();
    match order.write_error().or(cx.requests[id].error.as_ref()).cloned() {
        Some(error) => cx.requests.release_with(hold, Err(error)),
        None => send::start(cx, conn, hold, Envelope::new(Channel::Stream, 0, &[])),
    }
    // The caller of a blocking write sees its failure before it starts another.
    let request = &cx.requests[id];
    if let Some(error) = request.error.clone().filter(|_| request.layout.owned)
        && order.reset_stream(&error)
    {
        conn.post(cx, stream::reset(&error));
    }
}

/// Starts the work and the flushes whose turn has come.
pub(crate) fn advance(cx: &mut Services, peer: &mut Peer) {
    let Peer { connection: Some(conn), order, .. } = peer else { return };
    initiator::send_notifications(cx, conn);
    loop {
        let may_ask = order.may_ask();
        match order.peek() {
            Some(Work::Request(hold, job)) if !is_ready(cx, conn, may_ask, hold, job) => break,
            Some(_) => {}
            None => break conn.send_credit.forget_refusal(),
        }
        match order.pop() {
            Some(Work::Request(hold, job)) => start(cx, conn, order, hold, job),
            Some(Work::Frame(frame)) => conn.post(cx, frame),
            Some(Work::ShutStreamDown) => {
                if order.shut_stream_down() {
                    conn.post(cx, stream::shutdown());
                }
            }
            None => break,
        }
    }
    while conn.questions.count() < conn.send_credit.most_questions
        && let Some((flush, failure)) = order.pop_flush()
    {
        failure.into_iter().for_each(|error| cx.requests[&flush].fail(error));
        // All but eager messages end only once the peer has them. Those need a ping, and so does this
        // flush if an earlier one's may still be under way.
        if conn.send_credit.is_proven() && conn.questions.count() == 0 {
            cx.requests.release(flush);
        } else {
            conn.send_credit.on_ping_sent();
            ping(cx, conn, flush);
        }
    }
    peer.review_short_send();
}

/// Has a request end once the peer has read all that was sent so far.
pub(crate) fn ping(cx: &mut Services, conn: &mut Connection, hold: Hold) {
    let cookie = conn.questions.ask(Question::Plain(hold));
    conn.post(cx, Frame::new(Kind::Ping, cookie));
}

/// Has a request end once all earlier ones are known to have arrived.
pub(crate) fn flush(cx: &mut Services, peer: &mut Peer, hold: Hold) {
    peer.order.push_flush(hold);
    advance(cx, peer);
}

pub(crate) fn on_answer(
    cx: &mut Services,
    conn: &mut Connection,
    cookie: u64,
    value: u64,
    outcome: Result<()>,
) -> Result<()> {
    // Its buffer would pass for the peer's bytes, with whatever it held before.
    if outcome.is_ok() && matches!(conn.questions.get(cookie), Some(Question::Get(_))) {
        return Err(Error::violation("it answered a get with no bytes"));
    }
    match conn.take_question(cx, cookie) {
        Some(Question::Plain(hold) | Question::Get(hold)) => {
            cx.requests[&hold].report.word = value;
            cx.requests.release_with(hold, outcome);
        }
        Some(Question::Sync(hold, access)) => {
            initiator::on_synced(cx, conn, hold, *access, outcome)
        }
        Some(Question::Confirmation(sent)) => on_confirmation(cx, conn, sent, outcome),
        None => {}
    }
    Ok(())
}

/// Ends the outgoing stream at a write that failed when later ones may have been started.
#[cold]
pub(crate) fn reset_stream(cx: &mut Services, peer: &mut Peer, cause: &Error) {
    if peer.order.reset_stream(cause) {
        end_stream(cx, peer, Work::Frame(stream::reset(cause)));
    }
}

/// Ends the outgoing stream with `last`, in its turn, since the connection may not be open yet.
pub(crate) fn end_stream(cx: &mut Services, peer: &mut Peer, last: Work) {
    if peer.order.push(last).is_err() {
        cx.defer(Task::Fail(peer.endpoint.key, out_of_memory("ending a stream")));
    }
    advance(cx, peer);
}
