//! Frames that take several transport messages.

use ucs::volatile::VolatileSlice;
use uct::Flow;

use super::limits::out_of_memory;
use super::ops::Report;
use super::{Engine, OpId, PeerKey, Stage};
use crate::protocols::ProtocolId;
use crate::wire::{Channel, Header, Kind, MAX_BODY};
use crate::{Error, Result};

/// A frame of which more is to come.
pub(super) struct Assembly {
    header: Header,
    received: usize,
    destination: Destination,
}

enum Destination {
    /// It grows as bytes arrive, so that a peer's claim alone allocates nothing.
    Gathered(Vec<u8>),
    /// A receive in host memory was waiting for this message.
    Receive { op: OpId, address: usize },
}

impl Assembly {
    /// The receive that it holds a part of.
    pub fn op(&self) -> Option<OpId> {
        match self.destination {
            Destination::Receive { op, .. } => Some(op),
            Destination::Gathered(_) => None,
        }
    }
}

impl Engine {
    pub(super) fn begin_assembly(
        &mut self,
        key: PeerKey,
        header: Header,
        first: VolatileSlice<'_>,
    ) -> Result<Flow> {
        let origin = self.peers.twin(key);
        let (session, length) = (self.peers.open(key)?, header.length as usize);
        if length > MAX_BODY || session.assembly.is_some() {
            return Err(Error::violation("a frame is too long, or interrupts another"));
        }
        let mut destination = Destination::Gathered(Vec::new());
        if header.kind()? == Kind::Eager
            && header.channel()? == Channel::Tagged
            && header.extra == 0
        {
            let place = |op: OpId| {
                self.ops[op]
                    .layout
                    .host_span()
                    .filter(|span| span.length >= length && self.ops[op].takes_bytes())
            };
            if let Some(op) =
                self.tagged.take_receive(header.word, origin.into(), |op| place(op).is_some())
                && let Some(span) = place(op)
            {
                self.ops[op].stage = Stage::Moving;
                destination = Destination::Receive { op, address: span.address };
            }
        }
        session.assembly = Some(Assembly { header, received: 0, destination });
        self.continue_assembly(key, first)
    }

    pub(super) fn continue_assembly(
        &mut self,
        key: PeerKey,
        bytes: VolatileSlice<'_>,
    ) -> Result<Flow> {
        let session = self.peers.open(key)?;
        let fits = |assembly: &&mut Assembly| {
            bytes.len() <= assembly.header.length as usize - assembly.received
        };
        let assembly = session
            .assembly
            .as_mut()
            .filter(fits)
            .ok_or_else(|| Error::violation("more of a frame than there is"))?;
        match &mut assembly.destination {
            Destination::Gathered(body) => {
                body.try_reserve(bytes.len()).map_err(|_| out_of_memory("the peer's frame"))?;
                bytes.append_to(body);
            }
            // SAFETY: the assembly holds a part of the receive, whose buffer has room for the whole body.
            Destination::Receive { address, .. } => unsafe {
                bytes.copy_to((*address + assembly.received) as *mut u8);
            },
        }
        assembly.received += bytes.len();
        let (header, length) = (assembly.header, assembly.received);
        if length < header.length as usize {
            return Ok(Flow::More);
        }

        let Some(op) = assembly.op() else {
            let Some(Assembly { destination: Destination::Gathered(body), .. }) =
                session.assembly.take()
            else {
                return Ok(Flow::More);
            };
            return self.on_frame(key, &header, body[..].into());
        };
        let charge = Channel::Tagged.charge(length);
        session.flow.admit(charge)?;
        session.assembly = None;
        session.tally.received(ProtocolId::EAGER, 1, length);
        self.ops[op].report =
            Report { word: header.word, length, sender: session.id, protocol: ProtocolId::EAGER };
        self.return_credit(key, charge);
        self.follow_sequence(op, self.peers.twin(key), header.word);
        self.release(op);
        Ok(if self.tagged.has_receives() { Flow::More } else { Flow::Enough })
    }
}
