//! A connection's puts, gets and atomics: which rails carry each, and what happens when one fails.

use std::time::{Duration, Instant};

use ibverbs_sys::ibv_wc_status::{self, *};
use smallvec::SmallVec;
use uct::{Error, ErrorKind, Result, Token};

use super::ports::Ports;
use crate::fabric::{self, HostInfo, PortPair, PortSet};
use crate::memory::PortKey;
use crate::queues::{
    Access, Operation, Pending, Purpose, Rail, RailQueuePair, Run, ShortPut, WorkId,
};
use crate::settings::MOST_RAILS;
use crate::wireup::{Command, RailRequest};

/// When accesses find no rail, the ones that could not be made are tried again this seldom.
const RETRY_PERIOD: Duration = Duration::from_secs(30);

/// A peer's keys name ports freely, so the routes that are remembered need a bound.
const MOST_ROUTES: usize = 64;

/// The ports between which an access may go.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Ends {
    local: PortSet,
    /// Whether other local ports will do if none of those does. A GPU's are the only ones near it.
    is_flexible: bool,
    remote: PortSet,
}

/// The indexes of the rails that serve some [`Ends`].
type Route = SmallVec<[u16; MOST_RAILS]>;

pub struct Accesses {
    channel: u64,
    pub peer: HostInfo,
    pub pending: Pending,
    rails: Vec<Rail>,
    /// Beside each rail, why it has failed, if it has.
    failures: Vec<Option<Error>>,
    routes: Vec<(Ends, Route)>,
    last_retry: Instant,
}

impl Accesses {
    pub fn new(channel: u64, peer: HostInfo) -> Self {
        let (pending, rails, failures, routes) = Default::default();
        Self { channel, peer, pending, rails, failures, routes, last_retry: Instant::now() }
    }

    /// Queues an access of `length` bytes. The outer error refuses it, and the inner ends the connection.
    #[inline]
    pub fn start(
        &mut self,
        ports: &mut Ports,
        mut access: Access,
        length: u64,
    ) -> Result<Result<()>> {
        let route = self.route(ports, ends(ports, &access))?;
        let Self { pending, rails, routes, channel, .. } = self;
        let (route, entry) = (&routes[route].1[..], pending.accesses.vacant_entry());
        if let Some(local) = access.local()
            && local.is_too_long_to_extend()
            && route.iter().any(|&rail| !local.ports.contains(rails[usize::from(rail)].pair.local))
        {
            access.registration = 0;
        }
        rails[usize::from(route[0])].carries_atomics |=
            matches!(access.operation, Operation::Atomic(_));
        let (index, mut turns) = (entry.key(), route.iter().cycle());
        let access = entry.insert(access);
        access.cut(index, length, route.len(), |share| {
            turns
                .next()
                .into_iter()
                .for_each(|&rail| rails[usize::from(rail)].waiting.push_back(share))
        });
        ports.counts.accesses += 1;
        let used = &route[..access.shares.min(route.len())];
        Ok(used
            .iter()
            .try_for_each(|&rail| post(ports, *channel, &mut rails[usize::from(rail)], pending)))
    }

    /// Posts a put of one run of host memory into host memory if that takes no [`Access`], and says whether
    /// it did. An error ends the connection.
    #[inline(always)]
    pub fn post_short(
        &mut self,
        ports: &mut Ports,
        token: Token,
        run: Run,
        keys: &[PortKey],
    ) -> Result<bool> {
        let ends = Ends {
            local: ports.host.rail_set,
            is_flexible: true,
            remote: keys.iter().map(|key| key.port).collect(),
        };
        let route = self
            .routes
            .iter()
            .find(|(known, _)| *known == ends)
            .and_then(|(_, route)| route.first());
        let Some(rail) = route.map(|&rail| &mut self.rails[usize::from(rail)]) else {
            return Ok(false);
        };
        let Some(&key) =
            keys.iter().find(|key| key.port == rail.pair.remote).filter(|_| rail.is_connected())
        else {
            return Ok(false);
        };
        rail.post_short(
            &mut ports.for_rail(rail.pair.local, &mut self.pending),
            ShortPut { token, run, key },
        )
    }

    /// The place of a route that is not empty.
    #[inline]
    fn route(&mut self, ports: &Ports, ends: Ends) -> Result<usize> {
        match self.routes.iter().position(|(known, _)| *known == ends) {
            Some(place) if !self.routes[place].1.is_empty() => Ok(place),
            known => self.find_route(ports, ends, known.is_some()),
        }
    }

