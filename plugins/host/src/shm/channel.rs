//! A connection that is ready.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::mm::{Advice, madvise};
use ucs::volatile::VolatileSlice;
use uct::plugin::Events;
use uct::{ConnectionId, Error, Flow, Result};

use super::doorbell::Doorbell;
use super::handshake::{Agreement, Handshake};
use super::socket::Socket;
use crate::mapping::{Duplex, Mapped};
use crate::ring::{self, Corrupt, Entry, Polled, Reader, Ring, SLOTS, Writer};

/// The most entries that one call delivers, so that one peer cannot starve the others.
const BUDGET: usize = 64;
/// The most packets that one call reads: more than a socket holds, unless it is being refilled.
const PACKET_BUDGET: usize = 1 << 16;

/// How long a ring is still polled after the writer's fence has ceased to be waived. A store leaves
/// its core within microseconds, even if its thread is preempted.
pub const GRACE: Duration = Duration::from_millis(1);

/// The outcome of [`Channel::park`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parking {
    /// There is work to do.
    Refused,
    /// There is none, but the channel must be polled again within [`GRACE`].
    Deferred,
    /// The peer will ring the doorbell for its next message.
    Done,
}

/// Two rings, and the socket beside them.
///
/// Each packet on the socket is a wake-up or a descriptor. A descriptor is sent before the marker
/// that holds its place in the ring, so it has arrived by the time that the marker is read.
pub struct Channel {
    /// The connection's socket.
    pub socket: Socket,
    rings: Duplex<Ring>,
    writer: Writer,
    reader: Reader,
    peer_doorbell: Mapped<Doorbell>,
    peer_bit: u8,
    /// Descriptors that were read ahead of their markers, and `None` for each that did not fit.
    descriptors: VecDeque<Option<OwnedFd>>,
    /// The reader's position when [`Channel::was_idle`] was last asked.
    last_position: u64,
    /// Until when a message may appear with no call from its writer.
    grace_ends: Option<Instant>,
    /// Why it has ended. What is in the ring is still delivered.
    ending: Option<Error>,
}

impl Channel {
    /// The channel that `handshake` has agreed on.
    pub fn new(handshake: Handshake, Agreement { rings, doorbell, bit }: Agreement) -> Self {
        Self {
            socket: handshake.socket,
            rings: Duplex::new(rings, handshake.dialled),
            writer: Writer::default(),
            reader: Reader::default(),
            peer_doorbell: doorbell,
            peer_bit: bit,
            descriptors: VecDeque::new(),
            last_position: 0,
            grace_ends: None,
            ending: None,
        }
    }

    /// Whether it has ended.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Ends it, unless it has ended already.
    pub fn end(&mut self, cause: Error) {
        self.ending.get_or_insert(cause);
        self.writer.stop_short_writes();
    }

    /// Why it has ended, if it has.
    pub fn ending(&self) -> Option<&Error> {
        self.ending.as_ref()
    }

    /// Sends a message, or gives false for lack of room. The channel has not ended.
    #[inline(always)]
    pub fn send(&mut self, header: &[u8], payload: VolatileSlice<'_>) -> Result<bool, Corrupt> {
        let written = self.writer.write(self.rings.outgoing(), header, payload)?;
        if written {
            self.alert_peer();
        }
        Ok(written)
    }

    /// Sends a message, or gives false for any reason.
    #[inline(always)]
    pub fn send_short(&mut self, header: [u64; 2], payload: VolatileSlice<'_>) -> bool {
        let ring = self.rings.outgoing();
        if !self.writer.write_short(ring, header, payload) {
            return self.try_send(header[0], header[1], payload);
        }
        if self.writer.must_call_reader(ring) {
            self.call_peer();
        }
        true
    }

    /// The header comes as two words, so that the caller can leave it in registers.
    #[inline(never)]
    fn try_send(&mut self, first: u64, second: u64, payload: VolatileSlice<'_>) -> bool {
        let header = ring::header_bytes([first, second]);
        !self.has_ended()
            && ring::message_length(&header, payload).is_ok()
            && self.send(&header, payload) == Ok(true)
    }

    /// Calls the peer if it has stopped polling.
    #[inline(always)]
    fn alert_peer(&self) {
        if self.writer.must_call_reader(self.rings.outgoing()) {
            self.call_peer();
        }
    }

    /// A count of the entries that the peer has written and read.
    pub fn entries_moved(&mut self) -> u64 {
        self.reader.position() + self.writer.consumed(self.rings.outgoing())
    }

    /// Whether the ring has room for the marker of a descriptor.
    pub fn has_slot(&mut self) -> Result<bool, Corrupt> {
        self.writer.has_slot(self.rings.outgoing())
    }

