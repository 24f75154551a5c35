//! Starting puts, gets and atomics, and finding them a rail.

use smallvec::SmallVec;
use uct::plugin::RemoteAccess;
use uct::{
    Access, ConnectionId, Direction, Error, ErrorKind, Posted, RemoteAtomic, Result, Rights, Token,
};

use super::VerbsInterface;
use super::connection::{Connection, Pending, Phase};
use super::progress::Audience;
use crate::fabric::{self, Pairing};
use crate::memory::{Key, Registration};
use crate::queues::Rail;
use crate::queues::plan::{self, Mould, Request, Run, Verb};
use crate::settings::MOST_RAILS;
use crate::wireup::Command;

/// A connection with this many pending accesses is `Busy`.
const MOST_PENDING: usize = 1024;

/// One rail's part of an access.
struct Share {
    pairing: Pairing,
    mould: Mould,
    requests: Vec<Request>,
}

/// The request that puts earlier writes to the memory of `key` into that memory.
fn flush_for(key: &Key<'_>) -> Verb {
    if key.on_device() { Verb::ReadByte } else { Verb::FlushHost }
}

impl VerbsInterface {
    fn open_connection(&self, index: usize) -> Result<&Connection> {
        match self.connections.get(index) {
            Some(connection @ Connection { phase: Phase::Open, .. }) => Ok(connection),
            other => Err(Connection::refusal(other)),
        }
    }

    /// An empty share for each pair of ports that joins `local`, ports with their lkeys, to `key`.
    fn shares(
        &self,
        connection: &Connection,
        verb: Verb,
        local: &[(u8, u32)],
        key: &Key<'_>,
    ) -> Result<SmallVec<[Share; 2]>> {
        let here = local.iter().map(|&(port, _)| (port, &self.host.port(port).locator));
        let there = key
            .doors
            .iter()
            .map(|door| (door.port, &connection.peer.ports[usize::from(door.port)]));
        let share = |pairing: Pairing| {
            let (_, local_key) = *local.iter().find(|(port, _)| *port == pairing.local)?;
            let remote_key = key.doors.iter().find(|door| door.port == pairing.remote)?.key.get();
            let mould =
                Mould { verb, local_key, remote_key, access: connection.accesses.vacant_key() };
            Some(Share { pairing, mould, requests: Vec::new() })
        };
        let mut shares: SmallVec<[Share; 2]> =
            fabric::pair(here, there).into_iter().filter_map(share).collect();
        if shares.is_empty() {
            let reason = "the two buffers are registered on RDMA ports that share no fabric; \
                          leave one fabric with UCX_NET_DEVICES";
            return Err(Error::new(ErrorKind::Unreachable, reason));
        }
        let is_open = |share: &Share| !connection.barred.contains(&share.pairing);
        if shares.iter().any(is_open) {
            shares.retain(|share| is_open(share));
        }
        Ok(shares)
    }

    /// The same for a verb that fetches into a station's own words, which every port has.
    fn shares_on_any_port(
        &self,
        connection: &Connection,
        verb: Verb,
        key: &Key<'_>,
    ) -> Result<SmallVec<[Share; 2]>> {
        let ports: SmallVec<[_; MOST_RAILS]> =
            (0..self.host.ports.len() as u8).map(|port| (port, 0)).collect();
        self.shares(connection, verb, &ports, key)
    }

    /// Learns whether a key lives by reading its first byte. A NIC checks no key for an empty read.
    fn check_key(&mut self, index: usize, key: &[u8], token: Token) -> Result<Posted> {
        let connection = &self.connections[index];
        let key = Key::parse(key, connection.peer.host, connection.peer.ports.len(), Rights::READ)?;
        let mut shares = self.shares_on_any_port(connection, Verb::ReadByte, &key)?;
        let Share { mould, requests, .. } = &mut shares[0];
        requests.push(mould.request(key.iova(key.start())));
        Ok(self.start(index, &mut shares, token, 0))
    }

    /// Queues the shares that are not empty. A failure from here on ends the connection.
    fn start(
        &mut self,
        index: usize,
        shares: &mut [Share],
        token: Token,
        fetched: usize,
    ) -> Posted {
        self.connections[index].accesses.insert(Pending {
            token,
            shares: shares.iter().filter(|share| !share.requests.is_empty()).count(),
            ways: shares.iter().map(|share| (share.pairing, share.mould)).collect(),
            outcome: Ok(()),
            fetched,
        });
        self.counts.accesses += 1;
        for Share { pairing, requests, .. } in shares {
            let Some(request) = requests.last_mut() else { continue };
            request.last = true;
            let rail = self.rail(index, *pairing);
            self.connections[index].rails[rail].waiting.extend(requests.drain(..));
            self.pump(index, rail);
        }
        Posted::Pending
    }

    /// The place of a connection's rail, which the agent is asked to make if it is new.
    fn rail(&mut self, index: usize, pairing: Pairing) -> usize {
        let Connection { rails, channel, .. } = &mut self.connections[index];
        rails.iter().position(|rail| rail.pairing == pairing).unwrap_or_else(|| {
            self.mailbox.commands.put(Command::Rail { channel: *channel, pairing });
            rails.push(Rail::new(pairing));
            rails.len() - 1
        })
    }

