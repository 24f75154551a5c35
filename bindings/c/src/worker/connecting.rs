//! Connecting an endpoint through a listener.
//!
//! The client fetches the listener's invitation, connects to the worker that it names, and *calls*.
//! The application *accepts* the call, perhaps on another worker, whose address the answer holds. The
//! client connects to that one and *joins*. Until then, what is posted on either endpoint waits.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ucp::Address;
use ucp::raw::{Introduction, Invitation, PeerRef, Unexpected};

use super::label::{EndpointId, Pairing};
use super::listeners::{Call, ConnectionRequest};
use super::operations::{tell, track_as};
use super::state::{Link, Step};
use super::{EndpointKey, Entered, Handlers, Label, Purpose, State, endpoints, wakeup};
use crate::status::{Result, Status};

/// A client's endpoint to the listener at `address`.
pub fn call(
    worker: &mut Entered<'_>,
    address: SocketAddr,
    sends_id: bool,
    handlers: Handlers,
) -> Result<EndpointKey> {
    let (result, invitation) = mpsc::channel();
    let signal = Arc::clone(&worker.worker.signal);
    let timeout = worker.worker.context.raw.connect_timeout();
    let fetching = ucs::signals::spawn("ucxide-connect", move || {
        // The endpoint may have been closed meanwhile.
        drop(result.send(fetch(address, timeout)));
        signal.raise();
    });
    fetching.map_err(|cause| ucp::Error::system("start a thread to connect", cause))?;

    worker.clients = worker.clients.wrapping_add(1);
    let id = EndpointId::new(Pairing::Client, worker.clients);
    let client_id = if sends_id { worker.worker.options.client_id } else { 0 };
    let step = Step::Invitation(invitation, client_id);
    let key = endpoints::insert(worker, id, Link::Connecting(Box::new(step), Vec::new()));
    endpoints::adopt(worker, key, handlers)?;
    worker.endpoints[key].sockets[1] = Some(address);
    worker.chores.connecting.push(key);
    wakeup::on_chore(worker);
    Ok(key)
}

fn fetch(address: SocketAddr, timeout: Duration) -> Result<(Invitation, Introduction)> {
    let (introduction, bytes) = Introduction::fetch(address, timeout).map_err(|cause| {
        // A client that tries until its server is up should not fill the log.
        log::info!("libucp: no listener answers at {address}: {cause}");
        if cause.kind() == std::io::ErrorKind::ConnectionRefused {
            Status::NOT_CONNECTED
        } else {
            Status::UNREACHABLE
        }
    })?;
    let invitation = Invitation::open(&bytes, &[])
        .map_err(|error| Status::UNREACHABLE.because(format_args!("{address}: {error}")))?;
    Ok((invitation, introduction))
}

/// The server's endpoint for a client's call.
pub fn accept(
    worker: &mut Entered<'_>,
    request: &ConnectionRequest,
    handlers: Handlers,
) -> Result<EndpointKey> {
    let (address, is_listening_worker) = (
        worker.worker.core()?.address(request.ip),
        request.listening_worker == worker.worker.safe.id(),
    );
    request.answer(Purpose::Accept, address.to_bytes());
    let deadline = Instant::now() + worker.worker.context.raw.connect_timeout();
    let step = Step::Client(request.client.id, deadline);
    let key = endpoints::insert(worker, request.id, Link::Connecting(Box::new(step), Vec::new()));
    endpoints::adopt(worker, key, handlers)?;
    let [from, to] = request.call.sockets;
    worker.endpoints[key].sockets = [Some(to), Some(from)];
    if is_listening_worker {
        open(worker, key, request.client.clone())?;
    } else {
        worker.chores.connecting.push(key);
        wakeup::on_chore(worker);
    }
    Ok(key)
}

/// Goes on with the endpoints whose invitation has come or whose time is up, and counts them.
pub fn advance_all(worker: &mut Entered<'_>) -> u32 {
    let mut count = 0;
    for key in std::mem::take(&mut worker.chores.connecting) {
        match advance(worker, key) {
            Ok(false) => worker.chores.connecting.push(key),
            Ok(true) => count += 1,
            Err(status) => endpoints::fail(worker, key, status, true),
        }
    }
    count
}

