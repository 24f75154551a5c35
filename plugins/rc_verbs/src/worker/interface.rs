//! A worker's connections: making and ending them, and sending on them.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ibverbs_sys::ibv_wc;
use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use slab::Slab;
use uct::plugin::{Events, Interface, Messaging, RemoteAccess};
use uct::{ConnectionId, Error, ErrorKind, Link, Posted, Result, Token};

use super::connection::{Connection, Phase};
use super::progress::Nobody;
use crate::fabric;
use crate::host::Host;
use crate::queues::{BATCH, Counts, Depot, MAX_MESSAGE, Messenger, Station};
use crate::wireup::{Address, Agent, Command, Limits, Mailbox};

/// The key of the agent's bell in the epoll set. The other keys are ports.
pub(super) const NOTICES: u64 = u64::MAX;

/// How long dropping an interface waits for complete messages to arrive.
const LINGER: Duration = Duration::from_secs(10);

/// The stations, by port.
pub(super) struct Stations(pub Vec<Option<Station>>);

impl Stations {
    #[inline]
    pub fn at(&mut self, port: u8) -> &mut Station {
        self.0[usize::from(port)].as_mut().expect("a station is announced before it is used")
    }

    #[inline]
    pub fn depot(&mut self, port: u8) -> &mut Depot {
        self.at(port).depot.as_mut().expect("a depot is announced before it is used")
    }
}

pub struct VerbsInterface {
    pub(super) host: Arc<Host>,
    pub(super) connections: Slab<Connection>,
    /// The connection of each channel and each track.
    pub(super) owners: FxHashMap<u64, usize>,
    /// Halted queue pairs. Destroying one at once could lose the receive buffers that it has taken.
    pub(super) halted: Vec<(Instant, Messenger)>,
    pub(super) stations: Stations,
    pub(super) batch: [ibv_wc; BATCH],
    /// The connections in [`Phase::Ending`].
    pub(super) ending: Vec<usize>,
    /// How many are in [`Phase::Draining`].
    pub(super) draining: usize,
    /// Whether some credit or rail waits for room that other connections hold.
    pub(super) starved: bool,
    /// Whether room has been given back since the starved were last served.
    pub(super) freed: bool,
    pub(super) counts: Counts,
    pub(super) poller: OwnedFd,
    pub(super) mailbox: Arc<Mailbox>,
    agent: Agent,
}

impl VerbsInterface {
    pub fn open(host: &Arc<Host>) -> Result<Self> {
        let mailbox = Arc::new(Mailbox::new()?);
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        watch(&poller, mailbox.notices.bell(), NOTICES)?;
        Ok(Self {
            agent: Agent::start(host, &mailbox, Limits::DEFAULT)?,
            host: Arc::clone(host),
            connections: Slab::new(),
            owners: FxHashMap::default(),
            halted: Vec::new(),
            stations: Stations(host.ports.iter().map(|_| None).collect()),
            batch: [ibv_wc::default(); BATCH],
            ending: Vec::new(),
            draining: 0,
            starved: false,
            freed: false,
            counts: Counts::default(),
            poller,
            mailbox,
        })
    }

    /// Notes that a connection cannot go on.
    #[cold]
    pub(super) fn end(&mut self, index: usize, cause: Error) {
        let phase = &mut self.connections[index].phase;
        match phase {
            Phase::Dialling | Phase::Open => {
                *phase = Phase::Ending(cause);
                self.ending.push(index);
            }
            Phase::Called | Phase::Draining => self.remove(index),
            Phase::Ending(_) | Phase::Closed => {}
        }
    }

    /// Takes the caller's memory away from a connection's devices.
    fn stop_accesses(&mut self, index: usize) {
        let connection = &mut self.connections[index];
        for mut rail in connection.rails.drain(..).filter(|rail| rail.track.is_some()) {
            let serial = rail.derail(self.stations.at(rail.pairing.local));
            serial.and_then(|serial| self.owners.remove(&serial));
            self.freed = true;
        }
        connection.accesses.clear();
    }

    /// Releases all of a connection but its id, and lets the peer know.
    pub(super) fn dismantle(&mut self, index: usize) {
        self.stop_accesses(index);
        let connection = &mut self.connections[index];
        if self.owners.remove(&connection.channel).is_some() {
            let cause = match &connection.phase {
                Phase::Ending(cause) => Some(cause.clone()),
                _ => None,
            };
            self.mailbox.commands.put(Command::Close { channel: connection.channel, cause });
        }
        if let Some(messenger) = connection.messenger.take() {
            self.halt(messenger);
        }
    }

