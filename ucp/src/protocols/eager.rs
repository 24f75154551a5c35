//! Eager: the payload travels with its header, in as many transport messages as it takes. Device
//! memory is copied to and from the host on the way.

use zerocopy::IntoBytes;

use super::ProtocolId;
use crate::Result;
use crate::engine::{Engine, Envelope, OpId, Outgoing, PeerKey, Stage, Then};
use crate::select::{Estimate, Inputs};
use crate::wire::{Channel, Frame, Header};

pub(crate) fn estimate(inputs: &Inputs<'_>) -> Estimate {
    let wire = Estimate::new(inputs.lanes.message().message, inputs.lanes.message.name());
    inputs.with_device_copies(wire, Estimate::then)
}

/// Queues the message of `op`, which has the credit that it needs.
pub(crate) fn send(engine: &mut Engine, key: PeerKey, op: OpId, envelope: &Envelope) -> Result<()> {
    let layout = engine.ops[op].layout;
    let mut body = envelope.header.clone();
    let payload = match layout.host_span() {
        Some(span) => span,
        None => {
            body.resize(envelope.header.len() + layout.len(), 0);
            engine.read_local(layout, &mut body[envelope.header.len()..])?;
            uct::Span::default()
        }
    };

    let session = engine.peers.open(key)?;
    let (mut tag, mut header_length) = (envelope.tag, envelope.header.len());
    if let Channel::Synchronous | Channel::Put = envelope.channel {
        let cookie = session.await_answer(op);
        engine.ops.hold(op);
        if envelope.channel == Channel::Put {
            tag = cookie;
        } else {
            body.insert_from_slice(0, cookie.as_bytes());
            header_length += size_of_val(&cookie);
        }
    }
    let header = Header::eager(envelope.channel, tag, header_length, layout.len());
    session.flow.spend(envelope.channel, header_length + layout.len());
    session.tally.sent(ProtocolId::EAGER, 1, layout.len());
    engine.ops[op].stage = Stage::Queued(key, session.next_in_outbox());
    let message = Outgoing::message(Frame { header, body }, payload, Then::Op(op));
    engine.enqueue(key, message.volatile(layout.is_volatile()));
    Ok(())
}
