//! The calls of a worker.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ibverbs_sys::ibv_wc;
use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use uct::plugin::{Events, Interface, Messaging, RemoteAccess};
use uct::{
    ConnectionId, Direction, Error, ErrorKind, Link, Piece, Posted, RemoteAtomic, Result, Rights,
    Token,
};
use zerocopy::IntoBytes;

use super::connection::{Connection, Phase};
use super::connections::Connections;
use super::events::{Discard, EventSink};
use super::ports::Ports;
use super::progress::Progress;
use crate::fabric;
use crate::host::Host;
use crate::memory::{Key, Registration};
use crate::queues::{Access, BATCH, MAX_MESSAGE, Operation, Run};
use crate::wireup::{Address, Command, Limits, Mailbox, WireupThread};

/// How long dropping an interface waits for complete messages to arrive.
const LINGER: Duration = Duration::from_secs(10);

/// A connection with this many pending accesses is `Busy`.
const MOST_PENDING: usize = 1024;

pub struct VerbsInterface {
    connections: Connections,
    pub(super) ports: Ports,
    batch: [ibv_wc; BATCH],
    wireup: WireupThread,
}

impl VerbsInterface {
    pub fn open(host: &Arc<Host>) -> Result<Self> {
        let mailbox = Arc::new(Mailbox::new()?);
        Ok(Self {
            connections: Connections::default(),
            ports: Ports::new(host, &mailbox)?,
            batch: [ibv_wc::default(); BATCH],
            wireup: WireupThread::start(host, &mailbox, Limits::DEFAULT)?,
        })
    }

    #[inline]
    pub(super) fn advance(&mut self, signalled: bool, events: &mut impl EventSink) -> Result<()> {
        let Self { connections, ports, batch, .. } = self;
        Progress { ports, connections, events }.run(signalled, batch)?;
        self.stay_in_touch();
        Ok(())
    }

    /// The caller stops polling once it has no connections, so the descriptor must call it back for
    /// as long as some are draining.
    #[inline]
    fn stay_in_touch(&mut self) {
        if self.connections.draining > 0 && !self.arm() {
            self.ports.mailbox.notices.ring();
        }
    }

    #[inline(always)]
    fn send_parts(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: VolatileSlice<'_>,
    ) -> Result<Posted> {
        let (index, length) = (connection.0 as usize, header.len() + payload.len());
        let Some(Connection { phase: Phase::Open, messages, .. }) =
            self.connections.all.get_mut(index)
        else {
            return Err(Connection::refusal(self.connections.all.get(index)));
        };
        if !(1..=MAX_MESSAGE).contains(&length) {
            return Err(bad_length(length));
        }
        let Some(pair) = messages.queue_pair() else { return Ok(Posted::Busy) };
        let (buffers, counts) = self.ports.for_messages(pair.port);
        let sent = messages.send(buffers, counts, header, payload);
        sent.inspect_err(|error| self.connections.end(&mut self.ports, index, error.clone()))
    }

    /// Posts a put of one piece of host memory if it is short and nothing is in its way, and says whether it
    /// did. Whatever is wrong with one is left to the general path to report.
    #[inline(always)]
    fn put_short(
        &mut self,
        connection: ConnectionId,
        piece: Piece,
        key: &[u8],
        token: Token,
    ) -> bool {
        let index = connection.0 as usize;
        let Some(Connection { phase: Phase::Open, accesses, .. }) =
            self.connections.all.get_mut(index)
        else {
            return false;
        };
        let Ok(key) = Key::parse(key, accesses.peer.id, accesses.peer.ports.len(), Rights::WRITE)
        else {
            return false;
        };
        if piece.length == 0
            || key.on_device()
            || key.check_bounds(piece.destination, piece.length).is_err()
        {
            return false;
        }
        let run =
            Run { local: piece.source, remote: key.iova(piece.destination), length: piece.length };
        accesses.post_short(&mut self.ports, token, run, key.ports).unwrap_or_else(|cause| {
            self.connections.end(&mut self.ports, index, cause);
            true
        })
    }

