//! A connection that is ready.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::mm::{Advice, madvise};
use ucs::volatile::VolatileSlice;
use uct::plugin::Events;
use uct::{ConnectionId, Error, Flow, Result};

use super::doorbell::Doorbell;
use super::handshake::{Agreement, Handshake};
use super::socket::Socket;
use crate::mapping::Mapped;
use crate::ring::{Corrupt, Entry, Pacer, Reader, Ring, SLOTS, Writer};

/// The most entries that one call delivers, so that one peer cannot starve the others.
const BUDGET: usize = 64;
/// The most packets that one call reads: more than a socket holds, unless it is being refilled.
const PACKET_BUDGET: usize = 1 << 16;

/// Two rings, and the socket beside them.
///
/// Each packet on the socket is a wake-up or a descriptor. A descriptor is sent before the marker
/// that holds its place in the ring, so it has arrived by the time that the marker is read.
pub struct Channel {
    /// The connection's socket.
    pub socket: Socket,
    rings: Mapped<[Ring; 2]>,
    dialled: bool,
    writer: Writer,
    reader: Reader,
    pacer: Pacer,
    peer_doorbell: Mapped<Doorbell>,
    peer_bit: u8,
    /// Descriptors that were read ahead of their markers, and `None` for each that did not fit.
    descriptors: VecDeque<Option<OwnedFd>>,
    /// Whether anything has arrived since [`Channel::was_idle`] was last asked.
    heard: bool,
    /// Why it has ended. What is in the ring is still delivered.
    ending: Option<Error>,
}

impl Channel {
    /// The channel that `handshake` has agreed on.
    pub fn new(handshake: Handshake, Agreement { rings, doorbell, bit }: Agreement) -> Self {
        Self {
            socket: handshake.socket,
            rings,
            dialled: handshake.dialled,
            writer: Writer::new(crate::processor::ring_manner()),
            reader: Reader::default(),
            pacer: Pacer::default(),
            peer_doorbell: doorbell,
            peer_bit: bit,
            descriptors: VecDeque::new(),
            heard: false,
            ending: None,
        }
    }

    #[inline]
    fn outgoing(&self) -> usize {
        usize::from(!self.dialled)
    }

    #[inline]
    fn incoming(&self) -> usize {
        usize::from(self.dialled)
    }

    /// Whether it has ended.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Ends it, unless it has ended already.
    pub fn end(&mut self, cause: Error) {
        self.ending.get_or_insert(cause);
    }

    /// Writes a message, or gives false for lack of room. A peer that polls sees it at once; one that
    /// does not needs [`Channel::alert_peer`].
    #[inline(always)]
    pub fn write(&mut self, header: &[u8], payload: VolatileSlice<'_>) -> Result<bool, Corrupt> {
        self.pacer.answered();
        self.writer.write(&self.rings[self.outgoing()], header, payload)
    }

    /// Calls the peer if it has stopped polling. This waits for all that was written to leave the core.
    #[inline(always)]
    pub fn alert_peer(&self) {
        if self.writer.must_call_reader(&self.rings[self.outgoing()]) {
            self.call_peer();
        }
    }

    /// Whether [`Channel::alert_peer`] is likely to find that it has.
    #[inline(always)]
    pub fn peer_seems_away(&self) -> bool {
        self.writer.reader_seems_away(&self.rings[self.outgoing()])
    }

    /// Whether the ring has room for the marker of a descriptor.
    pub fn has_slot(&mut self) -> Result<bool, Corrupt> {
        self.writer.has_slot(&self.rings[self.outgoing()])
    }

    /// Sends a descriptor, or gives false while the socket does not take it. The caller has seen
    /// that the channel [`Channel::has_slot`].
    pub fn send_descriptor(&mut self, descriptor: BorrowedFd<'_>) -> Result<bool> {
        if !self.socket.send(&[0], &[descriptor])? {
            return Ok(false);
        }
        self.writer.mark(&self.rings[self.outgoing()]);
        self.alert_peer();
        Ok(true)
    }

    #[cold]
    fn call_peer(&self) {
        self.peer_doorbell.ring(self.peer_bit);
        self.wake_peer();
    }

    #[cold]
    fn wake_peer(&self) {
        if self.peer_doorbell.is_asleep() {
            // A full socket is readable already, and a broken one is reported by reading it.
            let _ = self.socket.send(&[0], &[]);
        }
    }