    /// Sends a descriptor, or gives false while the socket does not take it. The caller has seen
    /// that the channel [`Channel::has_slot`].
    pub fn send_descriptor(&mut self, descriptor: BorrowedFd<'_>) -> Result<bool> {
        if !self.socket.send(&[0], &[descriptor])? {
            return Ok(false);
        }
        self.writer.mark(self.rings.outgoing());
        self.alert_peer();
        Ok(true)
    }

    #[cold]
    #[inline(never)]
    fn call_peer(&self) {
        self.peer_doorbell.ring(self.peer_bit);
        self.wake_peer();
    }

    #[cold]
    #[inline(never)]
    fn wake_peer(&self) {
        if self.peer_doorbell.is_asleep() {
            // A full socket is readable already, and a broken one is reported by reading it.
            let _ = self.socket.send(&[0], &[]);
        }
    }

    #[inline(always)]
    fn return_credit(&mut self) {
        if self.reader.return_credit(self.rings.incoming()) {
            self.wake_peer();
        }
    }

    /// Delivers what has arrived. Gives false once the channel has ended and has no more to deliver.
    #[inline(always)]
    pub fn deliver(&mut self, id: ConnectionId, events: &mut Events<'_>) -> bool {
        match self.reader.poll(self.rings.incoming()) {
            Polled::Nothing if self.ending.is_none() => return true,
            Polled::Message(message) => {
                self.writer.prepare_reply(self.rings.outgoing());
                if events.volatile_message(id, message) == Flow::Enough
                    || !self.reader.has_entry(self.rings.incoming())
                {
                    return true;
                }
            }
            Polled::Nothing | Polled::Other => {}
        }
        self.deliver_entries(id, events)
    }

    #[inline(never)]
    fn deliver_entries(&mut self, id: ConnectionId, events: &mut Events<'_>) -> bool {
        for _ in 0..BUDGET {
            // Credit goes back before the next message and not after the last, so that its cache
            // miss does not delay a reply.
            self.return_credit();
            match self.reader.read(self.rings.incoming()) {
                Ok(None) => return !self.has_ended(),
                Ok(Some(Entry::Message(message))) => {
                    self.writer.prepare_reply(self.rings.outgoing());
                    if events.volatile_message(id, message) == Flow::Enough {
                        break;
                    }
                }
                Ok(Some(Entry::Marker)) => {
                    if !self.deliver_descriptor(id, events) {
                        return false;
                    }
                }
                Err(Corrupt) => {
                    self.end_as_corrupt();
                    return false;
                }
            }
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn end_as_corrupt(&mut self) {
        self.ending = Some(Corrupt.into());
    }

    /// Delivers the descriptor that a marker stands for, or ends the channel and gives false.
    #[cold]
    #[inline(never)]
    fn deliver_descriptor(&mut self, id: ConnectionId, events: &mut Events<'_>) -> bool {
        match self.next_descriptor() {
            Ok(Some(descriptor)) => events.descriptor(id, descriptor),
            Ok(None) => {}
            Err(cause) => {
                self.ending = Some(cause);
                return false;
            }
        }
        true
    }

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
        let position = self.reader.position();
        std::mem::replace(&mut self.last_position, position) == position
    }

    /// Frees the pages of outgoing long messages, in both processes, if none was sent since the last
    /// call.
    pub fn free_idle_pages(&mut self) {
        let Some(area) = self.writer.idle_area(self.rings.outgoing()) else { return };
        let page = rustix::param::page_size();
        let margin = area.addr().wrapping_neg() % page;
        let length = area.len().saturating_sub(margin) / page * page;
        // SAFETY: the pages lie within the area, whose bytes nobody needs. They stay mapped, and
        // read as zeros. A kernel that refuses the advice keeps them as they are.
        let _ =
            unsafe { madvise(area.wrapping_byte_add(margin).cast(), length, Advice::LinuxRemove) };
    }

    /// Asks the peer to ring the doorbell for its next message.
    pub fn park(&mut self) -> Parking {
        self.return_credit();
        if self.reader.revoke_waiver(self.rings.incoming()) {
            self.grace_ends = Some(Instant::now() + GRACE);
        }
        // The clock is read before the ring, so that the last look comes after the grace period.
        self.grace_ends.take_if(|end| *end <= Instant::now());
        // Polls take a corrupt stamp for an empty slot, so this is where it is found.
        if self.reader.is_corrupt(self.rings.incoming()) {
            self.end(Corrupt.into());
        }
        if self.has_ended() || !self.reader.leave(self.rings.incoming()) {
            return Parking::Refused;
        }
        if self.grace_ends.is_some() { Parking::Deferred } else { Parking::Done }
    }

    /// Whether the peer has answered [`Channel::park`].
    pub fn was_called(&self) -> bool {
        self.reader.was_called(self.rings.incoming())
    }

    /// Asks the peer for a wake-up with its next credit. Gives false if there is no need: `length`
    /// bytes can be sent now, or sending them will fail.
    pub fn await_room(&mut self, length: usize) -> bool {
        self.writer.await_room(self.rings.outgoing(), length) == Ok(true)
    }
}
