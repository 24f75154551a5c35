//! A message arrives: it goes to the oldest receive that accepts it, or else waits for one.

use smallvec::SmallVec;
use ucp_proto::limits::out_of_memory;
use ucp_proto::message::{Body, Queue, Unexpected, check_header, name};
use ucp_proto::select::Protocol;
use ucp_proto::wire::{Channel, Frame, Header, cut_short};
use ucs::error::Result;
use ucs::outline::outline;
use ucs::volatile::VolatileSlice;
use uct::Flow;

use super::{delivery, sequence, streams, unreceived};
use crate::request::{Hold, Mode, Report, Sequence, cancelled};
use crate::transport::append;
use crate::worker::state::{Connection, Inbox, Services};

/// An eager message, where its transport has it.
#[derive(Clone, Copy)]
pub(crate) struct Eager<'a> {
    pub channel: Channel,
    pub tag: u64,
    /// The body of its frame, and the two parts of that.
    whole: VolatileSlice<'a>,
    pub header: VolatileSlice<'a>,
    pub payload: VolatileSlice<'a>,
}

impl<'a> Eager<'a> {
    /// Checks a frame, and takes its credit.
    #[inline(always)]
    pub fn admit(
        conn: &mut Connection,
        channel: Channel,
        frame: &Header,
        whole: VolatileSlice<'a>,
    ) -> Result<Self> {
        let (header, payload) = whole.split_at(frame.extra.into()).ok_or_else(cut_short)?;
        check_header(channel, header.len())?;
        if channel == Channel::Synchronous && header.len() < size_of::<u64>() {
            return Err(cut_short());
        }
        conn.receive_credit.admit(channel.charge(whole.len()))?;
        conn.tally.received(Protocol::Eager, 1, payload.len());
        Ok(Self { channel, tag: frame.word, whole, header, payload })
    }

    #[inline(always)]
    fn report(self, conn: &Connection) -> Report {
        Report {
            word: self.tag,
            length: self.payload.len(),
            sender: conn.id,
            protocol: Protocol::Eager,
        }
    }

    fn to_unexpected(self, conn: &Connection) -> Unexpected {
        let mut bytes = SmallVec::new();
        append(&mut bytes, self.whole);
        let body = Body::Eager { channel: self.channel, header: self.header.len() as u16, bytes };
        Unexpected { sender: conn.id, tag: self.tag, origin: conn.key, body }
    }

    /// Gives it to a receive that may have any sort of memory, or may be gated.
    #[inline(never)]
    pub fn deliver(self, cx: &mut Services, conn: &mut Connection, hold: Hold) {
        cx.is_unsettled = true;
        if cx.requests[&hold].takes_bytes() {
            delivery::copy_payload(cx, Some(conn.key), hold, self.report(conn), self.payload);
        } else {
            let message = self.to_unexpected(conn);
            delivery::deliver(cx, Some(conn), hold, message);
        }
    }

    /// Gives it to a claim, in the box of an earlier message if there is one.
    #[inline(always)]
    fn hand_over(self, cx: &mut Services, inbox: &mut Inbox, conn: &Connection, hold: Hold) {
        let message = match inbox.spare.take() {
            // It is filled where it lies, since moving what has just been written stalls the processor.
            Some(mut spare) => {
                (spare.sender, spare.tag, spare.origin) = (conn.id, self.tag, conn.key);
                let Body::Eager { channel, header, bytes } = &mut spare.body else {
                    unreachable!("only eager messages leave their boxes")
                };
                (*channel, *header) = (self.channel, self.header.len() as u16);
                bytes.clear();
                append(bytes, self.whole);
                spare
            }
            None => outline(move || Box::new(self.to_unexpected(conn))),
        };
        cx.requests.release_after(hold, |claim| {
            (claim.report, claim.message) = (self.report(conn), Some(message))
        });
    }
}

