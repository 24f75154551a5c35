//! The tcp state of one worker: its connections, and how it learns which have work.
//!
//! A few connections are simply read on each call, which saves a system call a message. While the
//! caller keeps polling they also leave the epoll set, whose callback delays every packet, and
//! `arm` puts them back. More connections stay in the set, and only the ready ones are read.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;
use ucs::event::EventFlags;
use uct::plugin::{Bulk, Events, Interface, Messaging};
use uct::{ConnectionId, Error, ErrorKind, Link, Posted, Result, Span, Token};

use crate::acceptor::Acceptor;
use crate::address::Address;
use crate::connection::{Connection, Shared};
use crate::dial::{Dial, Held};
use crate::network::{Local, Network};
use crate::plan::Plan;
use crate::poller::{Key, Poller};
use crate::settings::Options;
use crate::socket::{self, Socket};

/// The most connections that are read without asking epoll.
const FEW: usize = 2;
/// After so many turns with no `arm`, the caller is taken to be polling. Leaving the set and
/// coming back costs a few turns' time.
const POLLING_TURNS: u64 = 256;

enum Slot {
    Dialling(Dial),
    Open {
        connection: Box<Connection>,
        /// `Some` while it is on the agenda, with what its socket is ready for.
        listed: Option<EventFlags>,
    },
    /// The end was reported, and the id is taken until the caller disconnects it.
    Ended,
}

pub struct TcpInterface {
    options: Arc<Options>,
    network: Arc<Network>,
    /// See [`Address::id`].
    id: u64,
    poller: Poller,
    acceptor: Acceptor,
    slots: Slab<Slot>,
    /// The slots that are dialling, and those that are open.
    dialling: Vec<usize>,
    open: Vec<usize>,
    /// The open slots that the next `progress` serves.
    agenda: Vec<usize>,
    ready: Vec<(Key, EventFlags)>,
    shared: Shared,
    last_armed: u64,
}

impl TcpInterface {
    pub fn open(options: Arc<Options>, network: Arc<Network>) -> Result<Self> {
        let id = getrandom::u64().map_err(|cause| {
            Error::new(ErrorKind::Failed, format!("cannot get a random id: {cause}"))
        })?;
        let poller = Poller::new().map_err(|cause| Error::system("create an epoll set", cause))?;
        let acceptor = Acceptor::open(id, &network, &options, &poller)?;
        Ok(Self {
            id,
            options,
            network,
            poller,
            acceptor,
            slots: Slab::new(),
            dialling: Vec::new(),
            open: Vec::new(),
            agenda: Vec::new(),
            ready: Vec::new(),
            shared: Shared::default(),
            last_armed: 0,
        })
    }

    /// Listens on the addresses that are `wanted`, and gives an address that leads to those.
    fn give_out(&self, network: &Network, wanted: impl Fn(&Local) -> bool) -> Vec<u8> {
        let wanted: Vec<&Local> = network.allowed.iter().filter(|local| wanted(local)).collect();
        let routes = self.acceptor.listen(&wanted, &self.options, &self.poller);
        if routes.is_empty() {
            return Vec::new();
        }
        Address { id: self.id, place: self.network.place, routes }.to_bytes()
    }

    /// A copy of a listener's socket or its caller's, unless the settings keep data off its device.
    fn copy_if_allowed(&self, socket: BorrowedFd<'_>) -> Option<Socket> {
        let ip = socket::local_ip(socket).ok()?;
        let lists_it = |network: &Network| network.allowed.iter().any(|local| local.ip == ip);
        let is_allowed = self.options.devices.is_all()
            || lists_it(&self.network)
            || lists_it(&self.network.refreshed(&self.options));
        is_allowed.then(|| Socket::copy_of(socket, &self.options, &self.poller).ok())?
    }

    fn dial(&mut self, address: &[u8], held: Option<Held>) -> Result<ConnectionId> {
        let peer = Address::parse(address)?;
        if peer.place != self.network.place {
            self.network = Arc::new(self.network.refreshed(&self.options));
        }
        let plan = Plan::new(&self.network, !self.options.devices.is_all(), &peer);
        let key = Key::Connection(self.slots.vacant_key());
        let dial = Dial::start(key, peer.id, (plan, held), &self.options, &mut self.poller)?;
        let index = self.slots.insert(Slot::Dialling(dial));
        self.dialling.push(index);
        Ok(id_of(index))
    }

