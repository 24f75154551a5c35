//! Wire-up: tries the transports that two workers share, best first, and runs the handshake.
//!
//! Two workers have one connection, also when they dial each other at once. The one with the lower
//! id is the arbiter: it commits to the first connection on which it sends or accepts a proof, and
//! hangs up on any other. The other side takes whatever the arbiter has committed to.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use slotmap::SlotMap;
use uct::{Capabilities, Link, Posted, Reach, Token};
use zerocopy::IntoBytes;

use super::limits::warn_of_limit;
use super::peer::{Session, State};
use super::ports::{Holder, Port, PortId, Ports, Route};
use super::timers::now;
use super::{Engine, PeerKey, PeerRef};
use crate::context::Resources;
use crate::locality::Procfs;
use crate::memory::Class;
use crate::select::{Lanes, Proximity, Situation, message_lanes};
use crate::wire::{
    Card, Credentials, Frame, Handshake, Header, Identity, LaneAddress, Locality, Step, Verified,
};
use crate::{Address, Error, ErrorKind, Result, WorkerId, random};

/// The most connections that may be proving themselves. Past it the oldest goes, so that silent
/// ones cannot keep real peers out.
const MOST_GREETINGS: usize = 4096;
/// How long a dialler that was turned down waits for the other side's connection.
const REDIAL_AFTER: Duration = Duration::from_millis(20);

slotmap::new_key_type! {
    pub(super) struct GreetingKey;
}

/// This worker's identity, and its connections that are not open yet.
pub(super) struct Wiring {
    pub id: WorkerId,
    credentials: Credentials,
    greetings: SlotMap<GreetingKey, Greeting>,
    dialling: Vec<PeerKey>,
}

/// A connection during its handshake.
struct Greeting {
    route: Route,
    link: Link,
    handshake: Handshake,
    witness: Procfs,
    /// For a connection that this side started, whose it is and its first frame.
    dialled: Option<PeerKey>,
    hello: Option<Frame>,
    deadline: Duration,
}

/// A peer that this side is trying to reach.
pub(super) struct Dial {
    address: Address,
    /// The ports still to try; the first is being tried.
    ports: VecDeque<PortId>,
    /// Why the others did not work.
    reasons: Vec<String>,
    pub greeting: Option<GreetingKey>,
    /// When to give up on the first port, once it has been tried.
    deadline: Option<Duration>,
    redial_at: Option<Duration>,
}

impl Wiring {
    pub fn new(resources: &Resources, ports: &Ports) -> Result<Self> {
        static PROCESS: OnceLock<u64> = OnceLock::new();
        let (identity, fresh) = (Identity::new(random::bytes()?), random::id()?);
        let card = |reach: Reach| Card {
            host: ucs::topology::boot_id(),
            process: PROCESS.get_or_init(|| fresh) ^ u64::from(std::process::id()),
            eager_window: resources.config.eager_window,
            max_announcements: resources.config.max_announcements,
            answers_when_busy: resources.config.service_thread,
            lanes: Vec::from_iter(resources.memory.domains.allowed().iter().map(|domain| {
                let attributes = domain.attributes();
                let is_told = attributes.reach >= reach && !attributes.can(Capabilities::MESSAGES);
                let port = ports.of(domain).filter(|_| is_told);
                let address = port.and_then(|port| Some(ports[port].interface.as_ref()?.address()));
                LaneAddress { name: domain.name().into(), address: address.unwrap_or_default() }
            })),
        };
        let (local_card, remote_card) = (card(Reach::WORKER), card(Reach::NETWORK));
        Ok(Self {
            id: identity.worker(),
            credentials: Credentials { identity, local_card, remote_card },
            greetings: SlotMap::default(),
            dialling: Vec::new(),
        })
    }

    pub fn is_busy(&self) -> bool {
        !(self.greetings.is_empty() && self.dialling.is_empty())
    }
}

impl Engine {
    /// An address to give out. From now on the transports take callers: at `ip` alone if there is
    /// one, and else wherever the settings allow.
    pub fn address(&self, ip: Option<IpAddr>) -> Address {
        let lane = |port| {
            let Port { domain, interface, .. } = &self.ports[port];
            let interface =
                interface.as_ref().filter(|_| domain.attributes().can(Capabilities::MESSAGES))?;
            let address = ip.map_or_else(|| interface.address(), |ip| interface.address_at(ip));
            Some(LaneAddress { name: domain.name().into(), address })
        };
        self.wiring.credentials.identity.address(self.ports.ids().filter_map(lane).collect())
    }

