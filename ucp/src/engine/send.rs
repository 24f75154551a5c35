//! Sending a message.

use smallvec::SmallVec;
use uct::Posted;

use super::limits::MAX_LENGTH;
use super::order::Work;
use super::payload::{Payload, send_parts};
use super::peer::{Peer, State};
use super::tokens::Site;
use super::{Engine, OpId, PeerKey, PeerRef, Then};
use crate::Result;
use crate::memory::{Gate, Layout};
use crate::protocols::{ProtocolId, eager};
use crate::select::Situation;
use crate::wire::{Channel, Header};

/// All of a message but its payload.
pub(crate) struct Envelope {
    pub channel: Channel,
    pub tag: u64,
    pub header: SmallVec<[u8; 88]>,
}

impl Envelope {
    #[inline(always)]
    pub fn new(channel: Channel, tag: u64, header: &[u8]) -> Self {
        let header = if header.is_empty() { SmallVec::new() } else { SmallVec::from_slice(header) };
        Self { channel, tag, header }
    }
}

impl Engine {
    /// Sends a message. `None` means that it is complete already.
    #[inline(always)]
    pub fn send(
        &mut self,
        handle: &PeerRef,
        channel: Channel,
        tag: u64,
        header: &[u8],
        data: (Layout, Gate),
    ) -> Result<Option<OpId>> {
        // A short message in host memory, with nothing ahead of it, goes straight to the transport.
        let (layout, gate) = data;
        let peer = self.peers.live(handle)?;
        let length = header.len() + layout.len();
        if let State::Open(session) = &mut peer.state
            && let Some(payload) = layout.host_span()
            && channel != Channel::Synchronous
            && (channel != Channel::Stream || peer.order.write_error.is_none())
            && gate.is_none()
            && length < session.short_below[usize::from(layout.is_exportable())]
            && session.flow.affords(channel, length)
            && session.outbox.is_clear()
            && peer.order.is_clear()
            && let Some(interface) = &mut self.ports[session.route.port].interface
        {
            let frame = Header::eager(channel, tag, header.len(), payload.length);
            // SAFETY: the caller lends the payload for this call, in which the transport copies it.
            let bytes = unsafe { Payload::new(payload, layout.is_volatile()) };
            let (connection, token) = (session.route.connection, self.tokens.next());
            let sent = send_parts(interface, connection, frame, header, bytes, token);
            if let Ok(posted @ (Posted::Done | Posted::Pending)) = sent {
                session.flow.spend(channel, length);
                session.tally.sent(ProtocolId::EAGER, 1, payload.length);
                if posted == Posted::Done {
                    return Ok(None);
                }
                let op = self.ops.insert(Layout::EMPTY);
                self.ops[op].track = Some(peer.order.enter(handle.key, false));
                self.tokens.keep(Site::Connection(session.route), Then::Op(op));
                return Ok(Some(op));
            }
        }
        // The slow path gets an operation, so that this one need not lay its arguments out in memory.
        let op = self.new_turn(handle, data).inspect_err(|error| {
            if channel == Channel::Stream && layout.owned {
                self.reset_stream(handle.key, error);
            }
        })?;
        self.send_in_turn(handle.key, op, channel, tag, header);
        Ok(Some(op))
    }

    #[inline(never)]
    fn send_in_turn(&mut self, key: PeerKey, op: OpId, channel: Channel, tag: u64, header: &[u8]) {
        let envelope = Envelope::new(channel, tag, header);
        if let Some(Peer { state: State::Open(_), order, .. }) = self.peers.get(key)
            && order.is_clear()
            && let running = &mut self.ops[op]
            && !running.gated
            && running.layout.len() <= MAX_LENGTH
        {
            running.track = Some(order.enter(key, channel == Channel::Stream));
            self.start_send(key, op, &envelope);
            return self.finish_call();
        }
        self.submit(key, op, Work::Send(envelope));
    }

    /// Sends the layout of `op` as a message, taking over one of its parts.
    pub(super) fn start_send(&mut self, key: PeerKey, op: OpId, envelope: &Envelope) {
        if envelope.channel == Channel::Stream
            && let Some(error) = self.peers.get(key).and_then(|it| it.order.write_error.clone())
        {
            return self.release_with(op, Err(error));
        }
        let layout = self.ops[op].layout;
        let started = self.peers.open(key).map(|session| {
            let table = self.selector.table(
                &self.resources.config,
                &session.lanes,
                Situation::assumed(layout.class()),
            );
            // A synchronous message gains a cookie.
            let length = envelope.header.len() + size_of::<u64>() + layout.len();
            layout.len() < table.eager_below
                && envelope.header.len() < 1 << 15
                && session.flow.affords(envelope.channel, length)
        });
        let result = started.and_then(|is_eager| {
            if is_eager {
                eager::send(self, key, op, envelope)
            } else {
                self.offer(key, op, envelope)
            }
        });
        if result.is_err() {
            self.release_with(op, result);
        }
    }
}