    /// Handles what the epoll set reports. Open connections are only put on the agenda.
    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        let mut ready = std::mem::take(&mut self.ready);
        self.poller.poll(&mut ready).map_err(|cause| Error::system("poll sockets", cause))?;
        for (key, flags) in ready.drain(..) {
            match key {
                Key::Timer => {
                    self.poller.silence_timer();
                    self.acceptor.resume(&mut self.poller);
                    self.dialling
                        .clone()
                        .into_iter()
                        .for_each(|index| self.advance_dial(index, events));
                }
                Key::Listener(listener) => self.acceptor.accept(listener, &mut self.poller),
                Key::Guest(serial) => {
                    if let Some(socket) = self.acceptor.hear(serial) {
                        let index = self.slots.insert(Slot::Ended);
                        self.establish(index, socket, events);
                    }
                }
                Key::Connection(index) => {
                    self.advance_dial(index, events);
                    self.list(index, flags);
                }
            }
        }
        self.ready = ready;
        Ok(())
    }

    fn advance_dial(&mut self, index: usize, events: &mut Events<'_>) {
        let Some(Slot::Dialling(dial)) = self.slots.get_mut(index) else { return };
        let Some(outcome) = dial.advance(&self.options, &mut self.poller).transpose() else {
            return;
        };
        self.dialling.retain(|&other| other != index);
        match outcome {
            Ok(socket) => self.establish(index, socket, events),
            Err(cause) => {
                self.slots[index] = Slot::Ended;
                events.closed(id_of(index), &cause);
            }
        }
    }

    fn establish(&mut self, index: usize, socket: Socket, events: &mut Events<'_>) {
        let link = socket.peer().map(Link::to).unwrap_or_default();
        let mut connection = Box::new(Connection::new(id_of(index), socket));
        connection.watch(self.shared.watching);
        self.slots[index] = Slot::Open { connection, listed: None };
        self.open.push(index);
        self.list(index, EventFlags::IN);
        if self.open.len() > FEW {
            self.set_watching(true);
        }
        events.connected(id_of(index), &link);
    }

    /// Puts an open connection on the agenda.
    #[inline]
    fn list(&mut self, index: usize, ready: EventFlags) {
        if let Some(Slot::Open { listed, .. }) = self.slots.get_mut(index) {
            if listed.is_none() {
                self.agenda.push(index);
            }
            *listed = Some(listed.map_or(ready, |earlier| earlier | ready));
        }
    }

    /// Serves the agenda, and leaves on it the connections that still have work.
    #[inline]
    fn serve(&mut self, events: &mut Events<'_>) {
        self.agenda.retain(|&index| {
            let Slot::Open { connection, listed } = &mut self.slots[index] else { return false };
            let ready = listed.take().unwrap_or(EventFlags::empty());
            if let Err(cause) = connection.serve(ready, &mut self.shared, events) {
                self.slots[index] = Slot::Ended;
                self.open.retain(|&other| other != index);
                events.closed(id_of(index), &cause);
                return false;
            }
            *listed = connection.has_work().then_some(EventFlags::empty());
            listed.is_some()
        });
    }

    fn set_watching(&mut self, watching: bool) {
        if std::mem::replace(&mut self.shared.watching, watching) == watching {
            return;
        }
        for position in 0..self.open.len() {
            let index = self.open[position];
            if let Slot::Open { connection, .. } = &mut self.slots[index] {
                connection.watch(watching);
                if connection.has_work() {
                    self.list(index, EventFlags::empty());
                }
            }
        }
    }

    /// Starts an operation, and puts its connection on the agenda if that leaves work.
    #[inline]
    fn post(
        &mut self,
        id: ConnectionId,
        operation: impl FnOnce(&mut Connection, &mut Shared) -> Result<Posted>,
    ) -> Result<Posted> {
        let index = id.0 as usize;
        match self.slots.get_mut(index) {
            Some(Slot::Open { connection, listed }) => {
                let posted = operation(connection, &mut self.shared);
                if listed.is_none() && connection.has_work() {
                    self.list(index, EventFlags::empty());
                }
                posted
            }
            Some(Slot::Dialling(_)) => Ok(Posted::Busy),
            Some(Slot::Ended) => Err(Error::new(ErrorKind::Closed, "the connection has ended")),
            None => Err(Error::new(ErrorKind::Invalid, format!("there is no connection {index}"))),
        }
    }
}

fn id_of(index: usize) -> ConnectionId {
    ConnectionId(index as u32)
}

