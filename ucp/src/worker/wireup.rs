//! Carries out what the machine of [`ucp_proto::wireup`] decides, and opens the connections.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use ucp_proto::drain::Reason;
use ucp_proto::endpoint::{Location, PeerKey, PeerRef};
use ucp_proto::select::{Lanes, Proximity, message_lanes};
use ucp_proto::wire::{Address, Credentials, Frame, Identity, LaneAddress, Locality, Parameters};
use ucp_proto::wireup::{Action, Opened};
use ucs::error::{Error, ErrorKind, Result};
use uct::{Capabilities, Link, Posted, Reach, Token};
use zerocopy::IntoBytes;

use super::closing;
use super::messages::leftovers;
use super::state::{Connection, Inbox, Owner, Peers, Routes, Services, Task, Timer};
use crate::locality::Procfs;
use crate::transport::{Introduction, Route};
use crate::{clock, random};

const RETRY_AFTER: Duration = Duration::from_millis(1);

pub(crate) type Wireup = ucp_proto::wireup::Wireup<(Route, Link), Procfs>;

/// Makes a worker's identity.
pub(crate) fn new(cx: &Services) -> Result<Wireup> {
    static PROCESS: OnceLock<u64> = OnceLock::new();
    let (identity, fresh, config) = (Identity::new(random::bytes()?), random::id()?, cx.config());
    let parameters = |reach: Reach| {
        let allowed = cx.resources.memory.domains.transports().iter().filter(|it| it.is_allowed);
        let lanes = allowed.map(|transport| {
            let is_told = transport.attributes.reach >= reach
                && !transport.attributes.can(Capabilities::MESSAGES);
            let interface = cx.interfaces.of(transport).filter(|_| is_told);
            let address =
                interface.and_then(|id| Some(cx.interfaces[id].interface.as_ref()?.address()));
            LaneAddress { name: transport.name.clone(), address: address.unwrap_or_default() }
        });
        Parameters {
            host: ucs::topology::boot_id(),
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            process: PROCESS.get_or_init(|| fresh) ^ u64::from(std::process::id()),
            eager_window: config.eager_window,
            max_announcements: config.max_announcements,
            answers_when_busy: config.service_thread,
            lanes: lanes.collect(),
        }
    };
    let (for_local, for_remote) = (parameters(Reach::WORKER), parameters(Reach::NETWORK));
    Ok(Wireup::new(Credentials { identity, for_local, for_remote }, config.connect_timeout))
}

/// An address to give out. From now on the transports take callers: at `ip` alone if there is one,
/// and else wherever the settings allow.
pub(crate) fn address(cx: &Services, wireup: &Wireup, ip: Option<IpAddr>) -> Address {
    let carriers =
        cx.interfaces.iter().filter(|it| it.transport.attributes.can(Capabilities::MESSAGES));
    let lanes = carriers.filter_map(|entry| {
        let interface = entry.interface.as_ref()?;
        let address = ip.map_or_else(|| interface.address(), |ip| interface.address_at(ip));
        Some(LaneAddress { name: entry.transport.name.clone(), address })
    });
    wireup.credentials().identity.address(lanes.collect())
}

/// The endpoint to the worker at `address`, which is dialled unless it is known already.
pub(crate) fn connect(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &Inbox,
    wireup: &mut Wireup,
    (address, introduction): (&Address, Option<Introduction>),
) -> PeerRef {
    // A peer that connects too may have come and gone already, and this is the endpoint that it used.
    let known = peers.find(address.worker).or(inbox.leftovers.unseen(address.worker));
    let key = known.unwrap_or_else(|| {
        let transports = cx.resources.memory.domains.transports();
        let proximity =
            if address.worker == wireup.id() { Proximity::SameWorker } else { Proximity::SameHost };
        let open = message_lanes(transports, proximity)
            .into_iter()
            .filter(|it| cx.interfaces.of(it).is_some());
        let left_out = transports
            .iter()
            .filter(|it| !it.is_allowed && address.lanes.iter().any(|lane| lane.name == it.name));
        let reasons = left_out.map(|it| format!("{}: UCX_TLS leaves it out", it.name));
        let reasons = reasons.chain(cx.interfaces.absent.iter().cloned()).collect();
        wireup.dial(address.clone(), open.cloned().collect(), reasons);
        wireup.set_patience(address.worker, cx.conventions.awaits_silent_peers);
        cx.introductions.extend(introduction.map(|it| (address.worker, it)));
        cx.defer(Task::Wireup);
        peers.insert(address.worker)
    });
    leftovers::endpoint_at(peers, inbox, key, address.worker)
}

