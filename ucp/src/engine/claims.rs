//! Messages that the application takes whole, to choose their buffers later.

use smallvec::SmallVec;
use uct::Flow;
use zerocopy::FromBytes;

use super::arrival::Body;
use super::ops::cancelled;
use super::receive::filter;
use super::{Arrival, Engine, MAX_HEADER, OpId, PeerKey, PeerRef, Report};
use crate::Result;
use crate::matching::Tags;
use crate::memory::{Gate, Layout};
use crate::protocols::ProtocolId;
use crate::wire::{Channel, Header};

impl Engine {
    pub fn probe(&mut self, tags: Tags, from: Option<&PeerRef>) -> Option<Report> {
        self.tagged.peek_message(filter(tags, from)).map(Arrival::report)
    }

    pub fn claim(&mut self, tags: Tags, from: Option<&PeerRef>) -> Option<Box<Arrival>> {
        let arrival = self.tagged.take_message(filter(tags, from))?;
        self.left_queue(&arrival);
        Some(arrival.boxed(&mut self.spare_arrival))
    }

    /// As [`Engine::land_at_once`], for a whole active message and the oldest claim of one.
    #[inline(always)]
    pub(super) fn claim_at_once(&mut self, key: PeerKey, message: &[u8]) -> Option<Flow> {
        const CHANNEL: Channel = Channel::Active;
        let (frame, whole) = Header::read_from_prefix(message).ok()?;
        let (tag, header) = (frame.word, usize::from(frame.extra));
        let length = whole.len().checked_sub(header).filter(|_| header <= MAX_HEADER)?;
        if frame.words() != Header::eager(CHANNEL, tag, header, length).words() {
            return None;
        }
        let session = self.peers.session(key)?;
        let (sender, id) = (session.id, self.active.first_receive(tag, session.id)?);
        let op = &mut self.ops[id];
        if !op.claims || !session.flow.pass(CHANNEL.charge(whole.len())) {
            return None;
        }
        let body = Body::Eager {
            channel: CHANNEL,
            header: frame.extra,
            bytes: SmallVec::from_slice(whole),
        };
        op.arrival = Some(Arrival { sender, tag, peer: key, body }.boxed(&mut self.spare_arrival));
        op.report = Report { word: tag, length, sender, protocol: ProtocolId::EAGER };
        session.liveness.heard = true;
        session.tally.received(ProtocolId::EAGER, 1, length);
        self.active.drop_first_receive();
        if !op.end_quietly() {
            self.release(id);
        }
        Some(self.appetite(CHANNEL, Some(id)))
    }

    /// Receives a message that was claimed. If no operation can be made, the message stays.
    pub fn receive_claimed(
        &mut self,
        arrival: &mut Option<Box<Arrival>>,
        (layout, gate): (Layout, Gate),
    ) -> Result<OpId> {
        let op = self.new_op(layout, gate, Self::resume_receive)?;
        match arrival.take() {
            Some(arrival) => self.deliver(op, *arrival),
            None => self.release_with(op, Err(cancelled())),
        }
        self.finish_call();
        Ok(op)
    }

    /// Ends a claim whose payload was not received.
    #[inline]
    pub fn let_go(&mut self, arrival: Box<Arrival>) {
        match &arrival.body {
            Body::Eager { bytes, .. } if !bytes.spilled() => self.spare_arrival = Some(arrival),
            _ => self.discard(&arrival, None),
        }
    }
}