impl Interface for TcpInterface {
    fn address(&self) -> Vec<u8> {
        self.give_out(&self.network.refreshed(&self.options), |_| true)
    }

    fn address_at(&self, ip: IpAddr) -> Vec<u8> {
        if ip.is_loopback() {
            return self.give_out(&self.network, |local| local.ip.is_loopback());
        }
        let network = self.network.refreshed(&self.options);
        // Settings that rule out the listener's own address say that data goes by other devices.
        let elsewhere = network.own.contains(&ip) && network.allowed.iter().all(|it| it.ip != ip);
        self.give_out(&network, |local| elsewhere || local.ip == ip)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.descriptor())
    }

    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        self.shared.batching.end_turn(Instant::now);
        if signalled || self.open.len() > FEW || !self.dialling.is_empty() {
            self.poll(events)?;
        }
        if self.open.len() <= FEW {
            if self.shared.watching && self.shared.batching.turn() - self.last_armed > POLLING_TURNS
            {
                self.set_watching(false);
            }
            for position in 0..self.open.len() {
                self.list(self.open[position], EventFlags::IN | EventFlags::OUT);
            }
        }
        self.serve(events);
        Ok(())
    }

    fn arm(&mut self) -> bool {
        self.shared.batching.end_turn(Instant::now);
        self.last_armed = self.shared.batching.turn();
        self.set_watching(true);
        self.agenda.retain(|&index| {
            let Slot::Open { connection, listed } = &mut self.slots[index] else { return false };
            connection.release(&mut self.shared);
            *listed = listed.filter(|_| connection.has_work());
            listed.is_some()
        });
        self.agenda.is_empty()
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        self.dial(address, None)
    }

    fn describe_attempt(&self, connection: ConnectionId) -> String {
        match self.slots.get(connection.0 as usize) {
            Some(Slot::Dialling(dial)) => dial.describe(),
            _ => String::new(),
        }
    }

    fn accept_socket(&mut self, socket: BorrowedFd<'_>) {
        self.copy_if_allowed(socket).into_iter().for_each(|socket| self.acceptor.add_guest(socket));
    }

    fn connect_with_socket(
        &mut self,
        address: &[u8],
        socket: BorrowedFd<'_>,
        preamble: usize,
    ) -> Result<ConnectionId> {
        let held = self.copy_if_allowed(socket);
        let held =
            held.and_then(|socket| Some(Held { remote: socket.peer().ok()?, socket, preamble }));
        self.dial(address, held)
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        let index = connection.0 as usize;
        if let Some(Slot::Open { connection, .. }) = self.slots.try_remove(index) {
            connection.close(&mut self.shared);
        }
        for list in [&mut self.dialling, &mut self.open, &mut self.agenda] {
            list.retain(|&other| other != index);
        }
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }

    fn bulk(&mut self) -> Option<&mut dyn Bulk> {
        Some(self)
    }
}

impl Messaging for TcpInterface {
    #[inline]
    fn send(
        &mut self,
        id: ConnectionId,
        header: &[u8],
        payload: &[u8],
        token: Token,
    ) -> Result<Posted> {
        self.post(id, |connection, shared| connection.send(header, payload, token, shared))
    }

    fn bytes_moved(&mut self, id: ConnectionId) -> u64 {
        match self.slots.get_mut(id.0 as usize) {
            Some(Slot::Open { connection, .. }) => connection.bytes_moved(),
            _ => 0,
        }
    }

    fn flush(&mut self) -> bool {
        self.shared.batching.end_turn(Instant::now);
        for &index in &self.agenda {
            if let Slot::Open { connection, .. } = &mut self.slots[index] {
                connection.release(&mut self.shared);
            }
        }
        true
    }
}

// SAFETY: spans are touched only within calls, by the connection that holds them. It forgets each
// before it reports its token, and is dropped when it ends or is disconnected.
unsafe impl Bulk for TcpInterface {
    unsafe fn send_bulk(
        &mut self,
        id: ConnectionId,
        header: &[u8],
        payload: &[Span],
        token: Token,
    ) -> Result<Posted> {
        // SAFETY: the caller vouches for the spans.
        self.post(id, |connection, shared| unsafe {
            connection.send_bulk(header, payload, token, shared)
        })
    }
}

impl Drop for TcpInterface {
    fn drop(&mut self) {
        for slot in self.slots.drain() {
            if let Slot::Open { connection, .. } = slot {
                connection.close(&mut self.shared);
            }
        }
    }
}