    /// Moves the shares that wait for a rail which cannot be made to other rails. An access that
    /// has no other fails with `cause`.
    #[cold]
    pub(super) fn bar(
        &mut self,
        index: usize,
        pairing: Pairing,
        cause: &Error,
        audience: &mut impl Audience,
    ) {
        let Connection { rails, barred, .. } = &mut self.connections[index];
        let Some(rail) = rails.iter().position(|rail| rail.pairing == pairing) else { return };
        if !barred.contains(&pairing) {
            barred.push(pairing);
            log::warn!(
                "a connection goes on without {}: {cause}",
                self.host.port(pairing.local).name()
            );
        }
        let Rail { waiting, was_derailed, .. } = rails.remove(rail);
        for mut request in waiting {
            let connection = &mut self.connections[index];
            let access = &mut connection.accesses[request.access];
            // Another NIC cannot flush what this one has written.
            let serves = |(other, mould): &&(Pairing, Mould)| {
                !connection.barred.contains(other) && (!was_derailed || mould.verb == Verb::Read)
            };
            match access.ways.iter().find(serves) {
                Some(&(other, mould)) => {
                    request.divert(&mould);
                    let rail = self.rail(index, other);
                    self.connections[index].rails[rail].waiting.push_back(request);
                }
                None => {
                    access.outcome = Err(cause.clone());
                    let ended = connection.finish_shares(request.access, request.last.into());
                    ended.into_iter().for_each(|access| audience.completed(access));
                }
            }
        }
        (0..self.connections[index].rails.len()).for_each(|rail| self.pump(index, rail));
    }

    pub(super) fn pump(&mut self, index: usize, rail: usize) {
        let connection = &mut self.connections[index];
        let rail = &mut connection.rails[rail];
        if matches!(connection.phase, Phase::Open) && rail.track.is_some() {
            match rail.pump(self.stations.at(rail.pairing.local), &mut self.counts) {
                Ok(served) => self.starved |= !served,
                Err(error) => self.end(index, error),
            }
        }
    }
}

// SAFETY: requests name only the pieces. A token is reported once each rail has completed its share
// or has lost its queue pair, and disconnecting destroys the queue pairs.
unsafe impl RemoteAccess for VerbsInterface {
    unsafe fn access(
        &mut self,
        connection: ConnectionId,
        access: &Access<'_>,
        token: Token,
    ) -> Result<Posted> {
        let index = connection.0 as usize;
        let connection = self.open_connection(index)?;
        if connection.accesses.len() >= MOST_PENDING {
            return Ok(Posted::Busy);
        }
        if access.direction == Direction::Get && access.pieces.is_empty() && !access.key.is_empty()
        {
            return self.check_key(index, access.key, token);
        }
        let runs = access.pieces.iter().map(|piece| Run::of(piece, access.direction));
        if runs.clone().all(|run| run.length == 0) {
            return Ok(Posted::Done);
        }
        let put = access.direction == Direction::Put;
        let right = if put { Rights::WRITE } else { Rights::READ };
        let key = Key::parse(access.key, connection.peer.host, connection.peer.ports.len(), right)?;
        // SAFETY: the caller keeps the registration while the access is pending.
        let local = unsafe { Registration::borrow(access.registration) }?;
        for run in runs.clone() {
            key.check_bounds(run.remote, run.length)?;
            local.check_use(run.local, run.length, !put)?;
        }

        let runs = runs.map(|run| Run {
            local: local.iova(run.local),
            remote: key.iova(run.remote),
            ..run
        });

        let (verb, flush) = match access.direction {
            Direction::Put if local.can_inline() => (Verb::WriteFromHost, Some(flush_for(&key))),
            Direction::Put => (Verb::Write, Some(flush_for(&key))),
            Direction::Get => (Verb::Read, local.on_device.then_some(Verb::FlushHere)),
        };
        let ports: SmallVec<[_; MOST_RAILS]> = local.ports().collect();
        let mut shares = self.shares(connection, verb, &ports, &key)?;
        let limits = local.limits;
        plan::stripe(runs, shares.len(), |rail, run| {
            let Share { mould, requests, .. } = &mut shares[rail];
            mould.append(requests, run, limits);
        });
        if let Some(flush) = flush {
            shares.iter_mut().for_each(|share| plan::append_flush(&mut share.requests, flush));
        }
        Ok(self.start(index, &mut shares, token, 0))
    }

    unsafe fn atomic(
        &mut self,
        connection: ConnectionId,
        atomic: &RemoteAtomic,
        key: &[u8],
        fetched: *mut u64,
        token: Token,
    ) -> Result<Posted> {
        let index = connection.0 as usize;
        let connection = self.open_connection(index)?;
        if connection.accesses.len() >= MOST_PENDING {
            return Ok(Posted::Busy);
        }
        let key =
            Key::parse(key, connection.peer.host, connection.peer.ports.len(), Rights::ATOMIC)?;
        key.check_bounds(atomic.address, size_of::<u64>() as u64)?;
        if !atomic.address.is_multiple_of(size_of::<u64>() as u64) {
            return Err(Error::new(
                ErrorKind::Invalid,
                "an atomic's word must be aligned to 8 bytes",
            ));
        }
        let mut shares = self.shares_on_any_port(connection, Verb::Atomic(*atomic), &key)?;
        let Share { mould, requests, .. } = &mut shares[0];
        requests.push(mould.request(key.iova(atomic.address)));
        plan::append_flush(requests, flush_for(&key));
        Ok(self.start(index, &mut shares, token, fetched.expose_provenance()))
    }
}