/// False says that the endpoint is to be looked at again.
fn advance(worker: &mut Entered<'_>, key: EndpointKey) -> Result<bool> {
    let (shared, endpoint) = (worker.worker, worker.endpoint(key)?);
    let Link::Connecting(step, _) = &mut endpoint.link else { return Ok(true) };
    let (invitation, client_id) = match &**step {
        Step::Invitation(invitation, client_id) => (invitation.try_recv(), *client_id),
        Step::Client(_, deadline) if Instant::now() < *deadline => return Ok(false),
        Step::Client(..) => {
            return Err(Status::TIMED_OUT.because(
                "a client that was accepted has not reached its worker (UCX_CONNECT_TIMEOUT)",
            ));
        }
        Step::Answer => return Ok(true),
    };
    let Ok(fetched) = invitation else { return Ok(false) };
    let (invitation, introduction) = fetched?;
    let from = introduction.socket.local_addr().map_err(|_| Status::UNREACHABLE)?;
    **step = Step::Answer;
    endpoint.sockets[0] = Some(from);
    let call = Call {
        listener: invitation.listener,
        client_id,
        sockets: [from, endpoint.sockets[1].unwrap_or(from)],
    };
    let mut core = shared.core()?;
    let peer = core.connect_with(&invitation.address, Some(introduction))?;
    tell(
        &mut core,
        &peer,
        Label { purpose: Purpose::Call, to: endpoint.id.counterpart() },
        call.to_bytes(),
    );
    drop(core);
    endpoints::file_under(worker, key, &peer).map(|()| true)
}

pub fn on_accept(worker: &mut Entered<'_>, message: &Unexpected, id: EndpointId) {
    let key = endpoints::find(worker, message, id);
    let is_waiting = |&key: &EndpointKey| matches!(&worker.endpoints[key].link, Link::Connecting(step, _) if matches!(**step, Step::Answer));
    if id.pairing() != Pairing::Client || key.is_some_and(|key| !is_waiting(&key)) {
        return;
    }
    if let (Err(status), Some(key)) = (join(worker, message, id, key), key) {
        endpoints::fail(worker, key, status, true);
    }
}

/// If the client's endpoint has been closed meanwhile, the server's is told that instead.
fn join(
    worker: &mut Entered<'_>,
    message: &Unexpected,
    id: EndpointId,
    key: Option<EndpointKey>,
) -> Result<()> {
    let address = Address::from_bytes(message.payload().unwrap_or_default())?;
    let mut core = worker.worker.core()?;
    let peer = match address.worker() == message.sender {
        true => core.endpoint_at(message.origin, message.sender),
        // Only a listener that is being called may send this worker elsewhere. The other one's
        // endpoint times out.
        false if key.is_none() => return Ok(()),
        false => core.connect(&address)?,
    };
    let purpose = if key.is_some() { Purpose::Join } else { Purpose::Close };
    tell(&mut core, &peer, Label { purpose, to: id.counterpart() }, Vec::new());
    drop(core);
    key.map_or(Ok(()), |key| open(worker, key, peer))
}

/// The server's endpoint that waits for the sender of `message` to join.
pub fn awaiting(state: &State, message: &Unexpected, id: EndpointId) -> Option<EndpointKey> {
    state.chores.connecting.iter().copied().find(|&key| {
        state.endpoints.get(key).filter(|endpoint| endpoint.id == id).is_some_and(|endpoint| {
            matches!(&endpoint.link, Link::Connecting(step, _) if matches!(**step, Step::Client(client, _) if client == message.sender))
        })
    })
}

pub fn on_join(worker: &mut Entered<'_>, message: &Unexpected, id: EndpointId) {
    let Ok(peer) =
        worker.worker.core().map(|core| core.endpoint_at(message.origin, message.sender))
    else {
        return;
    };
    match awaiting(worker, message, id) {
        Some(key) => open(worker, key, peer)
            .unwrap_or_else(|status| endpoints::fail(worker, key, status, true)),
        // The server has closed its endpoint already.
        None if endpoints::find(worker, message, id).is_none() => {
            let label = Label { purpose: Purpose::Close, to: id.counterpart() };
            worker
                .worker
                .core()
                .into_iter()
                .for_each(|mut core| tell(&mut core, &peer, label, Vec::new()));
        }
        None => {}
    }
}

/// Starts what has waited for an endpoint's connection.
fn open(worker: &mut Entered<'_>, key: EndpointKey, peer: PeerRef) -> Result<()> {
    let link = std::mem::replace(&mut worker.endpoint(key)?.link, Link::Open(peer.clone()));
    if let Link::Connecting(_, waiting) = link {
        let mut core = worker.worker.core()?;
        for (operation, start) in waiting {
            let started = start(&mut core, &peer);
            track_as(worker, &mut core, started, operation);
        }
    }
    endpoints::file_under(worker, key, &peer)
}