    #[cold]
    fn find_route(&mut self, ports: &Ports, ends: Ends, is_known_empty: bool) -> Result<usize> {
        if is_known_empty {
            return Err(self.no_route(ports, ends));
        }
        let works = |pair| {
            let rail = self.position(pair)?;
            if self.failures[rail].is_some() {
                Some(false)
            } else {
                self.rails[rail].is_connected().then_some(true)
            }
        };
        let from = |local| {
            fabric::for_accesses((&ports.host.info, local), (&self.peer, ends.remote), works)
        };
        let mut pairs = from(ends.local);
        if pairs.is_empty() && ends.is_flexible {
            pairs = from((0..ports.host.ports.len() as u8).collect());
        }
        let route: Route = pairs.into_iter().map(|pair| self.rail(pair) as u16).collect();
        if self.routes.len() == MOST_ROUTES {
            self.routes.clear();
        }
        let is_empty = route.is_empty();
        self.routes.push((ends, route));
        if is_empty { Err(self.no_route(ports, ends)) } else { Ok(self.routes.len() - 1) }
    }

    fn no_route(&mut self, ports: &Ports, ends: Ends) -> Error {
        let serves = |pair: PortPair| {
            ends.remote.contains(pair.remote)
                && (ends.is_flexible || ends.local.contains(pair.local))
        };
        let failed = self
            .rails
            .iter()
            .zip(&self.failures)
            .filter_map(|(rail, cause)| Some((rail.pair, cause.as_ref()?)));
        let mut failed = failed.filter(|&(pair, _)| serves(pair));
        if self.last_retry.elapsed() >= RETRY_PERIOD {
            self.last_retry = Instant::now();
            failed.clone().for_each(|(pair, _)| self.request(ports, pair, RailRequest::Open));
        }
        let reason = "the two buffers are registered on RDMA ports that share no fabric; leave one fabric with UCX_NET_DEVICES";
        failed
            .next()
            .map_or_else(|| Error::new(ErrorKind::Failed, reason), |(_, cause)| cause.clone())
    }

    fn position(&self, pair: PortPair) -> Option<usize> {
        self.rails.iter().position(|rail| rail.pair == pair)
    }

    /// The index of a rail. A new one gets its queue pair once it has something to carry.
    fn rail(&mut self, pair: PortPair) -> usize {
        self.position(pair).unwrap_or_else(|| {
            self.rails.push(Rail::new(pair));
            self.failures.push(None);
            self.rails.len() - 1
        })
    }

    fn request(&self, ports: &Ports, pair: PortPair, request: RailRequest) {
        ports.mailbox.commands.put(Command::Rail { channel: self.channel, pair, request });
    }

    /// An error of this and the later methods ends the connection.
    pub fn post_all(&mut self, ports: &mut Ports) -> Result<()> {
        self.rails
            .iter_mut()
            .try_for_each(|rail| post(ports, self.channel, rail, &mut self.pending))
    }

    pub fn on_rail(
        &mut self,
        ports: &mut Ports,
        connection: usize,
        pair: PortPair,
        queue: RailQueuePair,
    ) -> Result<()> {
        let Some(rail) = self.position(pair) else { return Ok(()) };
        if self.failures[rail].take().is_some() {
            self.routes.clear();
        }
        self.rails[rail].attach(queue, ports.new_id(connection, Purpose::Access));
        post(ports, self.channel, &mut self.rails[rail], &mut self.pending)
    }

    /// Takes the shares of a rail that has failed to other rails. An access that has no other fails.
    pub fn on_no_rail(&mut self, ports: &mut Ports, pair: PortPair, cause: Error) -> Result<()> {
        let Some(rail) = self.position(pair) else { return Ok(()) };
        if self.failures[rail].replace(cause).is_none() {
            self.routes.clear();
        }
        for (turn, share) in self.rails[rail].take_shares(&mut self.pending).into_iter().enumerate()
        {
            match self.route(ports, ends(ports, &self.pending.accesses[share.access])) {
                Ok(route) => {
                    let route = &self.routes[route].1;
                    self.rails[usize::from(route[turn % route.len()])].waiting.push_back(share);
                }
                Err(cause) => self.pending.fail(share, cause),
            }
        }
        self.post_all(ports)
    }

    /// Leaves a rail whose port has gone down. Atomics cannot be done again or by another NIC, so a rail
    /// that carries them is given the time that its NIC gives the port to come back.
    pub fn on_rail_down(&mut self, ports: &mut Ports, pair: PortPair) {
        let may_leave =
            |&rail: &usize| self.rails[rail].is_connected() && !self.rails[rail].carries_atomics;
        if let Some(rail) = self.position(pair).filter(may_leave) {
            self.stop(ports, rail, RailRequest::Recheck);
        }
    }