    /// What the transport of `port` vouches for. One that passes descriptors admits only this user.
    fn vouched_locality(&self, port: PortId) -> Locality {
        match self.ports[port].domain.attributes() {
            it if it.can(Capabilities::DESCRIPTORS) || it.reach == Reach::WORKER => {
                Locality::ByTransport
            }
            _ => Locality::Unproved,
        }
    }

    /// The peer at `address`, which is dialled unless it is known already.
    pub fn connect(&mut self, address: &Address) -> Result<PeerRef> {
        // A peer that connects too may have come and gone already, and this is the endpoint that it used.
        if let Some(key) = self.peers.find(address.worker).or(self.leftovers.unseen(address.worker))
        {
            return Ok(self.endpoint_at(key, address.worker));
        }
        let domains = &self.resources.memory.domains;
        let proximity =
            if address.worker == self.id() { Proximity::SameWorker } else { Proximity::SameHost };
        let ports = message_lanes(domains, proximity)
            .into_iter()
            .filter_map(|domain| self.ports.of(domain))
            .collect();
        let left_out = address.lanes.iter().filter(|lane| {
            domains.all().iter().any(|domain| domain.name() == lane.name)
                && !domains.allows(&lane.name)
        });
        let reasons = left_out
            .map(|lane| format!("{}: UCX_TLS leaves it out", lane.name))
            .chain(self.ports.absent.iter().cloned())
            .collect();

        let dial = Dial {
            address: address.clone(),
            ports,
            reasons,
            greeting: None,
            deadline: None,
            redial_at: None,
        };
        let key = self.peers.insert(address.worker, State::Dialling(Box::new(dial)));
        let handle = self.endpoint_at(key, address.worker);
        self.wiring.dialling.push(key);
        self.dial(key);
        self.finish_call();
        self.peers.live(&handle)?;
        Ok(handle)
    }

    fn dialling(&mut self, key: PeerKey) -> Option<&mut Dial> {
        match &mut self.peers.get(key)?.state {
            State::Dialling(dial) => Some(dial),
            State::Open(_) => None,
        }
    }

    /// Starts a connection on the first port that takes the address.
    fn dial(&mut self, key: PeerKey) {
        let timeout = self.config().connect_timeout;
        while let Some(dial) = self.dialling(key).filter(|dial| dial.greeting.is_none()) {
            dial.redial_at = None;
            let Some(&port) = dial.ports.front() else {
                let (worker, mut reasons) = (dial.address.worker, dial.reasons.join("; "));
                if reasons.is_empty() {
                    reasons = "none that UCX_TLS allows reaches such a peer".into();
                }
                let message = format!(
                    "no transport leads to worker {worker}: {reasons}{}",
                    self.resources.memory.domains.absences()
                );
                return self.lose_peer(key, Error::new(ErrorKind::Unreachable, message));
            };
            let (address, deadline) =
                (dial.address.clone(), *dial.deadline.get_or_insert(now() + timeout));
            match self.start_greeting(key, port, &address, deadline) {
                Ok(greeting) => {
                    self.dialling(key).into_iter().for_each(|dial| dial.greeting = Some(greeting))
                }
                Err(error) => self.give_up_port(key, &error),
            }
        }
    }

