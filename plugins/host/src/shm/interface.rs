//! The interface of `shm`: each connection's way from handshake to close.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use slab::Slab;
use ucs::volatile::VolatileSlice;
use uct::plugin::{Events, Interface, Messaging};
use uct::{ConnectionId, Error, Link, Posted, Result, Token};
use zerocopy::IntoBytes;

use super::channel::{Channel, GRACE, Parking};
use super::channels::Channels;
use super::doorbell::Doorbell;
use super::handshake::{Handshake, Outcome};
use super::listener::{Address, Listeners};
use super::memfd;
use super::poller::{Poller, Source};
use crate::mapping::Mapped;
use crate::{connection_ended, no_such_connection, ring};

/// The most accepted sockets that may be in their handshake. One more displaces the oldest.
const MOST_HALF_OPEN: usize = 256;
/// The most sockets that one call accepts.
const ACCEPT_BUDGET: usize = 32;
/// How many polls a ring must sit through with nothing to deliver, at least, before it is parked.
const IDLE_POLLS: u32 = 4096;

enum State {
    Opening(Handshake),
    /// It is among the channels.
    Open,
    /// It has had its last event, and waits to be disconnected.
    Closed,
}

/// The state of one worker.
pub struct ShmInterface {
    channels: Channels,
    doorbell: Mapped<Doorbell>,
    doorbell_file: OwnedFd,
    armed: bool,
    /// The calls of `progress` until one looks for idle rings, or ends the armed state.
    countdown: u32,
    states: Slab<State>,
    /// Accepted connections that the caller has not heard of, oldest first.
    half_open: VecDeque<usize>,
    listeners: Listeners,
    poller: Poller,
}

impl ShmInterface {
    /// An interface that listens at a new name.
    pub fn new() -> Result<Self> {
        let (listeners, poller) = (Listeners::open()?, Poller::new()?);
        listeners.sockets.iter().try_for_each(|socket| poller.watch(socket, Source::Listener))?;
        let doorbell_file = memfd::create(c"ucxide-doorbell", size_of::<Doorbell>())?;
        Ok(Self {
            channels: Channels::default(),
            doorbell: Mapped::new(memfd::map(doorbell_file.as_fd())?)?,
            doorbell_file,
            armed: false,
            countdown: IDLE_POLLS,
            states: Slab::new(),
            half_open: VecDeque::new(),
            listeners,
            poller,
        })
    }

    /// All of `progress`, with the parts that busy polling seldom needs.
    #[cold]
    #[inline(never)]
    fn attend(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        if std::mem::take(&mut self.armed) {
            self.doorbell.wake();
        } else if self.countdown == 0 {
            self.channels.park_idle();
        }
        if self.countdown == 0 {
            self.countdown = IDLE_POLLS;
        }
        if signalled {
            self.serve_sockets(events)?;
        }
        if self.doorbell.is_rung() {
            self.channels.answer(&self.doorbell);
        }
        self.deliver(events);
        Ok(())
    }

    #[inline(always)]
    fn deliver(&mut self, events: &mut Events<'_>) {
        if let Some(index) = self.channels.deliver(events) {
            self.close_channel(index, events);
        }
    }

    fn serve_sockets(&mut self, events: &mut Events<'_>) -> Result<()> {
        for source in self.poller.ready()? {
            match source {
                Source::Listener => self.accept(events),
                Source::Retry => self.retry(events),
                Source::Connection(index) => match self.channels.get(index) {
                    Some(channel) => {
                        if let Err(cause) = channel.read_socket() {
                            self.end(index, cause);
                        }
                    }
                    None => self.shake_hands(index, events),
                },
            }
        }
        Ok(())
    }

    fn accept(&mut self, events: &mut Events<'_>) {
        for _ in 0..ACCEPT_BUDGET {
            let next = self.listeners.sockets.iter().find_map(|it| it.accept().transpose());
            match next.transpose().map(|socket| socket.map(Handshake::accept)) {
                Ok(None) => return,
                Ok(Some(Ok(handshake))) => {
                    let index = self.states.insert(State::Opening(handshake));
                    self.half_open.push_back(index);
                    self.shake_hands(index, events);
                    if self.half_open.len() > MOST_HALF_OPEN {
                        self.remove(self.half_open[0]);
                    }
                }
                Ok(Some(Err(cause))) => log::debug!("shm refused a connection: {cause}"),
                Err(cause) => {
                    // The listener stays readable, so watching it would spin the caller.
                    log::debug!("shm pauses its listener: {cause}");
                    self.listeners.sockets.iter().for_each(|socket| self.poller.forget(socket));
                    return self.poller.retry_later();
                }
            }
        }
    }

    fn retry(&mut self, events: &mut Events<'_>) {
        let watch = |socket| self.poller.watch(socket, Source::Listener);
        if self.listeners.sockets.iter().try_for_each(watch).is_err() {
            self.poller.retry_later();
        }
        for index in 0..self.states.capacity() {
            self.shake_hands(index, events);
        }
    }

    /// Advances the handshake at `index`, if there is one, and reports how it ends.
    fn shake_hands(&mut self, index: usize, events: &mut Events<'_>) {
        let Some(State::Opening(handshake)) = self.states.get_mut(index) else { return };
        let (id, dialled) = (ConnectionId(index as u32), handshake.dialled);
        match self.advance(index) {
            Ok(None) => {}
            Ok(Some(link)) => events.connected(id, &link),
            Err(cause) if dialled => self.close(index, &cause, events),
            Err(cause) => {
                log::debug!("shm refused a connection: {cause}");
                self.remove(index);
            }
        }
    }