    pub(super) fn halt(&mut self, mut messenger: Messenger) {
        messenger.halt(self.stations.depot(messenger.port));
        let station = self.stations.at(messenger.port);
        station.listeners.remove(&messenger.queue.number);
        station.gather();
        self.halted.push((Instant::now(), messenger));
        self.freed = true;
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.dismantle(index);
        match self.connections.remove(index).phase {
            Phase::Draining => self.draining -= 1,
            Phase::Ending(_) => self.ending.retain(|&other| other != index),
            _ => {}
        }
    }

    /// The caller stops polling once it has no connections, so the descriptor must call it back for
    /// as long as some are draining.
    #[inline]
    pub(super) fn stay_in_touch(&mut self) {
        if self.draining > 0 && !self.arm() {
            self.mailbox.notices.ring();
        }
    }
}

pub(super) fn watch(poller: &OwnedFd, descriptor: BorrowedFd<'_>, key: u64) -> Result<()> {
    epoll::add(poller, descriptor, EventData::new_u64(key), EventFlags::IN)
        .map_err(|cause| Error::system("watch a descriptor", cause))
}

impl Interface for VerbsInterface {
    fn address(&self) -> Vec<u8> {
        self.agent.listen(None)
    }

    fn address_at(&self, ip: IpAddr) -> Vec<u8> {
        self.agent.listen(Some(ip))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        self.advance(signalled, events)
    }

    fn arm(&mut self) -> bool {
        let mut active = self.stations.0.iter_mut().flatten().filter(|station| station.is_active());
        self.ending.is_empty() && !self.freed && active.all(Station::arm)
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        let address = Address::parse(address)?;
        let (own, peer) = (&self.agent.card, address.card.clone());
        let Some(&pairing) = fabric::pair((0..).zip(&own.ports), (0..).zip(&peer.ports)).first()
        else {
            let reason = format!(
                "no RDMA port here ({}) is on a fabric with one of the peer's ({}); see \
                 UCX_NET_DEVICES and UCX_IB_GID_INDEX",
                own.list(),
                peer.list()
            );
            return Err(Error::new(ErrorKind::Unreachable, reason));
        };
        let channel = self.mailbox.serial();
        let index = self.connections.insert(Connection::new(channel, Phase::Dialling, peer));
        self.owners.insert(channel, index);
        self.mailbox.commands.put(Command::Dial { channel, address, pairing });
        Ok(ConnectionId(index as u32))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        let index = connection.0 as usize;
        let Some(connection) = self.connections.get_mut(index) else { return };
        match (&connection.phase, &mut connection.messenger) {
            (Phase::Called | Phase::Draining, _) => {}
            (Phase::Open, Some(messenger)) if !messenger.is_settled() => {
                let sealed = messenger.seal(self.stations.depot(messenger.port), &mut self.counts);
                connection.phase = Phase::Draining;
                self.draining += 1;
                self.stop_accesses(index);
                sealed.unwrap_or_else(|error| self.end(index, error));
                self.stay_in_touch();
            }
            _ => self.remove(index),
        }
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        Some(self)
    }
}

impl Messaging for VerbsInterface {
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        _: Token,
    ) -> Result<Posted> {
        let index = connection.0 as usize;
        let Some(Connection { phase: Phase::Open, messenger: Some(messenger), .. }) =
            self.connections.get_mut(index)
        else {
            return Err(Connection::refusal(self.connections.get(index)));
        };
        let length = header.len() + payload.len();
        if !(1..=MAX_MESSAGE).contains(&length) {
            let reason = format!("a message has 1 to {MAX_MESSAGE} bytes, not {length}");
            return Err(Error::new(ErrorKind::Invalid, reason));
        }
        let depot = self.stations.depot(messenger.port);
        let sent = messenger.send(depot, &mut self.counts, header, payload);
        sent.inspect_err(|error| self.end(index, error.clone()))
    }
}

impl Drop for VerbsInterface {
    fn drop(&mut self) {
        let indexes: Vec<usize> = self.connections.iter().map(|(index, _)| index).collect();
        indexes.into_iter().for_each(|index| self.disconnect(ConnectionId(index as u32)));
        let deadline = Instant::now() + LINGER;
        while self.draining > 0
            && Instant::now() < deadline
            && self.advance(true, &mut Nobody).is_ok()
        {
            thread::sleep(Duration::from_micros(50));
        }
        log::debug!("rc_verbs counts: {}", self.counts);
    }
}