/// Takes an eager message for a tagged receive, an active one or the stream.
#[inline(always)]
pub(crate) fn on_eager(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    eager: Eager<'_>,
) -> Result<Flow> {
    let (Eager { channel, tag, payload, .. }, queue) = (eager, Queue::of(eager.channel));
    let Some(hold) = take_receive(inbox, conn, channel, tag) else {
        return outline(move || store_eager(cx, inbox, conn, eager));
    };
    if conn.receive_credit.free(channel.charge(eager.whole.len())) {
        return_credit(cx, conn);
    }
    if channel == Channel::Synchronous
        && let Some((cookie, _)) = eager.header.split_first_chunk()
    {
        conn.post(cx, Frame::answer(u64::from_le_bytes(cookie), &Ok(0)));
    }
    if queue == Queue::Tagged && !inbox.sequences.last.is_empty() {
        let (sequences, id, key) = (&mut inbox.sequences, hold.id(), conn.key);
        let cx = &mut *cx;
        outline(move || sequence::follow(cx, sequences, id, (key, Sequence::Messages(queue, tag))));
    }
    let report = eager.report(conn);
    let filled = cx.requests.release_if(hold, |receive| {
        let sink = receive
            .layout
            .host_span()
            .filter(|sink| receive.takes_bytes() && payload.len() <= sink.length);
        // SAFETY: the receive is held, and the payload fits its memory.
        sink.inspect(|_| receive.report = report)
            .map(|sink| unsafe { payload.copy_to(sink.address as *mut u8) })
            .is_some()
    });
    match filled {
        Ok(()) => {}
        Err(hold) if queue == Queue::Active && cx.requests[&hold].mode == Mode::Claim => {
            eager.hand_over(cx, inbox, conn, hold)
        }
        Err(hold) => outline(move || eager.deliver(cx, conn, hold)),
    }
    Ok(flow_after_match(inbox, queue))
}

/// The same for an announced one.
pub(crate) fn on_rts(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    channel: Channel,
    message: Unexpected,
) -> Result<Flow> {
    let Some(hold) = take_receive(inbox, conn, channel, message.tag) else {
        conn.receive_credit.admit_announcement(message.weight(), &mut cx.budget)?;
        return store(cx, inbox, conn, channel, message);
    };
    sequence::deliver_in_order(cx, inbox, Some(conn), hold, Queue::of(channel), message);
    Ok(flow_after_match(inbox, Queue::of(channel)))
}

#[inline(always)]
fn take_receive(inbox: &mut Inbox, conn: &Connection, channel: Channel, tag: u64) -> Option<Hold> {
    if channel == Channel::Stream {
        return None;
    }
    inbox.matcher(Queue::of(channel)).take_receive(tag, conn.origin)
}

/// After the last posted receive is served, further messages had better stay in the transport until
/// the application has posted more: in the queue here they would be copied again.
#[inline(always)]
pub(crate) fn flow_after_match(inbox: &mut Inbox, queue: Queue) -> Flow {
    if inbox.matcher(queue).has_receives() { Flow::More } else { Flow::Enough }
}

#[cold]
#[inline(never)]
pub(crate) fn return_credit(cx: &mut Services, conn: &mut Connection) {
    let credit = conn.receive_credit.take_freed(&mut cx.budget);
    conn.post(cx, credit);
}

#[inline(never)]
fn store_eager(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    eager: Eager<'_>,
) -> Result<Flow> {
    let message = eager.to_unexpected(conn);
    conn.receive_credit.queue(message.charge(), &mut cx.budget);
    store(cx, inbox, conn, eager.channel, message)
}

/// Keeps a message that has been charged to the budget, until it is received.
fn store(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    channel: Channel,
    message: Unexpected,
) -> Result<Flow> {
    if inbox.is_closed {
        unreceived::turn_away(cx, &mut inbox.leftovers, Some(conn), &message);
        return Ok(Flow::More);
    }
    let both_close = conn.is_closing && conn.peer_is_closing;
    if channel == Channel::Stream {
        streams::on_segment(cx, inbox, conn, message);
        let unread = inbox.streams.get(&conn.key).and_then(|stream| stream.unread().next_back());
        if let Some((segment, unread)) = unread.filter(|_| both_close) {
            unreceived::refuse(cx, conn, segment, unread);
        }
    } else if inbox.matcher(Queue::of(channel)).reserve() {
        if both_close {
            unreceived::refuse(cx, conn, &message, message.length());
        }
        inbox.matcher(Queue::of(channel)).store(message);
    } else {
        unreceived::release(cx, &mut inbox.leftovers, Some(conn), &message);
        return Err(out_of_memory("the peer's unreceived messages"));
    }
    // Nobody has asked for more payloads while a transport is polled only to let its frames go.
    Ok(if cx.is_flushing && !inbox.tagged.has_receives() { Flow::Enough } else { Flow::More })
}

/// Drops an announcement that its sender wants back, unless it has been matched.
pub(crate) fn on_cancel(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    tag: u64,
    send: u64,
) {
    if let Some(message) = inbox.tagged.retract(tag, conn.origin, name(conn.key, send)) {
        unreceived::release(cx, &mut inbox.leftovers, Some(conn), &message);
        delivery::discard(cx, Some(conn), &message, Some(&cancelled()));
        conn.receiver.forget_refusal(send);
    }
}