    /// Advances the handshake at `index`, and gives the link once it has become a channel.
    fn advance(&mut self, index: usize) -> Result<Option<Link>> {
        let State::Opening(handshake) = &mut self.states[index] else { return Ok(None) };
        let outcome =
            handshake.advance(self.doorbell_file.as_fd(), (index % Doorbell::BITS) as u8)?;
        if let Outcome::Stalled = outcome {
            self.poller.forget(&handshake.socket);
            self.poller.retry_later();
            return Ok(None);
        }
        self.poller.watch(&handshake.socket, Source::Connection(index))?;
        let mut link = Link::default();
        link.peer_pid = handshake.peer_pid;
        if let Outcome::Agreed(agreement) = outcome
            && let State::Opening(handshake) =
                std::mem::replace(&mut self.states[index], State::Open)
        {
            self.half_open.retain(|&other| other != index);
            self.channels.insert(index, Channel::new(handshake, agreement));
            return Ok(Some(link));
        }
        Ok(None)
    }

    /// Ends a channel, which is closed once its ring is empty. Gives the error for a sender.
    #[cold]
    fn end(&mut self, index: usize, cause: Error) -> Error {
        if let Some(channel) = self.channels.get(index) {
            self.poller.forget(&channel.socket);
            channel.end(cause);
            self.channels.unpark(index);
        }
        connection_ended()
    }

    /// Releases all of a connection but its index.
    fn release(&mut self, index: usize) {
        if let State::Opening(handshake) = std::mem::replace(&mut self.states[index], State::Closed)
        {
            self.poller.forget(&handshake.socket);
            self.half_open.retain(|&other| other != index);
        } else if let Some(channel) = self.channels.remove(index) {
            self.poller.forget(&channel.socket);
        }
    }

    #[cold]
    fn close(&mut self, index: usize, cause: &Error, events: &mut Events<'_>) {
        self.release(index);
        events.closed(ConnectionId(index as u32), cause);
    }

    /// Closes a channel that has had its last message.
    #[cold]
    #[inline(never)]
    fn close_channel(&mut self, index: usize, events: &mut Events<'_>) {
        let ending = self.channels.get(index).and_then(|channel| channel.ending().cloned());
        self.close(index, &ending.unwrap_or_else(connection_ended), events);
    }

    fn remove(&mut self, index: usize) {
        self.release(index);
        self.states.remove(index);
    }

    /// Why nothing can be sent on `connection`.
    #[cold]
    fn unusable(&self, connection: ConnectionId) -> Error {
        match self.states.get(connection.0 as usize) {
            Some(State::Open | State::Closed) => connection_ended(),
            Some(State::Opening(_)) | None => no_such_connection(connection),
        }
    }
}

impl Interface for ShmInterface {
    fn address(&self) -> Vec<u8> {
        self.listeners.address.as_bytes().to_vec()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    #[inline(always)]
    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        self.countdown -= 1;
        if self.countdown == 0 || signalled || self.doorbell.is_rung() {
            return self.attend(signalled, events);
        }
        self.deliver(events);
        Ok(())
    }

    fn arm(&mut self) -> bool {
        self.armed = true;
        self.countdown = 1;
        self.doorbell.sleep();
        let may_sleep = match self.channels.prepare_to_sleep() {
            Parking::Refused => false,
            Parking::Deferred => {
                self.poller.retry_within(GRACE);
                true
            }
            Parking::Done => true,
        };
        may_sleep && !self.doorbell.is_rung()
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        let index = self.states.insert(State::Opening(Handshake::dial(Address::parse(address)?)?));
        // This stops after the hello at the latest, so it has no event to report.
        self.advance(index).inspect_err(|_| self.remove(index))?;
        Ok(ConnectionId(index as u32))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        if self.states.contains(connection.0 as usize) {
            self.remove(connection.0 as usize);
        }
    }

    #[inline]
    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }
}

impl Messaging for ShmInterface {
    #[inline]
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        token: Token,
    ) -> Result<Posted> {
        self.send_volatile(connection, header, payload.into(), token)
    }

    #[inline(always)]
    fn send_volatile(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: VolatileSlice<'_>,
        _: Token,
    ) -> Result<Posted> {
        let (index, length) = (connection.0 as usize, ring::message_length(header, payload)?);
        let Some(channel) = self.channels.get(index).filter(|channel| !channel.has_ended()) else {
            return Err(self.unusable(connection));
        };
        match channel.send(header, payload) {
            Ok(true) => return Ok(Posted::Done),
            Ok(false) => self.channels.note_refusal(index, length),
            Err(corrupt) => return Err(self.end(index, corrupt.into())),
        }
        Ok(Posted::Busy)
    }

    #[inline(always)]
    fn send_short(
        &mut self,
        connection: ConnectionId,
        header: [u64; 2],
        payload: VolatileSlice<'_>,
    ) -> bool {
        (self.channels.get(connection.0 as usize)).is_some_and(|it| it.send_short(header, payload))
    }

    fn bytes_moved(&mut self, connection: ConnectionId) -> u64 {
        self.channels.get(connection.0 as usize).map_or(0, Channel::entries_moved)
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn send_descriptor(
        &mut self,
        connection: ConnectionId,
        descriptor: BorrowedFd<'_>,
    ) -> Result<Posted> {
        let index = connection.0 as usize;
        let Some(channel) = self.channels.get(index).filter(|channel| !channel.has_ended()) else {
            return Err(self.unusable(connection));
        };
        match channel.has_slot() {
            Ok(true) if channel.send_descriptor(descriptor)? => return Ok(Posted::Done),
            Ok(true) => self.poller.retry_later(),
            Ok(false) => self.channels.note_refusal(index, 0),
            Err(corrupt) => return Err(self.end(index, corrupt.into())),
        }
        Ok(Posted::Busy)
    }
}
