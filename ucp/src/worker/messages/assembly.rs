//! Frames that take several messages of their transport.

use ucp_proto::limits::out_of_memory;
use ucp_proto::message::Queue;
use ucp_proto::select::Protocol;
use ucp_proto::wire::{Channel, Header, Kind, MAX_BODY};
use ucs::error::{Error, Result};
use ucs::volatile::VolatileSlice;
use uct::Flow;

use super::{arrival, sequence};
use crate::request::{Hold, Report, Sequence};
use crate::worker::state::{Assembly, Connection, Destination, Inbox, Services};

pub(crate) enum Assembled {
    /// More is to come, or the frame has been dealt with.
    Nothing(Flow),
    Frame(Header, Vec<u8>),
}

/// Starts on a frame. A tagged message goes straight to its receive, if that is ready for it.
pub(crate) fn begin(
    cx: &Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    header: Header,
) -> Result<()> {
    let length = header.length as usize;
    if length > MAX_BODY || conn.assembly.is_some() {
        return Err(Error::violation("a frame is too long, or interrupts another"));
    }
    let has_room = |hold: &Hold| {
        let request = &cx.requests[hold];
        request.takes_bytes()
            && request.layout.host_span().is_some_and(|sink| sink.length >= length)
    };
    let (tag, origin) = (header.word, conn.origin);
    let is_direct = header.kind()? == Kind::Eager
        && header.channel()? == Channel::Tagged
        && header.extra == 0
        && inbox.tagged.peek_receive(tag, origin).is_some_and(has_room);
    let receive = is_direct.then(|| inbox.tagged.take_receive(tag, origin)).flatten();
    let destination = receive.map_or(Destination::Gathered(Vec::new()), Destination::Receive);
    conn.assembly = Some(Assembly { header, received: 0, destination });
    Ok(())
}

/// Takes the next bytes of the frame's body.
pub(crate) fn add(
    cx: &mut Services,
    inbox: &mut Inbox,
    conn: &mut Connection,
    bytes: VolatileSlice<'_>,
) -> Result<Assembled> {
    let assembly =
        conn.assembly.as_mut().filter(|it| bytes.len() <= it.header.length as usize - it.received);
    let assembly = assembly.ok_or_else(|| Error::violation("more of a frame than there is"))?;
    let (header, length) = (assembly.header, assembly.received + bytes.len());
    let charge = Channel::Tagged.charge(length);
    match &mut assembly.destination {
        Destination::Gathered(body) => {
            body.try_reserve(bytes.len()).map_err(|_| out_of_memory("the peer's frame"))?;
            bytes.append_to(body);
        }
        Destination::Receive(hold) => {
            let sink = cx.requests[&*hold].layout.start() + assembly.received;
            // SAFETY: the receive is held, and its memory is one run with room for the whole body.
            unsafe { bytes.copy_to(sink as *mut u8) };
            if length == header.length as usize {
                conn.receive_credit.admit(charge)?;
            }
        }
    }
    assembly.received = length;
    let hold = match conn
        .assembly
        .take_if(|_| length == header.length as usize)
        .map(|it| it.destination)
    {
        None => return Ok(Assembled::Nothing(Flow::More)),
        Some(Destination::Gathered(body)) => return Ok(Assembled::Frame(header, body)),
        Some(Destination::Receive(hold)) => hold,
    };
    conn.tally.received(Protocol::Eager, 1, length);
    if conn.receive_credit.free(charge) {
        arrival::return_credit(cx, conn);
    }
    let place = (conn.key, Sequence::Messages(Queue::Tagged, header.word));
    sequence::follow(cx, &mut inbox.sequences, hold.id(), place);
    let report = Report { word: header.word, length, sender: conn.id, protocol: Protocol::Eager };
    cx.requests.release_after(hold, |receive| receive.report = report);
    Ok(Assembled::Nothing(arrival::flow_after_match(inbox, Queue::Tagged)))
}