    /// # Safety
    /// As for [`RemoteAccess::access`].
    #[inline(never)]
    unsafe fn put_or_get(
        &mut self,
        connection: ConnectionId,
        access: &uct::Access<'_>,
        token: Token,
    ) -> Result<Posted> {
        let is_put = access.direction == Direction::Put;
        if access.pieces.iter().all(|piece| piece.length == 0) {
            if is_put || !access.pieces.is_empty() || access.key.is_empty() {
                return Ok(Posted::Done);
            }
            // A NIC checks no key for an empty read.
            return self.start(
                (connection, token),
                (Operation::CheckKey, 0),
                (access.key, Rights::READ),
                |key, runs| {
                    runs.push(Run { local: 0, remote: key.iova(key.start()), length: 1 });
                    Ok(())
                },
            );
        }
        let (operation, right) =
            if is_put { (Operation::Put, Rights::WRITE) } else { (Operation::Get, Rights::READ) };
        // SAFETY: the caller keeps the registration while the access is pending.
        let registration = unsafe { Registration::borrow(access.registration) };
        self.start(
            (connection, token),
            (operation, access.registration),
            (access.key, right),
            |key, runs| {
                for &Piece { destination, source, length } in
                    access.pieces.iter().filter(|piece| piece.length > 0)
                {
                    let (local, remote) =
                        if is_put { (source, destination) } else { (destination, source) };
                    key.check_bounds(remote, length)?;
                    registration.map_or(Ok(()), |registration| {
                        registration.check_use(local, length, !is_put)
                    })?;
                    runs.push(Run { local, remote: key.iova(remote), length });
                }
                Ok(())
            },
        )
    }

    /// Starts an access with the peer's `key`, which must give `right`. `describe` lists its runs.
    #[inline(always)]
    fn start(
        &mut self,
        (connection, token): (ConnectionId, Token),
        (operation, registration): (Operation, u64),
        (key, right): (&[u8], Rights),
        describe: impl FnOnce(&Key<'_>, &mut Vec<Run>) -> Result<()>,
    ) -> Result<Posted> {
        let index = connection.0 as usize;
        let Some(Connection { phase: Phase::Open, accesses, .. }) =
            self.connections.all.get_mut(index)
        else {
            return Err(Connection::refusal(self.connections.all.get(index)));
        };
        if accesses.pending.accesses.len() >= MOST_PENDING {
            return Ok(Posted::Busy);
        }
        let key = Key::parse(key, accesses.peer.id, accesses.peer.ports.len(), right)?;
        let mut runs = accesses.pending.empty_runs();
        describe(&key, &mut runs)?;
        let length = runs.iter().fold(0u64, |length, run| length.saturating_add(run.length));
        let (remote_keys, is_remote_on_gpu) = (SmallVec::from_slice(key.ports), key.on_device());
        let access = Access {
            token,
            operation,
            runs,
            registration,
            remote_keys,
            is_remote_on_gpu,
            shares: 0,
            outcome: Ok(()),
        };
        let posted = accesses.start(&mut self.ports, access, length)?;
        if !accesses.pending.ended.is_empty() {
            self.connections.unreported.push(index);
        }
        posted.unwrap_or_else(|cause| self.connections.end(&mut self.ports, index, cause));
        Ok(Posted::Pending)
    }
}

#[cold]
fn bad_length(length: usize) -> Error {
    Error::new(ErrorKind::Invalid, format!("a message has 1 to {MAX_MESSAGE} bytes, not {length}"))
}

impl Interface for VerbsInterface {
    fn address(&self) -> Vec<u8> {
        self.wireup.listen(None)
    }

