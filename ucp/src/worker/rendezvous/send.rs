//! The sender's side: it announces a message, serves RTRs, and ends with the last ATS.

use std::sync::Arc;

use ucp_proto::limits::MOST_PIECES;
use ucp_proto::message::Envelope;
use ucp_proto::rendezvous::{Rtr, atp};
use ucp_proto::select::{Protocol, Way};
use ucp_proto::wire::{Channel, Header, Reader};
use ucs::error::{Error, ErrorKind, Result};
use uct::Rights;

use super::staging;
use crate::memory::{ClaimWord, Runs, Traits};
use crate::request::{Hold, RequestId, Stage};
use crate::worker::movement::direct::Move;
use crate::worker::movement::{exports, keys};
use crate::worker::state::{Announced, Connection, Data, Next, Outgoing, Services, Step};

/// Sends the RTS for the memory of a request.
pub(crate) fn announce(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    envelope: Envelope<'_>,
) {
    let (id, layout) = (hold.id(), cx.requests[&hold].layout);
    let exposed = conn.sender.check_room(conn.id).and_then(|()| {
        let source = layout.resolve()?;
        Ok((keys::expose(cx, conn, &source, 0..source.len(), Rights::READ)?, source))
    });
    let ((mut remote, registrations), source) = match exposed {
        Ok(exposed) => exposed,
        Err(error) => return cx.requests.release_with(hold, Err(error)),
    };
    remote.class.traits.set(Traits::LENDABLE, layout.owned);
    if remote.gpu != 0 {
        conn.receiver.on_gpu_memory_sent();
    }
    let is_lent = conn.lanes.reaches(remote.class) && source.len() > 0;
    let (send, rts) =
        conn.sender.announce(envelope, &remote, Announced { hold, source, registrations, is_lent });
    if let Channel::Tagged | Channel::Synchronous = envelope.channel {
        cx.requests[id].stage = Stage::Announced(conn.key, send, envelope.tag);
    }
    conn.post(cx, rts);
}

pub(crate) fn on_rtr(
    cx: &mut Services,
    conn: &mut Connection,
    header: &Header,
    body: Reader<'_>,
) -> Result<()> {
    let (rtr, announced) = conn.sender.on_rtr(header, body)?;
    let (id, source, receive) = (announced.hold.id(), Arc::clone(&announced.source), rtr.receive);
    // After this the receiver tries another protocol.
    if let Err(error) = serve(cx, conn, (id, source), rtr) {
        conn.post(cx, atp(receive, Some(&error)));
    }
    Ok(())
}

fn serve(
    cx: &mut Services,
    conn: &mut Connection,
    (id, source): (RequestId, Arc<Runs>),
    rtr: Rtr,
) -> Result<()> {
    let waiting = conn.pending.data_count()
        + conn.pipeline.waiting()
        + conn.copies
        + cx.operations.waiting_jobs();
    if waiting > MOST_PIECES + 2 * conn.sender.count() {
        let message = format!("{waiting} pieces of messages are waiting to go to one peer");
        return Err(Error::new(ErrorKind::Exhausted, message));
    }
    if let Some((way, direction)) = rtr.protocol.one_sided() {
        let sink = rtr.sink.as_ref().filter(|sink| sink.list.len() == rtr.range.len());
        let sink = sink.ok_or_else(|| Error::violation("an RTR without a sink to write"))?;
        if let Some(word) = &rtr.claim {
            let (address, _mapping) = exports::map_shared_word(cx, conn, word)?;
            // SAFETY: the word is aligned, and its mapping is alive.
            if !unsafe { ClaimWord::claim_at(address, word.stamp) } {
                return Ok(());
            }
        }
        let (local, length) = ((&*source, rtr.range.start), rtr.range.len());
        let step = Step::new(conn.key, cx.requests.hold(id), Next::Written(rtr.receive));
        // SAFETY: the step holds the source, and the peer has lent the sink.
        unsafe { Move { way, direction, local, remote: (sink, 0), length }.start(cx, conn, step) };
    } else if rtr.protocol.reads_pieces().is_some() || !source.class.is_host() {
        let hold = cx.requests.hold(id);
        staging::start(cx, conn, (hold, source), rtr);
    } else {
        let bulk = (rtr.protocol != Protocol::CopiedStream).then_some(rtr.piece);
        let data = Data { receive: rtr.receive, source, range: rtr.range, bulk };
        let step = Step::new(conn.key, cx.requests.hold(id), Next::Release);
        // SAFETY: the step holds the source, which is host memory.
        conn.enqueue(cx, unsafe {
            Outgoing::data(data, cx.requests[id].layout.is_volatile(), step)
        });
    }
    Ok(())
}

#[inline]
pub(crate) fn on_ats(
    cx: &mut Services,
    conn: &mut Connection,
    header: &Header,
    body: Reader<'_>,
) -> Result<()> {
    let ats = conn.sender.on_ats(header, body)?;
    match ats.outcome {
        Ok(Protocol::Eager) => {}
        Ok(protocol) => {
            conn.tally.sent(protocol, ats.is_last.into(), ats.length);
            // As between containers, whose GPUs a NIC reaches though IPC does not.
            if conn.sender.get(ats.send).is_some_and(|it| {
                !it.source.class.is_host() && conn.lanes.mapper(it.source.class).is_ok()
            }) {
                conn.cannot_map = !matches!(protocol.one_sided(), Some((Way::Mapping, _)));
            }
        }
        Err(error) => {
            if let Some(announced) = conn.sender.get(ats.send) {
                cx.requests[&announced.hold].fail(error);
            }
        }
    }
    if ats.is_last
        && let Some(announced) = conn.sender.finish(ats.send)
    {
        drop(announced.registrations);
        cx.requests.release(announced.hold);
    }
    Ok(())
}
