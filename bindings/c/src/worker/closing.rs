//! Closing an endpoint, and destroying a worker.

use std::time::{Duration, Instant};

use ucp::raw::PeerRef;

use super::completion::finish;
use super::operations::{self, Posted, tell};
use super::state::{Closing, Link, Role};
use super::{EndpointKey, Entered, Label, Purpose, Worker, access, endpoints, streams, wakeup};
use crate::data::Backing;
use crate::request::{Outcome, Owner};
use crate::status::{Result, Status, invalid};

/// How long a peer gets to confirm that the operations of a forced close are cancelled.
const GRACE: Duration = Duration::from_secs(1);

/// Closes an endpoint after a flush. Sends that await their receives go on without it. If `is_forced`,
/// its operations are cancelled instead.
pub fn close(worker: &mut Entered<'_>, key: EndpointKey, is_forced: bool) -> Result<Posted> {
    if worker.endpoint(key)?.closing.is_some() {
        return Err(invalid("the endpoint is being closed already"));
    }
    worker.endpoint(key)?.closing =
        Some(Closing { operation: None, is_forced, has_flushed: false, flush: None });
    if is_forced {
        cut_off(worker, key);
    } else {
        access::send_list(worker, key);
        streams::end_reads(worker, key, Status::CANCELED);
    }

    if let Some(status) = step(worker, key) {
        return Ok(Posted::Done(Outcome::of(status)));
    }
    let operation = operations::open(worker, None, None);
    worker
        .endpoint(key)?
        .closing
        .iter_mut()
        .for_each(|closing| closing.operation = Some(operation));
    Ok(Posted::Running(operation))
}

/// Fails an endpoint from this side.
fn cut_off(worker: &mut Entered<'_>, key: EndpointKey) {
    let peer = say_goodbye(worker, key);
    endpoints::fail(worker, key, Status::CANCELED, false);
    if let Some(peer) = peer.filter(|_| worker.endpoints[key].running > 0) {
        worker.chores.cut_off.push((key, peer, Instant::now() + GRACE));
        wakeup::on_chore(worker);
    }
}

/// Ends the connections of the endpoints that were cut off, and whose peers have not let go of their
/// operations in time. One that another endpoint uses stays, and then the close waits for the peer.
pub fn abort_overdue(worker: &mut Entered<'_>) -> Result<()> {
    for (key, peer, deadline) in std::mem::take(&mut worker.chores.cut_off) {
        let mut others =
            worker.peers.get(&peer.key).into_iter().flat_map(|it| it.endpoints.values());
        if !worker.endpoints.contains_key(key) {
            continue;
        } else if Instant::now() < deadline
            || others.any(|&other| worker.endpoints[other].handlers.is_some())
        {
            worker.chores.cut_off.push((key, peer, deadline));
        } else {
            worker.worker.core()?.abort(&peer);
        }
    }
    Ok(())
}

/// Tells the counterpart, if the endpoint came through a listener. It gives the open connection.
fn say_goodbye(worker: &mut Entered<'_>, key: EndpointKey) -> Option<PeerRef> {
    let endpoint = worker.endpoints.get(key)?;
    let Link::Open(peer) = &endpoint.link else { return None };
    if endpoint.id.is_through_listener() {
        let label = Label { purpose: Purpose::Close, to: endpoint.id.counterpart() };
        tell(&mut *worker.worker.core().ok()?, peer, label, Vec::new());
    }
    Some(peer.clone())
}

/// Goes on with a close, now that one of the endpoint's operations has ended.
pub fn advance(worker: &mut Entered<'_>, key: EndpointKey) {
    let operation =
        worker.endpoints.get(key).and_then(|endpoint| endpoint.closing.as_ref()?.operation);
    if let Some(operation) = operation
        && let Some(status) = step(worker, key)
    {
        finish(worker, operation, Outcome::of(status));
    }
}

/// Gives the close's status if the endpoint has gone now.
fn step(worker: &mut Entered<'_>, key: EndpointKey) -> Option<Status> {
    loop {
        let endpoint = worker.endpoints.get_mut(key)?;
        let (closing, has_failed) =
            (endpoint.closing.as_mut()?, matches!(endpoint.link, Link::Failed(_)));
        if closing.flush.is_some() || (has_failed && endpoint.running > 0) {
            return None;
        }
        if closing.is_forced {
            endpoint.unreported = Status::OK;
        }
        if has_failed || closing.has_flushed {
            break;
        }
        // A first flush waits for the connection, and then there is a counterpart to tell.
        closing.has_flushed = matches!(endpoint.link, Link::Open(_));
        say_goodbye(worker, key);
        let (flushed, endpoint) = (access::flush(worker, key), &mut worker.endpoints[key]);
        match flushed {
            Ok(Posted::Running(flush)) => endpoint.closing.as_mut()?.flush = Some(flush),
            Ok(Posted::Done(Outcome { status, .. })) | Err(status) => endpoint.unreported = status,
        }
    }
    endpoints::unfile(worker, key);
    let endpoint = worker.endpoints.remove(key)?;
    worker.unreceived -= endpoint.stream.charge();
    if endpoint.stream.is_listed {
        worker.readable.retain(|&listed| listed != key);
    }
    Some(endpoint.unreported)
}

/// Destroys a worker. What was sent still arrives, within `UCX_CLOSE_TIMEOUT`, and no callback runs.
pub fn destroy(worker: Box<Worker>) {
    // SAFETY: a worker that is being destroyed has no other caller.
    let _ = hand_over_operations(&mut unsafe { worker.enter() });
    let id = worker.safe.id();
    worker.context.cores.lock().retain(|core| core.id() != id);
    worker.sleep.lock().take();
}

fn hand_over_operations(worker: &mut Entered<'_>) -> Result<()> {
    access::send_all_lists(worker);
    // A datatype's state is the application's. It is finished on this thread, once the core is free.
    let mut conversions = Vec::new();
    let mut core = worker.worker.core()?;
    core.cancel_receives();
    for mut operation in worker.operations.drain() {
        let Some(id) = operation.id else { continue };
        // The application would never learn when the buffer of a request that it holds is free.
        if operation.request.is_some_and(|request| request.header().owner.get() != Owner::Library) {
            core.cancel(id);
        }

        let backing = match operation.backing.take().map(|backing| *backing) {
            Some(Backing::Unpacked(bytes, conversion)) => {
                conversions.push(conversion);
                Some(Backing::Bytes(bytes))
            }
            other => other,
        };
        let fetched = match operation.role.map(|role| *role) {
            Some(Role::Fetch(_, bytes)) => bytes,
            _ => Vec::new(),
        };
        core.abandon(id, Box::new((backing, fetched)));
    }
    for (_, lent) in worker.lent.drain() {
        core.drop_claimed(lent.message);
    }
    for connection in
        worker.chores.ended.drain(..).chain(core.take_ended_connections()).chain(core.connections())
    {
        endpoints::log_traffic(&mut core, &connection);
    }
    Ok(())
}
