//! Messages that the application takes whole, to choose their buffers later.

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use uct::Flow;

use super::arrival::Body;
use super::ops::cancelled;
use super::receive::filter;
use super::{Arrival, Engine, MAX_HEADER, OpId, PeerKey, PeerRef, Queue, Report};
use crate::matching::Tags;
use crate::memory::{Gate, Layout};
use crate::protocols::ProtocolId;
use crate::wire::{Channel, Header, append};
use crate::{Result, WorkerId};

/// The most bytes that are kept for the next claimed message.
const LONGEST_SPARE: usize = 16 << 10;

#[cold]
fn blank() -> Box<Arrival> {
    let body = Body::Eager { channel: Channel::Active, header: 0, bytes: SmallVec::new() };
    Box::new(Arrival { sender: WorkerId::PLACEHOLDER, tag: 0, origin: PeerKey::default(), body })
}

impl Engine {
    pub fn probe(&mut self, tags: Tags, from: Option<&PeerRef>) -> Option<Report> {
        self.tagged.peek_message(filter(tags, from.map(|it| it.key))).map(Arrival::report)
    }

    pub fn claim(&mut self, tags: Tags, from: Option<&PeerRef>) -> Option<Box<Arrival>> {
        let arrival = self.tagged.take_message(filter(tags, from.map(|it| it.key)))?;
        self.left_queue(&arrival);
        self.on_claimed(Queue::Tagged, tags, &arrival);
        Some(Box::new(arrival))
    }

    /// As [`Engine::land_at_once`], for a whole active message and the oldest claim of one.
    #[inline(always)]
    pub(super) fn claim_at_once(
        &mut self,
        key: PeerKey,
        message: VolatileSlice<'_>,
    ) -> Option<Flow> {
        const CHANNEL: Channel = Channel::Active;
        let (frame, whole) = Header::split(message)?;
        let (tag, header) = (frame.word, usize::from(frame.extra));
        let length = whole.len().checked_sub(header).filter(|_| header <= MAX_HEADER)?;
        if frame.words() != Header::eager(CHANNEL, tag, header, length).words() {
            return None;
        }
        let origin = self.peers.twin(key);
        let session = self.peers.session(key)?;
        let (sender, id) = (session.id, self.active.first_receive(tag, origin.into())?);
        let op = &mut self.ops[id];
        if !op.claims || !session.flow.pass(CHANNEL.charge(whole.len())) {
            return None;
        }
        // It is filled where it lies, since moving what has just been written stalls the processor.
        let arrival = op.arrival.insert(self.spare_arrival.take().unwrap_or_else(blank));
        (arrival.sender, arrival.tag, arrival.origin) = (sender, tag, origin);
        let Body::Eager { channel, header, bytes } = &mut arrival.body else {
            unreachable!("only eager messages leave their boxes")
        };
        (*channel, *header) = (CHANNEL, frame.extra);
        bytes.clear();
        bytes.reserve_exact(whole.len());
        append(bytes, whole);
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
            Some(arrival) => {
                self.ops[op].tags = arrival.tag.into();
                self.watch_for_loss(op, &arrival);
                self.deliver(op, *arrival);
            }
            None => self.release_with(op, Err(cancelled())),
        }
        self.finish_call();
        Ok(op)
    }

    /// Ends a claim whose payload was not received.
    #[inline]
    pub fn let_go(&mut self, arrival: Box<Arrival>) {
        match &arrival.body {
            Body::Eager { bytes, .. } if bytes.capacity() <= LONGEST_SPARE => {
                self.spare_arrival = Some(arrival)
            }
            _ => self.discard(&arrival, None),
        }
    }
}
