//! Endpoints: making them, finding the one that a message is for, and their failure.
//!
//! An endpoint is local. Many may share the core's one connection to a worker, which stays open until
//! one of the two workers ends.

use std::ptr::NonNull;

use rustc_hash::FxHashSet;
use ucp::raw::{Carried, Core, PeerRef, RequestId, Unexpected};
use ucp::{Address, ErrorKind, Traffic};

use super::label::{EndpointId, Pairing};
use super::operations::end_later;
use super::state::{Endpoint, Link, Peer, Role, Stream};
use super::{EndpointHandle, EndpointKey, Entered, Handlers, State, access, streams, wakeup};
use crate::request::Outcome;
use crate::status::{Result, Status};

/// The most endpoints that one peer's messages can call into being.
const MOST_PER_PEER: usize = 1 << 16;

/// An endpoint to the worker at `address`.
pub fn create(
    worker: &mut Entered<'_>,
    address: &Address,
    in_twos: bool,
    handlers: Handlers,
) -> Result<EndpointKey> {
    let peer = worker.worker.core()?.connect(address)?;
    let pairing = if in_twos && peer.id == worker.worker.safe.id() {
        Pairing::WithNext
    } else {
        Pairing::ByOrder
    };
    let shared = peer_of(worker, &peer);
    let made = &mut shared.made[pairing as usize];
    let id = EndpointId::new(pairing, std::mem::replace(made, made.wrapping_add(1)));
    let key = match shared.endpoints.get(&id).copied() {
        Some(implied) if worker.endpoints[implied].closing.is_none() => implied,
        closing => {
            closing.into_iter().for_each(|key| unfile(worker, key));
            insert(worker, id, Link::Open(peer.clone()))
        }
    };
    adopt(worker, key, handlers)?;
    file_under(worker, key, &peer)?;
    streams::list_if_readable(worker, key);
    Ok(key)
}

pub fn insert(worker: &mut Entered<'_>, id: EndpointId, link: Link) -> EndpointKey {
    let shared = NonNull::from(worker.worker);
    worker.endpoints.insert_with_key(|key| Endpoint {
        link,
        id,
        peer: None,
        handle: Box::leak(Box::new(EndpointHandle { worker: shared, key })).into(),
        handlers: None,
        is_lent: false,
        running: 0,
        unreported: Status::OK,
        list: None,
        stream: Stream::default(),
        closing: None,
        sockets: [None; 2],
    })
}

/// Makes an endpoint the application's.
pub fn adopt(state: &mut State, key: EndpointKey, handlers: Handlers) -> Result<()> {
    state.lends_buffers &= !handlers.handles_errors;
    state.endpoint(key)?.handlers = Some(handlers);
    Ok(())
}

fn peer_of<'a>(state: &'a mut State, peer: &PeerRef) -> &'a mut Peer {
    state
        .peers
        .entry(peer.key)
        .or_insert_with(|| Peer { endpoints: Default::default(), made: [0; 2] })
}

/// Has an endpoint get what a connection brings for it, and fail with that.
pub fn file_under(worker: &mut Entered<'_>, key: EndpointKey, peer: &PeerRef) -> Result<()> {
    unfile(worker, key);
    let endpoint = worker.endpoint(key)?;
    let (id, handles_errors) = (endpoint.id, endpoint.handlers.is_some_and(|it| it.handles_errors));
    endpoint.peer = Some(peer.key);
    peer_of(worker, peer).endpoints.insert(id, key);
    if handles_errors {
        worker.worker.core()?.require_signs_of_life(peer);
    }
    if peer.closed().is_some() {
        fail_all(worker, peer);
    }
    Ok(())
}

pub fn unfile(state: &mut State, key: EndpointKey) {
    let Some(endpoint) = state.endpoints.get_mut(key) else { return };
    if let Some(peer) = endpoint.peer.take().and_then(|peer| state.peers.get_mut(&peer)) {
        peer.endpoints.remove(&endpoint.id);
    }
}

pub fn find(state: &State, message: &Unexpected, id: EndpointId) -> Option<EndpointKey> {
    state.peers.get(&message.origin)?.endpoints.get(&id).copied()
}

/// Whether the application has made this endpoint of the sender's once, and closed it.
pub fn was_closed(state: &State, message: &Unexpected, id: EndpointId) -> bool {
    let made =
        state.peers.get(&message.origin).and_then(|peer| peer.made.get(id.pairing() as usize));
    find(state, message, id).is_none()
        && (id.is_through_listener() || made.is_some_and(|&made| id.count() < made))
}

/// The endpoint that a message is for. If the application has not made it yet, it is made for it.
pub fn find_or_imply(
    worker: &mut Entered<'_>,
    message: &Unexpected,
    id: EndpointId,
) -> Option<EndpointKey> {
    if let Some(key) = find(worker, message, id) {
        return Some(key);
    }
    let peer = worker.worker.core().ok()?.endpoint_at(message.origin, message.sender);
    if id.is_through_listener() {
        return None;
    }
    if peer_of(worker, &peer).endpoints.len() >= MOST_PER_PEER {
        log::error!(
            "libucp: worker {} has used {MOST_PER_PEER} endpoints, which is the limit, so its message is dropped",
            peer.id
        );
        return None;
    }
    let key = insert(worker, id, Link::Open(peer.clone()));

    worker.endpoints[key].peer = Some(peer.key);
    peer_of(worker, &peer).endpoints.insert(id, key);
    Some(key)
}

