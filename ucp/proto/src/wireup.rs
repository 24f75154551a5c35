//! Wire-up: tries the transports that two workers share, best first, and runs the handshake.
//!
//! Two workers have one connection, also when they dial each other at once. The one with the lower
//! id is the arbiter: it commits to the first connection on which it sends or accepts a proof, and
//! hangs up on any other. The other side takes whatever the arbiter has committed to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use slotmap::SlotMap;
use ucs::attributes::{Capabilities, Reach};

use crate::select::Transport;
use crate::wire::{Address, Credentials, Frame, Handshake, Locality, Step, Verified, Witness};
use crate::{Error, ErrorKind, Result, WorkerId};

/// The most connections that may be proving themselves. Past it the oldest goes, so that silent
/// ones cannot keep real peers out.
const MOST_HANDSHAKES: usize = 4096;

/// How long a dialler that was turned down waits for the other side's connection.
const REDIAL_AFTER: Duration = Duration::from_millis(20);

/// The time-out is counted in this many rounds, so time in which this side was itself stopped does
/// not count against the peer.
const ROUNDS: u64 = 16;

slotmap::new_key_type! {
    pub struct HandshakeKey;
}

/// What the worker is to do, with a transport's connections `L`.
#[derive(Debug)]
pub enum Action<L> {
    /// Start a connection to `address`, and call [`Wireup::on_dialled`].
    Connect {
        worker: WorkerId,
        transport: Arc<Transport>,
        address: Vec<u8>,
    },
    /// Send this, and call [`Wireup::on_failed`] if it does not go.
    Send(L, Frame),
    HangUp(L),
    /// No transport leads to the worker, for these reasons.
    GiveUp(WorkerId, Vec<String>),
}

/// A handshake that has succeeded.
#[derive(Debug)]
pub struct Opened<L> {
    pub link: L,
    pub peer: Verified,
    /// On the accepting side, the first frame to send.
    pub welcome: Option<Frame>,
    /// Why the better transports that lead to other hosts did not lead to this peer, though it has them.
    pub failures: Vec<String>,
}

/// A connection during its handshake.
struct Attempt<L, W> {
    link: L,
    handshake: Handshake,
    witness: W,
    /// For a connection that this side started, whom it is to lead to, and its first frame.
    dialled: Option<WorkerId>,
    hello: Option<Frame>,
    /// The round at which it times out, and its place among those that began.
    last_round: u64,
    serial: u64,
}

/// A peer that this side is trying to reach.
struct Dial {
    address: Address,
    /// The transports still to try; the first is being tried.
    transports: VecDeque<Arc<Transport>>,
    /// Why the others did not work.
    reasons: Vec<String>,
    /// Those of the reasons that become [`Opened::failures`].
    failures: Vec<String>,
    attempt: Option<HandshakeKey>,
    /// The round at which to give up on the first transport, once it has been tried.
    last_round: Option<u64>,
    redial_at: Option<Duration>,
    /// Whether the peer may take any time to answer. Only a transport's own error then ends an attempt.
    is_patient: bool,
}

/// A worker's identity, and its connections that are not open yet.
pub struct Wireup<L, W> {
    id: WorkerId,
    credentials: Credentials,
    timeout: Duration,
    attempts: SlotMap<HandshakeKey, Attempt<L, W>>,
    dials: BTreeMap<WorkerId, Dial>,
    actions: VecDeque<Action<L>>,
    serials: u64,
    round: u64,
    next_round: Option<Duration>,
    next_redial: Option<Duration>,
    /// Whether callers are turned away, since the worker closes.
    is_closing: bool,
}

/// What `transport` vouches for. One that passes descriptors admits only this user.
fn vouched_locality(Transport { attributes, .. }: &Transport) -> Locality {
    match attributes.can(Capabilities::DESCRIPTORS) || attributes.reach == Reach::WORKER {
        true => Locality::ByTransport,
        false => Locality::Unproved,
    }
}

impl<L: Copy, W: Witness + Default> Wireup<L, W> {
    pub fn new(credentials: Credentials, timeout: Duration) -> Self {
        Self {
            id: credentials.identity.worker(),
            credentials,
            timeout,
            attempts: SlotMap::default(),
            dials: BTreeMap::new(),
            actions: VecDeque::new(),
            serials: 0,
            round: 0,
            next_round: None,
            next_redial: None,
            is_closing: false,
        }
    }

    pub fn id(&self) -> WorkerId {
        self.id
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !(self.attempts.is_empty() && self.dials.is_empty())
    }

    pub fn turn_callers_away(&mut self) {
        self.is_closing = true;
    }

    pub fn next_action(&mut self) -> Option<Action<L>> {
        loop {
            match self.actions.pop_front()? {
                // The peer's own connection may have opened since this was queued.
                Action::Connect { worker, .. }
                    if self.dials.get(&worker).is_none_or(|dial| dial.attempt.is_some()) => {}
                action => return Some(action),
            }
        }
    }

