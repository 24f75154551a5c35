//! The `self` transport: a worker's messages to itself.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, OwnedFd};

use slab::Slab;
use ucs::volatile::VolatileSlice;
use uct::plugin::{Domain, Events, Interface, Messaging, Services};
use uct::{
    Attributes, Capabilities, ConnectionId, Cost, Device, Error, ErrorKind, Flow, Link, Posted,
    Reach, Result, Token,
};

use crate::mapping::Mapped;
use crate::ring::{self, Entry, Reader, Ring, Writer};
use crate::{connection_ended, no_such_connection, random};

/// The domain of `self`.
pub struct Loopback;

impl Domain for Loopback {
    const NAME: &str = "self";
    type Interface = LoopbackInterface;

    fn open(_: &Services<'_>) -> Result<Self> {
        Ok(Self)
    }

    fn attributes(&self) -> Attributes {
        let mut attributes =
            Attributes::new(Capabilities::MESSAGES | Capabilities::DESCRIPTORS, Reach::WORKER);
        attributes.max_message = ring::MAX_MESSAGE;
        // One core makes both copies, each at the speed of `memcpy`.
        attributes.message = Cost::new(0.02, 20.0);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("memory")])
    }

    fn interface(&self) -> Result<LoopbackInterface> {
        Ok(LoopbackInterface { address: random()?, ends: Slab::new() })
    }
}

/// One end of a connection, with all that is on its way to that end.
struct End {
    ring: Mapped<Ring>,
    writer: Writer,
    reader: Reader,
    /// One for each marker in the ring.
    descriptors: VecDeque<OwnedFd>,
    /// The other end, until it is disconnected.
    peer: Option<usize>,
    reported: Reported,
}

/// The last change of state that the caller has been told of.
#[derive(PartialEq)]
enum Reported {
    Nothing,
    Connected,
    Closed,
}

impl End {
    fn new() -> Result<Self> {
        Ok(Self {
            ring: Mapped::zeroed()?,
            writer: Writer::default(),
            reader: Reader::default(),
            descriptors: VecDeque::new(),
            peer: None,
            reported: Reported::Nothing,
        })
    }

    fn has_work(&self) -> bool {
        match self.reported {
            Reported::Nothing => true,
            Reported::Connected => self.peer.is_none() || !self.reader.is_empty(&self.ring),
            Reported::Closed => false,
        }
    }

    fn progress(&mut self, id: ConnectionId, events: &mut Events<'_>) -> Result<()> {
        if self.reported == Reported::Nothing {
            self.reported = Reported::Connected;
            let mut link = Link::default();
            link.peer_pid = std::process::id();
            events.connected(id, &link);
        }
        while let Some(entry) = self.reader.read(&self.ring)? {
            let flow = match entry {
                Entry::Message(message) => events.volatile_message(id, message),
                Entry::Marker => {
                    events.descriptor(id, self.descriptors.pop_front().ok_or(ring::Corrupt)?);
                    Flow::More
                }
            };
            self.reader.return_credit(&self.ring);
            if flow == Flow::Enough {
                return Ok(());
            }
        }
        if self.peer.is_none() {
            self.reported = Reported::Closed;
            events.closed(id, &Error::new(ErrorKind::Closed, "the other end has disconnected"));
        }
        Ok(())
    }
}

/// The interface of `self`. Only its own calls give it work, so it needs no descriptor.
pub struct LoopbackInterface {
    address: [u8; 16],
    ends: Slab<End>,
}

impl LoopbackInterface {
    fn peer_of(&mut self, connection: ConnectionId) -> Result<&mut End> {
        let end = self.ends.get(connection.0 as usize);
        let peer = end.ok_or_else(|| no_such_connection(connection))?.peer;
        Ok(&mut self.ends[peer.ok_or_else(connection_ended)?])
    }
}

impl Interface for LoopbackInterface {
    fn address(&self) -> Vec<u8> {
        self.address.to_vec()
    }

    fn progress(&mut self, _: bool, events: &mut Events<'_>) -> Result<()> {
        (self.ends.iter_mut().filter(|(_, end)| end.has_work()))
            .try_for_each(|(index, end)| end.progress(ConnectionId(index as u32), events))
    }

    fn arm(&mut self) -> bool {
        !self.ends.iter().any(|(_, end)| end.has_work())
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        if address != self.address {
            return Err(Error::new(ErrorKind::Unreachable, "the peer is another worker"));
        }
        let (dialled, accepted) = (End::new()?, End::new()?);
        let dialled = self.ends.insert(dialled);
        let accepted = self.ends.insert(End { peer: Some(dialled), ..accepted });
        self.ends[dialled].peer = Some(accepted);
        Ok(ConnectionId(dialled as u32))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        if let Some(peer) = self.ends.try_remove(connection.0 as usize).and_then(|end| end.peer) {
            self.ends[peer].peer = None;
        }
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }
}

impl Messaging for LoopbackInterface {
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        _: Token,
    ) -> Result<Posted> {
        ring::message_length(header, payload.into())?;
        let peer = self.peer_of(connection)?;
        let written = peer.writer.write(&peer.ring, header, payload)?;
        Ok(if written { Posted::Done } else { Posted::Busy })
    }

    #[inline(always)]
    fn send_short(
        &mut self,
        connection: ConnectionId,
        header: [u64; 2],
        payload: VolatileSlice<'_>,
    ) -> bool {
        let peer = self.ends.get(connection.0 as usize).and_then(|end| end.peer);
        let Some(End { writer, ring, .. }) = peer.and_then(|peer| self.ends.get_mut(peer)) else {
            return false;
        };
        writer.write_short(ring, header, payload) || {
            let header = ring::header_bytes(header);
            ring::message_length(&header, payload).is_ok()
                && writer.write(ring, &header, payload) == Ok(true)
        }
    }

    fn send_descriptor(
        &mut self,
        connection: ConnectionId,
        descriptor: BorrowedFd<'_>,
    ) -> Result<Posted> {
        let peer = self.peer_of(connection)?;
        if !peer.writer.has_slot(&peer.ring)? {
            return Ok(Posted::Busy);
        }
        let copy = descriptor.try_clone_to_owned();
        peer.descriptors
            .push_back(copy.map_err(|cause| Error::system("copy a descriptor", cause))?);
        peer.writer.mark(&peer.ring);
        Ok(Posted::Done)
    }
}