    #[inline]
    fn return_credit(&mut self) {
        if self.reader.return_credit(&self.rings[self.incoming()]) {
            self.wake_peer();
        }
    }

    /// Delivers what has arrived. `alone` says that no other ring is waiting for its turn. An error
    /// is the connection's last event.
    #[inline]
    pub fn deliver(
        &mut self,
        id: ConnectionId,
        alone: bool,
        events: &mut Events<'_>,
    ) -> Result<()> {
        if self.pacer.in_conversation() {
            self.reader.fetch_second_line(&self.rings[self.incoming()], 0);
        }
        for _ in 0..BUDGET {
            // Credit goes back before the next message and not after the last, so that its cache
            // miss does not delay a reply.
            self.return_credit();
            let (flow, length) = match self.reader.read(&self.rings[self.incoming()])? {
                None => return self.ending.as_ref().map_or(Ok(()), |cause| Err(cause.clone())),
                Some(Entry::Message(message)) => {
                    if self.pacer.in_conversation() {
                        self.writer.prepare(&self.rings[usize::from(!self.dialled)]);
                    }
                    (events.volatile_message(id, message), message.len())
                }
                Some(Entry::Marker) => {
                    if let Some(descriptor) = self.next_descriptor()? {
                        events.descriptor(id, descriptor);
                    }
                    (Flow::More, 0)
                }
            };
            self.heard = true;
            self.pacer.received(&self.reader, &self.rings[self.incoming()], length, alone);
            if flow == Flow::Enough {
                break;
            }
        }
        Ok(())
    }

    #[cold]
    fn next_descriptor(&mut self) -> Result<Option<OwnedFd>> {
        if self.descriptors.is_empty() && !self.has_ended() {
            self.read_socket()?;
        }
        (self.descriptors.pop_front())
            .ok_or_else(|| self.ending.clone().unwrap_or_else(|| Corrupt.into()))
    }

    /// Discards wake-ups, up to the next descriptor. Those after it stay in the socket, where they
    /// do not count as open files.
    pub fn read_socket(&mut self) -> Result<()> {
        for _ in 0..PACKET_BUDGET {
            let Some(packet) = self.socket.receive()? else { break };
            match packet.descriptors {
                Ok(descriptors) if descriptors.is_empty() => continue,
                Ok(descriptors) => self.descriptors.extend(descriptors.into_iter().map(Some)),
                Err(cause) => {
                    log::warn!("a peer's memory will be copied and not mapped: {cause}");
                    self.descriptors.push_back(None);
                }
            }
            return if self.descriptors.len() > SLOTS { Err(Corrupt.into()) } else { Ok(()) };
        }
        Ok(())
    }

    /// Whether nothing has arrived since this was last asked.
    pub fn was_idle(&mut self) -> bool {
        !std::mem::take(&mut self.heard)
    }

    /// Frees the pages of outgoing long messages, in both processes, if none was sent since the last
    /// call.
    pub fn free_idle_pages(&mut self) {
        let Some(area) = self.writer.idle_area(&self.rings[self.outgoing()]) else { return };
        let page = rustix::param::page_size();
        let margin = area.addr().wrapping_neg() % page;
        let length = area.len().saturating_sub(margin) / page * page;
        // SAFETY: the pages lie within the area, whose bytes nobody needs. They stay mapped, and
        // read as zeros. A kernel that refuses the advice keeps them as they are.
        let _ =
            unsafe { madvise(area.wrapping_byte_add(margin).cast(), length, Advice::LinuxRemove) };
    }

    /// Asks the peer to ring the doorbell for its next message. Gives false if there is work to do.
    pub fn park(&mut self) -> bool {
        self.return_credit();
        !self.has_ended() && self.reader.leave(&self.rings[self.incoming()])
    }

    /// Whether the peer has answered [`Channel::park`].
    pub fn was_called(&self) -> bool {
        self.reader.was_called(&self.rings[self.incoming()])
    }

    /// Asks the peer for a wake-up with its next credit. Gives false if there is no need: `length`
    /// bytes can be sent now, or sending them will fail.
    pub fn await_room(&mut self, length: usize) -> bool {
        self.writer.await_room(&self.rings[self.outgoing()], length) == Ok(true)
    }
}