    fn address_at(&self, ip: IpAddr) -> Vec<u8> {
        self.wireup.listen(Some(ip))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.ports.poller.as_fd())
    }

    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        self.advance(signalled, events)
    }

    fn arm(&mut self) -> bool {
        self.connections.ending.is_empty()
            && self.connections.unreported.is_empty()
            && !self.ports.has_freed
            && self.ports.active().all(|port| port.completions.arm())
    }

    fn connect(&mut self, address: &[u8], _: &Link) -> Result<ConnectionId> {
        let (address, own) = (Address::parse(address)?, &self.ports.host.info);
        if fabric::for_messages(own, &address.host).is_empty() {
            let reason = format!(
                "no RDMA port here ({}) is on a fabric with one of the peer's ({}); see UCX_NET_DEVICES, \
                 UCX_IB_GID_INDEX and UCX_IB_PKEY",
                own.list(),
                address.host.list()
            );
            return Err(Error::new(ErrorKind::Unreachable, reason));
        }
        let channel = self.ports.mailbox.serial();
        let index = self.connections.insert(Connection::new(
            channel,
            Phase::Dialling,
            address.host.clone(),
        ));
        self.ports.mailbox.commands.put(Command::Dial { channel, address });
        Ok(ConnectionId(index as u32))
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        self.connections.disconnect(&mut self.ports, connection.0 as usize);
        self.stay_in_touch();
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
        token: Token,
    ) -> Result<Posted> {
        self.send_volatile(connection, header, payload.into(), token)
    }

    fn send_volatile(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: VolatileSlice<'_>,
        _: Token,
    ) -> Result<Posted> {
        self.send_parts(connection, header, payload)
    }

    #[inline]
    fn send_short(
        &mut self,
        connection: ConnectionId,
        header: [u64; 2],
        payload: VolatileSlice<'_>,
    ) -> bool {
        matches!(self.send_parts(connection, header.as_bytes(), payload), Ok(Posted::Done))
    }
}

// SAFETY: requests name only the pieces. A token is reported once each of its shares has completed or
// has lost its queue pair, and disconnecting destroys the queue pairs.
unsafe impl RemoteAccess for VerbsInterface {
    unsafe fn access(
        &mut self,
        connection: ConnectionId,
        access: &uct::Access<'_>,
        token: Token,
    ) -> Result<Posted> {
        if let (Direction::Put, &[piece], 0) =
            (access.direction, access.pieces, access.registration)
            && self.put_short(connection, piece, access.key, token)
        {
            return Ok(Posted::Pending);
        }
        // SAFETY: the contract is the same.
        unsafe { self.put_or_get(connection, access, token) }
    }

    unsafe fn atomic(
        &mut self,
        connection: ConnectionId,
        atomic: &RemoteAtomic,
        key: &[u8],
        fetched: *mut u64,
        token: Token,
    ) -> Result<Posted> {
        const WORD: u64 = size_of::<u64>() as u64;
        self.start(
            (connection, token),
            (Operation::Atomic(*atomic), 0),
            (key, Rights::ATOMIC),
            |key, runs| {
                key.check_bounds(atomic.address, WORD)?;
                if !atomic.address.is_multiple_of(WORD) {
                    return Err(Error::new(
                        ErrorKind::Invalid,
                        "an atomic's word must be aligned to 8 bytes",
                    ));
                }
                runs.push(Run {
                    local: fetched.expose_provenance() as u64,
                    remote: key.iova(atomic.address),
                    length: WORD,
                });
                Ok(())
            },
        )
    }
}

impl Drop for VerbsInterface {
    fn drop(&mut self) {
        self.connections
            .indexes()
            .into_iter()
            .for_each(|index| self.disconnect(ConnectionId(index as u32)));
        let deadline = Instant::now() + LINGER;
        while self.connections.draining > 0
            && Instant::now() < deadline
            && self.advance(true, &mut Discard).is_ok()
        {
            thread::sleep(Duration::from_micros(50));
        }
        log::debug!("rc_verbs counts: {}", self.ports.counts);
    }
}