    fn start_greeting(
        &mut self,
        key: PeerKey,
        port: PortId,
        address: &Address,
        deadline: Duration,
    ) -> Result<GreetingKey> {
        let lane = (address.lanes.iter().find(|lane| lane.name == self.ports[port].domain.name()))
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::Unreachable,
                    "the peer lacks it, or its UCX_TLS or UCX_NET_DEVICES leaves it out",
                )
            })?;
        let (handshake, hello) =
            Handshake::dial(address, random::bytes()?, self.vouched_locality(port));
        let route = Route {
            port,
            connection: self.ports[port].interface()?.connect(&lane.address, &Link::default())?,
        };
        Ok(self.add_greeting(Greeting {
            route,
            link: Link::default(),
            handshake,
            witness: Procfs::default(),
            dialled: Some(key),
            hello: Some(hello),
            deadline,
        }))
    }

    fn add_greeting(&mut self, greeting: Greeting) -> GreetingKey {
        let route = greeting.route;
        let key = self.wiring.greetings.insert(greeting);
        self.ports.assign(route, Holder::Greeting(key));
        key
    }

    fn give_up_port(&mut self, key: PeerKey, cause: &Error) {
        let Some(port) = self.dialling(key).and_then(|dial| dial.ports.pop_front()) else { return };
        let reason = format!("{}: {cause}", self.ports[port].domain.name());
        if let Some(dial) = self.dialling(key) {
            dial.reasons.push(reason);
            dial.deadline = None;
        }
    }

    pub(super) fn on_connected(&mut self, route: Route, holder: Holder, link: Link) {
        if let Holder::Greeting(key) = holder {
            let greeting = &mut self.wiring.greetings[key];
            greeting.link = link;
            if let Some(hello) = greeting.hello.take() {
                self.greet(key, hello);
            }
            return;
        }
        if self.wiring.greetings.len() >= MOST_GREETINGS {
            warn_of_limit!(
                "{MOST_GREETINGS} connections are in their handshake, which is the limit: the oldest are dropped"
            );
            let accepted =
                self.wiring.greetings.iter().filter(|(_, greeting)| greeting.dialled.is_none());
            if let Some((oldest, _)) = accepted.min_by_key(|(_, greeting)| greeting.deadline) {
                self.hang_up(oldest);
            }
        }
        match random::bytes() {
            Ok(nonce) => {
                let (handshake, deadline) = (
                    Handshake::accept(nonce, self.vouched_locality(route.port)),
                    now() + self.config().connect_timeout,
                );
                self.add_greeting(Greeting {
                    route,
                    link,
                    handshake,
                    witness: Procfs::default(),
                    dialled: None,
                    hello: None,
                    deadline,
                });
            }
            Err(_) => self.defer(move |engine| engine.ports.disconnect(route)),
        }
    }

    /// Sends a frame of the handshake. A new connection always has room for it.
    fn greet(&mut self, key: GreetingKey, frame: Frame) {
        self.defer(move |engine| {
            let Some(&Greeting { route, .. }) = engine.wiring.greetings.get(key) else { return };
            let interface = engine.ports[route.port].interface();
            match interface.and_then(|interface| {
                Ok(interface.send(
                    route.connection,
                    frame.header.as_bytes(),
                    &frame.body,
                    Token::NONE,
                )?)
            }) {
                Ok(Posted::Busy) => engine.on_greeting_failed(
                    key,
                    &Error::new(ErrorKind::Failed, "a new connection has no room"),
                ),
                Ok(posted) => engine.held_back |= posted == Posted::Pending,
                Err(error) => engine.on_greeting_failed(key, &error),
            }
        });
    }

    pub(super) fn on_greeting(&mut self, key: GreetingKey, message: &[u8]) {
        let greeting = &mut self.wiring.greetings[key];
        let step =
            greeting.handshake.receive(message, &self.wiring.credentials, &mut greeting.witness);
        match (step, greeting.dialled) {
            (Ok(Step::Reply(frame)), _) => self.greet(key, frame),
            (Ok(Step::Proven(dialler, welcome)), _) => self.on_proven(key, &dialler, welcome),
            (Ok(Step::Welcomed(acceptor)), Some(peer))
                if self
                    .dialling(peer)
                    .is_some_and(|dial| dial.address.worker == acceptor.worker) =>
            {
                self.open_session(key, Some(peer), &acceptor, None);
            }
            (Ok(Step::Welcomed(_)), _) => self.on_greeting_failed(
                key,
                &Error::violation("it is not the worker that was dialled"),
            ),
            (Err(error), _) => self.on_greeting_failed(key, &error),
        }
    }

    /// Decides on a connection whose dialler has proved itself.
    fn on_proven(&mut self, key: GreetingKey, dialler: &Verified, welcome: Frame) {
        let arbiter = self.id() < dialler.worker;
        let mut known = self.peers.find(dialler.worker).filter(|_| dialler.worker != self.id());
        if let Some(peer) = known {
            let own = self.dialling(peer).map(|dial| dial.greeting);
            let committed = own.is_none_or(|own| {
                own.is_some_and(|own| self.wiring.greetings[own].handshake.has_proved())
            });
            match own {
                _ if arbiter && committed => return self.hang_up(key),
                Some(Some(own)) => self.hang_up(own),
                Some(None) => {}
                None => {
                    self.lose_peer(
                        peer,
                        Error::new(
                            ErrorKind::PeerLost,
                            format!("worker {} has connected anew", dialler.worker),
                        ),
                    );
                    known = None;
                }
            }
        }
        if self.closing && known.is_none() && dialler.worker != self.id() {
            return self.hang_up(key);
        }
        self.open_session(key, known, dialler, Some(welcome));
    }

    fn open_session(
        &mut self,
        greeting: GreetingKey,
        known: Option<PeerKey>,
        theirs: &Verified,
        welcome: Option<Frame>,
    ) {
        let Some(Greeting { route, mut link, .. }) = self.wiring.greetings.remove(greeting) else {
            return;
        };
        let (config, message) = (&self.resources.config, &self.ports[route.port].domain);
        // Lanes that reach memory by address lead only to a peer that is known to be local.
        let proximity = match theirs.locality {
            Locality::Unproved => Proximity::OtherHost,
            _ if theirs.worker == self.id() => Proximity::SameWorker,
            _ => Proximity::SameHost,
        };
        if let Locality::ByEvidence { pid } = theirs.locality {
            link.peer_pid = pid;
        }
        let peer_has = |name: &str| theirs.card.lanes.iter().any(|lane| lane.name == name);
        let lanes = self.selector.intern(Lanes::new(
            &self.resources.memory.domains,
            message,
            proximity,
            peer_has,
        ));
        log!(Info, "connected to worker {} by {}", theirs.worker, message.name());

        let ours = (self.id(), &self.wiring.credentials.local_card);
        let mut session = Box::new(Session::new(ours, theirs, route, link, lanes));
        session.short_below = [Class::HEAP, Class::LIBRARY].map(|class| {
            let eager_below =
                self.selector.table(config, &session.lanes, Situation::assumed(class)).eager_below;
            eager_below.min(session.max_message - size_of::<Header>() + 1)
        });
        let key = match known.and_then(|key| self.peers.get(key)) {
            Some(peer) => {
                peer.state = State::Open(session);
                peer.handle.key
            }
            None => self.peers.insert(theirs.worker, State::Open(session)),
        };
        self.ports.assign(route, Holder::Peer(key));
        self.supersede(theirs.worker);
        if let Some(welcome) = welcome {
            self.post(key, welcome);
        }
        self.defer(move |engine| engine.advance(key));
    }

    /// Ends a connection that is not open, with no effect on its peer.
    pub(super) fn hang_up(&mut self, key: GreetingKey) {
        if let Some(Greeting { route, .. }) = self.wiring.greetings.remove(key) {
            self.ports.assign(route, Holder::Nobody);
            self.defer(move |engine| {
                // A dial that completed meanwhile was taken for a caller. Its greeting must not
                // stay, to time out on whichever connection gets this id next.
                if let Holder::Greeting(mistaken) = engine.ports.holder(route) {
                    engine.wiring.greetings.remove(mistaken);
                }
                engine.ports.disconnect(route);
            });
        }
    }

    pub(super) fn on_greeting_failed(&mut self, key: GreetingKey, cause: &Error) {
        let Some(greeting) = self.wiring.greetings.get(key) else { return };
        let (dialled, turned_down) =
            (greeting.dialled, greeting.handshake.has_proved() && now() < greeting.deadline);
        self.hang_up(key);
        let Some((peer, dial)) = dialled.and_then(|peer| Some((peer, self.dialling(peer)?))) else {
            return log!(Debug, "a connection did not complete its handshake: {cause}");
        };
        dial.greeting = None;
        if turned_down {
            dial.redial_at = Some(now() + REDIAL_AFTER);
        } else {
            self.give_up_port(peer, cause);
            self.defer(move |engine| engine.dial(peer));
        }
    }

    /// Ends the handshakes that have taken too long, and dials again where that is due.
    pub(super) fn tend_wiring(&mut self, now: Duration) {
        let late: Vec<GreetingKey> = self
            .wiring
            .greetings
            .iter()
            .filter(|(_, greeting)| greeting.deadline <= now)
            .map(|(key, _)| key)
            .collect();
        for key in late {
            let message = format!(
                "no answer within {:?} (UCX_CONNECT_TIMEOUT)",
                self.config().connect_timeout
            );
            self.on_greeting_failed(key, &Error::new(ErrorKind::TimedOut, message));
        }
        for key in std::mem::take(&mut self.wiring.dialling) {
            let Some(dial) = self.dialling(key) else { continue };
            if dial.redial_at.is_some_and(|at| at <= now) {
                self.dial(key);
            }
            self.wiring.dialling.push(key);
        }
    }
}