pub fn on_connection_ended(worker: &mut Entered<'_>, connection: Carried) {
    if let Ok(mut core) = worker.worker.core() {
        log_traffic(&mut core, &connection);
    }
    fail_all(worker, &connection.0);
}

/// Fails the endpoints of a connection that has ended.
fn fail_all(worker: &mut Entered<'_>, peer: &PeerRef) {
    let (error, Some(shared)) = (peer.error(), worker.peers.remove(&peer.key)) else { return };
    let has_left = error.kind() == ErrorKind::Closed;
    let is_handled =
        |&key: &EndpointKey| worker.endpoints[key].handlers.is_none_or(|it| it.on_error.is_some());
    let is_news = error.kind() == ErrorKind::Unreachable
        || !(has_left || shared.endpoints.values().all(is_handled));
    log::log!(if is_news { log::Level::Error } else { log::Level::Info }, "libucp: {error}");
    for (id, key) in shared.endpoints {
        let endpoint = &mut worker.endpoints[key];
        if endpoint.handlers.is_none() {
            // The application can no longer make it, and so has no use for its stream.
            let (charge, is_lent) = (endpoint.stream.discard(), endpoint.is_lent);
            worker.unreceived -= charge;
            if !is_lent {
                worker.endpoints.remove(key);
                continue;
            }
        }
        // Without error handling, a worker that has ended in good order is nothing to be told of.
        let expects_it = |it: Handlers| it.handles_errors || id.is_through_listener();
        let calls_back = !has_left
            || worker.endpoints.get(key).and_then(|it| it.handlers).is_some_and(expects_it);
        fail(worker, key, Status::of(error.kind()), calls_back);
    }
}

/// Fails an endpoint with all that is in progress on it. Its error callback runs in a progress call.
pub fn fail(worker: &mut Entered<'_>, key: EndpointKey, status: Status, calls_back: bool) {
    unfile(worker, key);
    let Some(endpoint) =
        worker.endpoints.get_mut(key).filter(|it| !matches!(it.link, Link::Failed(_)))
    else {
        return;
    };
    let link = std::mem::replace(&mut endpoint.link, Link::Failed(status));
    if calls_back {
        worker.chores.failed.push_back(key);
        wakeup::on_chore(worker);
    }
    access::send_list(worker, key);
    match link {
        Link::Open(peer) => cancel_operations(worker, key, &peer),
        Link::Connecting(_, waiting) => waiting
            .into_iter()
            .for_each(|(operation, _)| end_later(worker, operation, Outcome::of(status))),
        Link::Failed(_) => {}
    }
    streams::end_reads(worker, key, status);
}

/// Has the core end what it can of an endpoint's operations.
fn cancel_operations(worker: &mut Entered<'_>, key: EndpointKey, peer: &PeerRef) {
    let (1.., Ok(mut core)) = (worker.endpoints[key].running, worker.worker.core()) else { return };
    // When both sides close at once, each flush can still end well.
    let spares_flushes = worker.endpoints[key].closing.as_ref().is_some_and(|it| !it.is_forced);
    let own = worker.operations.iter().filter(|(_, operation)| {
        let is_spared = spares_flushes && matches!(operation.role.as_deref(), Some(Role::Flush(_)));
        operation.endpoint == Some(key) && !is_spared
    });
    let ids: FxHashSet<RequestId> = own.filter_map(|(_, operation)| operation.id).collect();
    core.cancel_together(peer.key, &ids);
}

/// Runs the error callbacks that are due, and counts them.
pub fn report_failures(worker: &mut Entered<'_>) -> u32 {
    let mut count = 0;
    while let Some(key) = worker.chores.failed.pop_front() {
        if let Some(Endpoint {
            link: Link::Failed(status),
            handle,
            handlers: Some(handlers),
            closing: None,
            ..
        }) = worker.endpoints.get(key)
            && let Some((callback, argument)) = handlers.on_error
        {
            let (handle, status) = (handle.as_ptr().cast(), *status);
            // SAFETY: the application gave the callback for this.
            worker.call_out(|| unsafe { callback(argument, handle, status) });
            count += 1;
        }
    }
    count
}

/// Says what a connection has carried, which is how a user sees that the library was at work.
pub fn log_traffic(core: &mut Core, (peer, transport): &Carried) {
    if let Some(transport) = transport.as_ref().filter(|_| log::log_enabled!(log::Level::Info)) {
        let protocols = core.counters(peer).protocols;
        let total = |way: fn(&ucp::ProtocolCounters) -> Traffic| {
            protocols.iter().map(|it| way(it).bytes).sum::<u64>()
        };
        let (sent, received) = (total(|it| it.sent), total(|it| it.received));
        log::info!(
            "libucp: sent {sent} bytes and received {received} bytes over {}, with worker {}",
            transport.name,
            peer.id
        );
    }
}