/// Does what the machine asks for. No transport may be reporting events.
pub(crate) fn run(cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox, wireup: &mut Wireup) {
    for (owner, route, frame) in std::mem::take(&mut cx.unsent_handshakes) {
        if cx.interfaces.owner(route) == Some(owner) {
            send(cx, wireup, route, frame);
        }
    }
    while let Some(action) = wireup.next_action() {
        match action {
            Action::Connect { worker, transport, address } => {
                let takes_socket = transport.attributes.can(Capabilities::SOCKETS);
                let route = match takes_socket.then(|| cx.introductions.remove(&worker)).flatten() {
                    Some(socket) => cx.interfaces.connect_with_socket(&transport, &address, socket),
                    None => cx.interfaces.connect(&transport, &address, &Link::default()),
                };
                if let (Some(key), Ok(route)) = (
                    wireup.on_dialled(worker, route.clone().map(|it| (it, Link::default()))),
                    route,
                ) {
                    cx.interfaces.assign(route, Owner::Handshake(key));
                }
            }
            Action::Send((route, _), frame) => send(cx, wireup, route, frame),
            Action::HangUp((route, _)) => cx.interfaces.disconnect(route),
            Action::GiveUp(worker, reasons) => {
                let reasons = if reasons.is_empty() {
                    "none that UCX_TLS allows reaches such a peer".into()
                } else {
                    reasons.join("; ")
                };
                let message = format!(
                    "no transport leads to worker {worker}: {reasons}{}",
                    cx.resources.memory.domains.absences()
                );
                if let Some(key) = peers.find(worker).filter(|&key| peers.connection(key).is_none())
                {
                    closing::end(
                        cx,
                        peers,
                        inbox,
                        key,
                        (Reason::CutOff, Error::new(ErrorKind::Unreachable, message)),
                    );
                }
            }
        }
    }
    let now = clock::now();
    let retry = (!cx.unsent_handshakes.is_empty()).then_some(now + RETRY_AFTER);
    cx.deadlines.set(Timer::Wireup, wireup.next_deadline(now).into_iter().chain(retry).min());
}

/// Sends a frame of the handshake, or keeps it if the transport is busy, as while it changes its path. The
/// two sides take turns, so no other frame of the connection can pass it.
fn send(cx: &mut Services, wireup: &mut Wireup, route: Route, frame: Frame) {
    let Some(owner) = cx.interfaces.owner(route) else { return };
    let posted = cx.interfaces[route.interface].get().and_then(|interface| {
        Ok(interface.send(route.connection, frame.header.as_bytes(), &frame.body, Token::NONE)?)
    });
    match (posted, owner) {
        (Ok(Posted::Busy), _) => cx.unsent_handshakes.push((owner, route, frame)),
        (Ok(posted), _) => cx.needs_flush |= posted == Posted::Pending,
        (Err(error), Owner::Handshake(key)) => wireup.on_failed(key, &error, clock::now()),
        // The transport reports the connection's end.
        (Err(_), _) => {}
    }
}

/// Opens the connection of a handshake that has succeeded.
pub(crate) fn open(
    cx: &mut Services,
    peers: &mut Peers,
    inbox: &mut Inbox,
    wireup: &mut Wireup,
    opened: Opened<(Route, Link)>,
) {
    let Opened { link: (route, mut link), peer: theirs, welcome, failures } = opened;
    let (id, is_own) = (theirs.worker, theirs.worker == wireup.id());
    if let Some(key) = peers.find(id).filter(|&key| peers.connection(key).is_some()) {
        let peer = peers.get(key).map(|peer| peer.endpoint.to_string()).unwrap_or_default();
        let error = Error::new(ErrorKind::PeerLost, format!("{peer} has connected anew"));
        closing::end(cx, peers, inbox, key, (Reason::CutOff, error));
    }
    let key: PeerKey = peers.find(id).unwrap_or_else(|| peers.insert(id));
    cx.interfaces.assign(route, Owner::Peer(key));
    leftovers::supersede(cx, peers, inbox, id);
    cx.introductions.remove(&id);
    let Some(peer) = peers.get_mut(key) else { return };
    let location =
        Location { host: theirs.parameters.host_name.clone(), socket: link.peer_socket() };
    peer.endpoint.set_location(location);
    if is_own && let Some(welcome) = welcome {
        // The dialling end becomes the connection, and this one only takes its frames.
        if let Some(earlier) = peer.loopback.replace(route) {
            cx.defer(Task::Disconnect(earlier, closing::closed_here()));
        }
        return wireup.welcome((route, link), welcome);
    }
    // Lanes that reach memory by address lead only to a peer that is known to be local.
    let proximity = match theirs.locality {
        Locality::Unproved => Proximity::OtherHost,
        _ if is_own => Proximity::SameWorker,
        _ => Proximity::SameHost,
    };
    if let Locality::ByEvidence { pid } = theirs.locality {
        link.peer_pid = pid;
    }
    let message = &cx.interfaces[route.interface].transport;
    log!(Info, "connected to worker {id} by {}", message.name);
    cx.totals.connected += 1;
    if message.attributes.reach == Reach::NETWORK
        && !(failures.is_empty() && cx.interfaces.faults.is_empty())
    {
        let reasons = [&cx.interfaces.faults[..], &failures].concat().join("; ");
        warn_once!(
            "worker {id} is reached by {}, since a faster transport has failed: {reasons}",
            message.name
        );
    }
    let peer_has = |name: &str| theirs.parameters.lanes.iter().any(|lane| lane.name == name);
    let lanes = cx.selector.intern(Lanes::new(
        cx.resources.memory.domains.transports(),
        message,
        proximity,
        peer_has,
    ));
    let (ours, routes) = (
        (wireup.id(), &wireup.credentials().for_local),
        Routes { message: route, loopback: peer.loopback.take() },
    );
    let (conn, credit) =
        Connection::new(cx, ours, (&peer.endpoint, &theirs.parameters), (routes, link), lanes);
    let conn = peer.connection.insert(conn);
    welcome.into_iter().chain([credit]).for_each(|frame| conn.post(cx, frame));
    closing::announce_close(cx, inbox, peer);
    cx.defer(Task::Advance(key));
}