    fn fail_posted_atomics(&mut self, rail: usize, what: &str) {
        for share in self.rails[rail].posted() {
            if let access @ Access { operation: Operation::Atomic(_), .. } =
                &mut self.pending.accesses[share.access]
            {
                let reason = format!(
                    "its queue pair failed during an atomic, which may or may not have taken effect: {what}"
                );
                access.outcome = Err(Error::new(ErrorKind::Failed, reason));
            }
        }
    }

    /// Takes the completion of a request, with its error if it has one.
    #[inline]
    pub fn on_completion(
        &mut self,
        ports: &mut Ports,
        id: WorkId,
        error: Option<ibv_wc_status::Type>,
    ) -> Result<()> {
        let Some(index) = self.rails.iter().position(|rail| rail.has_posted(id)) else {
            return Ok(());
        };
        let rail = &mut self.rails[index];
        let mut cx = ports.for_rail(rail.pair.local, &mut self.pending);
        match error {
            None if id.purpose() == Purpose::GpuFlush => rail.gpu_flushed(&mut cx),
            None => rail.completed(&mut cx, id.place()),
            Some(status) => {
                self.on_error(ports, index, id, status);
                return Ok(());
            }
        }
        post(ports, self.channel, rail, &mut self.pending)
    }

    #[cold]
    fn on_error(
        &mut self,
        ports: &mut Ports,
        index: usize,
        id: WorkId,
        status: ibv_wc_status::Type,
    ) {
        let (rail, what) = (&mut self.rails[index], ports.host.api().describe(status));
        let cause = match status {
            _ if id.purpose() == Purpose::GpuFlush => None,
            IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR => Some(Error::new(
                ErrorKind::Invalid,
                format!(
                    "the peer's NIC refused the access ({what}): the key is wrong, or its memory is no longer registered"
                ),
            )),
            _ => None,
        };
        if let Some(cause) = cause {
            // The requests before a refused one have been carried out, and those after it have not.
            rail.retire_before(&mut ports.for_rail(rail.pair.local, &mut self.pending), id.place());
            rail.expand_short_puts(&mut self.pending);
            let refused = rail.posted().next();
            // An atomic is fenced behind gets, but may pass a flush.
            if refused.is_none() {
                self.fail_posted_atomics(index, &what);
            }
            refused
                .into_iter()
                .for_each(|share| self.pending.accesses[share.access].outcome = Err(cause.clone()));
            return self.stop(ports, index, RailRequest::Replace);
        }
        // A target also stops unseen, when a read that was repeated comes after its key has gone.
        log::debug!("a queue pair for accesses has failed: {what}");
        let request = if rail.has_answered() && id.purpose() == Purpose::Access {
            RailRequest::Recheck
        } else {
            RailRequest::GiveUp
        };
        self.fail_posted_atomics(index, &what);
        self.stop(ports, index, request);
    }

    /// Destroys a rail's queue pair, and asks for what is to follow. Its shares wait for the answer, even
    /// those that have failed, since until then something of theirs may still land.
    fn stop(&mut self, ports: &mut Ports, index: usize, request: RailRequest) {
        let (pair, rail) = (self.rails[index].pair, &mut self.rails[index]);
        rail.detach(&mut ports.for_rail(pair.local, &mut self.pending));
        ports.note_stop(pair.local);
        self.request(ports, pair, request);
    }

    /// Takes the caller's memory away from the devices, and forgets all accesses.
    pub fn clear(&mut self, ports: &mut Ports) {
        for mut rail in self.rails.drain(..).filter(Rail::is_connected) {
            rail.detach(&mut ports.for_rail(rail.pair.local, &mut self.pending));
            ports.note_stop(rail.pair.local);
        }
        (self.pending, self.failures, self.routes) = Default::default();
    }
}

#[inline]
fn ends(ports: &Ports, access: &Access) -> Ends {
    Ends {
        local: access.local().map_or(ports.host.rail_set, |local| local.ports),
        is_flexible: access.local_gpu().is_none(),
        remote: access.remote_keys.iter().map(|key| key.port).collect(),
    }
}

#[inline]
fn post(ports: &mut Ports, channel: u64, rail: &mut Rail, pending: &mut Pending) -> Result<()> {
    if rail.is_connected() {
        let is_served = rail.post(&mut ports.for_rail(rail.pair.local, pending))?;
        ports.is_starved |= !is_served;
    } else if !rail.waiting.is_empty() && !std::mem::replace(&mut rail.is_requested, true) {
        ports.mailbox.commands.put(Command::Rail {
            channel,
            pair: rail.pair,
            request: RailRequest::Open,
        });
    }
    Ok(())
}