    /// When to call [`Wireup::on_timer`].
    pub fn next_deadline(&mut self, now: Duration) -> Option<Duration> {
        let round = self.next_round.unwrap_or(now + self.timeout / ROUNDS as u32);
        self.next_round = self.is_busy().then_some(round);
        self.next_round.into_iter().chain(self.next_redial).min()
    }

    /// Starts trying `transports`, in turn. `reasons` say why there are no others.
    pub fn dial(
        &mut self,
        address: Address,
        transports: Vec<Arc<Transport>>,
        reasons: Vec<String>,
    ) {
        let (worker, transports) = (address.worker, transports.into());
        let dial = Dial {
            address,
            transports,
            reasons,
            failures: Vec::new(),
            attempt: None,
            last_round: None,
            redial_at: None,
            is_patient: false,
        };
        self.dials.insert(worker, dial);
        self.try_first_transport(worker);
    }

    /// The transport's connection by which `worker` is being dialled.
    pub fn link_to(&self, worker: WorkerId) -> Option<L> {
        Some(self.attempts.get(self.dials.get(&worker)?.attempt?)?.link)
    }

    pub fn set_patience(&mut self, worker: WorkerId, is_patient: bool) {
        self.dials.entry(worker).and_modify(|dial| dial.is_patient = is_patient);
    }

    pub fn stop_dialling(&mut self, worker: WorkerId) {
        if let Some(Dial { attempt: Some(key), .. }) = self.dials.remove(&worker) {
            self.hang_up(key);
        }
    }

    fn try_first_transport(&mut self, worker: WorkerId) {
        let Some(dial) = self.dials.get_mut(&worker) else { return };
        while let Some(transport) = dial.transports.front().cloned() {
            if let Some(lane) = dial.address.lanes.iter().find(|lane| lane.name == transport.name) {
                let address = lane.address.clone();
                return self.actions.push_back(Action::Connect { worker, transport, address });
            }
            dial.give_up_transport(
                "the peer lacks it, or its UCX_TLS or UCX_NET_DEVICES leaves it out",
            );
        }
        let reasons = self.dials.remove(&worker).map(|dial| dial.reasons).unwrap_or_default();
        self.actions.push_back(Action::GiveUp(worker, reasons));
    }

    /// Takes the result of an [`Action::Connect`], and names the handshake if one has begun.
    pub fn on_dialled(&mut self, worker: WorkerId, link: Result<L>) -> Option<HandshakeKey> {
        let (nonce, last_round) = (self.nonce(), self.last_round());
        let dial = self.dials.get_mut(&worker)?;
        let link = match link {
            Ok(link) => link,
            Err(cause) => {
                dial.on_transport_failed(&cause);
                self.try_first_transport(worker);
                return None;
            }
        };
        let locality = vouched_locality(dial.transports.front()?);
        let (handshake, hello) = Handshake::dial(&dial.address, nonce, locality);
        dial.attempt = Some(self.attempts.insert(Attempt {
            link,
            handshake,
            witness: W::default(),
            dialled: Some(worker),
            hello: Some(hello),
            last_round: *dial.last_round.get_or_insert(last_round),
            serial: self.serials,
        }));
        dial.attempt
    }

    /// A connection that this side started is ready, and is now known as `link`.
    pub fn on_connected(&mut self, key: HandshakeKey, link: L) {
        let Some(attempt) = self.attempts.get_mut(key) else { return };
        attempt.link = link;
        self.actions.extend(attempt.hello.take().map(|hello| Action::Send(link, hello)));
    }

    /// A peer has connected over `transport`.
    pub fn on_accepted(&mut self, link: L, transport: &Transport) -> HandshakeKey {
        if self.attempts.len() >= MOST_HANDSHAKES {
            warn_once!(
                "{MOST_HANDSHAKES} connections are in their handshake, which is the limit: the \
                 oldest are dropped"
            );
            let accepted = self.attempts.iter().filter(|(_, attempt)| attempt.dialled.is_none());
            if let Some((oldest, _)) = accepted.min_by_key(|(_, attempt)| attempt.serial) {
                self.hang_up(oldest);
            }
        }
        let handshake = Handshake::accept(self.nonce(), vouched_locality(transport));
        self.attempts.insert(Attempt {
            link,
            handshake,
            witness: W::default(),
            dialled: None,
            hello: None,
            last_round: self.last_round(),
            serial: self.serials,
        })
    }

    /// Takes a frame of a handshake. `is_open` says whether a worker has an open connection here; if
    /// the result leads to one that has, it has connected anew.
    ///
    /// A worker that dials itself gets two results, the accepting end first.
    pub fn on_frame(
        &mut self,
        key: HandshakeKey,
        frame: &[u8],
        is_open: impl FnOnce(WorkerId) -> bool,
        now: Duration,
    ) -> Option<Opened<L>> {
        let attempt = self.attempts.get_mut(key)?;
        let (link, dialled) = (attempt.link, attempt.dialled);
        match attempt.handshake.receive(frame, &self.credentials, &mut attempt.witness) {
            Ok(Step::Reply(reply)) => self.actions.push_back(Action::Send(link, reply)),
            Ok(Step::Proven(peer, welcome)) => {
                let failures = self
                    .dials
                    .get(&peer.worker)
                    .map(|dial| dial.failures.clone())
                    .unwrap_or_default();
                if self.admits(peer.worker, is_open(peer.worker)) {
                    self.attempts.remove(key);
                    return Some(Opened { link, peer, welcome: Some(welcome), failures });
                }
                self.hang_up(key);
            }
            Ok(Step::Welcomed(peer)) if dialled == Some(peer.worker) => {
                self.attempts.remove(key);
                let failures =
                    self.dials.remove(&peer.worker).map(|dial| dial.failures).unwrap_or_default();
                return Some(Opened { link, peer, welcome: None, failures });
            }
            Ok(Step::Welcomed(_)) => {
                self.on_failed(key, &Error::violation("it is not the worker that was dialled"), now)
            }
            Err(error) => self.on_failed(key, &error, now),
        }
        None
    }

    /// Has the welcome of a worker's connection to itself sent in its turn.
    pub fn welcome(&mut self, link: L, welcome: Frame) {
        self.actions.push_back(Action::Send(link, welcome));
    }

    /// Decides on a connection whose dialler has proved to be `worker`.
    fn admits(&mut self, worker: WorkerId, is_open: bool) -> bool {
        let dial = self.dials.get(&worker);
        if worker == self.id {
            return dial.is_some();
        }
        let has_proved = |key| self.attempts[key].handshake.has_proved();
        let is_committed = is_open || dial.and_then(|dial| dial.attempt).is_some_and(has_proved);
        if (self.id < worker && is_committed) || (self.is_closing && dial.is_none()) {
            return false;
        }
        self.stop_dialling(worker);
        true
    }

    /// A connection has ended or broken the protocol before it was open.
    pub fn on_failed(&mut self, key: HandshakeKey, cause: &Error, now: Duration) {
        let Some(attempt) = self.hang_up(key) else { return };
        let Some(dial) = attempt.dialled.and_then(|worker| self.dials.get_mut(&worker)) else {
            return log!(Debug, "a connection did not complete its handshake: {cause}");
        };
        dial.attempt = None;
        if attempt.handshake.has_proved() && self.round < attempt.last_round {
            // It was turned down, most likely by an arbiter whose own connection is on its way.
            dial.redial_at = Some(now + REDIAL_AFTER);
            self.next_redial = self.next_redial.or(dial.redial_at);
        } else {
            dial.on_transport_failed(cause);
            let worker = dial.address.worker;
            self.try_first_transport(worker);
        }
    }

    /// Ends the handshakes that have taken too long, and dials again where that is due. `describe` says
    /// what a transport's connection has tried, or nothing.
    pub fn on_timer(&mut self, now: Duration, describe: impl Fn(L) -> String) {
        if self.next_round.take_if(|time| *time <= now).is_some() {
            self.round += 1;
            for dial in self.dials.values_mut().filter(|dial| dial.is_patient) {
                if let Some(attempt) = dial.attempt.map(|key| &mut self.attempts[key]) {
                    attempt.last_round = *dial.last_round.insert(self.round + ROUNDS);
                }
            }
            let late = self.attempts.iter().filter(|(_, attempt)| attempt.last_round <= self.round);
            for key in late.map(|(key, _)| key).collect::<Vec<_>>() {
                let tried = self.attempts.get(key).map(|it| describe(it.link)).unwrap_or_default();
                let tried = if tried.is_empty() { tried } else { format!(" ({tried})") };
                let message =
                    format!("no answer within {:?} (UCX_CONNECT_TIMEOUT){tried}", self.timeout);
                self.on_failed(key, &Error::new(ErrorKind::TimedOut, message), now);
            }
        }
        let due = self.dials.iter_mut().filter_map(|(&worker, dial)| {
            dial.redial_at.take_if(|time| *time <= now).map(|_| worker)
        });
        due.collect::<Vec<_>>().into_iter().for_each(|worker| self.try_first_transport(worker));
        self.next_redial = self.dials.values().filter_map(|dial| dial.redial_at).min();
    }

    fn hang_up(&mut self, key: HandshakeKey) -> Option<Attempt<L, W>> {
        let attempt = self.attempts.remove(key)?;
        self.actions.push_back(Action::HangUp(attempt.link));
        Some(attempt)
    }

    fn nonce(&mut self) -> [u8; 16] {
        self.serials += 1;
        self.credentials.identity.nonce(self.serials)
    }

    /// The round at which a handshake that begins now times out. One that is under way is not whole.
    fn last_round(&self) -> u64 {
        self.round + ROUNDS + u64::from(self.next_round.is_some())
    }
}

impl Dial {
    fn on_transport_failed(&mut self, cause: &Error) {
        let is_for_network =
            self.transports.front().is_some_and(|it| it.attributes.reach == Reach::NETWORK);
        self.give_up_transport(cause);
        self.failures.extend(self.reasons.last().filter(|_| is_for_network).cloned());
    }

    fn give_up_transport(&mut self, cause: impl std::fmt::Display) {
        if let Some(transport) = self.transports.pop_front() {
            self.reasons.push(format!("{}: {cause}", transport.name));
        }
        self.last_round = None;
    }
}
