//! Puts, gets, atomics, fences and flushes.
//!
//! NIXL makes one call for each block of a transfer. Those are collected into a list, which goes as
//! one operation with the next other call on the endpoint, or with the next progress call.

use std::sync::atomic::{Ordering, fence as memory_fence};

use ucp::raw::{Core, Layout, Started};
use ucp::{Atomic, Blocks, RemoteKey};
use ucs::span::Span;
use uct::Direction;

use super::list::List;
use super::operations::{self, DONE, Posted, end_later, set_role, submit, track_as};
use super::state::{Link, OperationKey, Role};
use super::turn::{PAUSE, Turn, this_thread};
use super::{EndpointKey, Entered, wakeup};
use crate::data::{Backing, Data, Hints};
use crate::memory::{Place, RemoteMemory};
use crate::request::Outcome;
use crate::status::{Result, Status};

/// A put of at most this many bytes is copied, and so completes without a round trip.
pub const LONGEST_COPIED: usize = 1024;
/// The most operations of an endpoint that may be in progress when one more completes early.
const MOST_UNAWAITED: usize = 4096;

/// Starts one put or get.
#[inline]
pub fn access(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    direction: Direction,
    data: Data,
    (region, offset): Place,
) -> Result<Posted> {
    send_list(worker, key);
    let start = move |core: &mut Core, peer: &_, memory| {
        core.access(peer, direction, memory, region.at(offset))
    };
    if direction == Direction::Put && data.layout.len() <= LONGEST_COPIED {
        if through_mapping(worker, key, direction, &data, (region, offset))? {
            return Ok(DONE);
        }
        if let Some(copy) = data.copy(LONGEST_COPIED) {
            let posted = submit(worker, key, copy, start)?;
            return Ok(complete_early(worker, key, posted));
        }
    }
    submit(worker, key, data, start)
}

/// Makes an access if the peer's memory is mapped here, and says whether it did.
#[inline(always)]
fn through_mapping(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    direction: Direction,
    data: &Data,
    (region, offset): Place,
) -> Result<bool> {
    let shared = worker.worker;
    let Link::Open(peer) = &worker.endpoint(key)?.link else { return Ok(false) };
    Ok(shared.core()?.access_now(peer, direction, &data.layout, region.at(offset))?)
}

/// Starts an access only if it completes at once.
pub fn access_at_once(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    direction: Direction,
    data: Data,
    place: Place,
) -> Result<Posted> {
    send_list(worker, key);
    let is_short = data.layout.host_span().is_some_and(|span| span.length <= LONGEST_COPIED);
    if direction == Direction::Put && is_short && !is_congested(worker, key) {
        return access(worker, key, direction, data, place);
    }
    through_mapping(worker, key, direction, &data, place)?
        .then_some(DONE)
        .ok_or(Status::NO_RESOURCE)
}

/// Starts a put of scattered blocks.
pub fn put_blocks(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    data: Data,
    remote: Blocks<RemoteKey>,
) -> Result<Posted> {
    send_list(worker, key);
    submit(worker, key, data, move |core, peer, memory| {
        core.access(peer, Direction::Put, memory, (&remote).into())
    })
}

/// Whether so many operations wait on an endpoint that a caller should not add more without waiting.
pub fn is_congested(worker: &Entered<'_>, key: EndpointKey) -> bool {
    worker.endpoints.get(key).is_some_and(|endpoint| endpoint.running >= MOST_UNAWAITED)
}

/// Lets the caller of an operation that uses none of its memory go on, unless too many are waiting.
fn complete_early(worker: &Entered<'_>, key: EndpointKey, posted: Posted) -> Posted {
    let is_one_too_many = worker.endpoints.get(key).is_some_and(|it| it.running > MOST_UNAWAITED);
    if matches!(posted, Posted::Done(_)) || is_one_too_many { posted } else { DONE }
}

/// Starts an atomic operation on a word of `width` bytes. `result` is the room for what that held.
pub fn atomic(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    (atomic, width): (Atomic<u64>, usize),
    (region, offset): Place,
    result: Option<*mut u8>,
) -> Result<Posted> {
    send_list(worker, key);
    let backing = result.map(|result| Box::new(Backing::Fetched(result, width)));
    let posted =
        submit(worker, key, Data { layout: Layout::EMPTY, backing }, move |core, peer, _| {
            match width {
                4 => core.atomic(peer, narrow(atomic), region.at(offset)),
                _ => core.atomic(peer, atomic, region.at(offset)),
            }
        })?;
    Ok(if result.is_some() { posted } else { complete_early(worker, key, posted) })
}

fn narrow(atomic: Atomic<u64>) -> Atomic<u32> {
    match atomic {
        Atomic::Add(operand) => Atomic::Add(operand as u32),
        Atomic::And(operand) => Atomic::And(operand as u32),
        Atomic::Or(operand) => Atomic::Or(operand as u32),
        Atomic::Xor(operand) => Atomic::Xor(operand as u32),
        Atomic::Swap(operand) => Atomic::Swap(operand as u32),
        Atomic::CompareSwap { expected, new } => {
            Atomic::CompareSwap { expected: expected as u32, new: new as u32 }
        }
        _ => unreachable!("UCP has no other atomic operation"),
    }
}

/// Adds a put or a get to the endpoint's list.
pub fn add_to_list(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    direction: Direction,
    local: (Span, Hints<'_>),
    (remote, remote_memory): (Place, RemoteMemory),
) -> Result<Posted> {
    let (context, (span, hints)) = (&*worker.worker.context, local);
    let needed = if direction == Direction::Put { ucp::Access::Write } else { ucp::Access::Read };
    // A block that is refused must not take the others with it.
    let may_join = remote.0.access() as u8 & needed as u8 != 0;
    if !may_join || !matches!(worker.endpoint(key)?.link, Link::Open(_)) {
        return access(worker, key, direction, Data::contiguous(context, span, hints)?, remote);
    }
    let turn = &worker.worker.turn;
    if let Some((operation, list)) = &mut worker.endpoint(key)?.list
        && list.has_room_for(direction, remote_memory)
        && list.push(context, local, remote).is_ok()
    {
        turn.iter().for_each(Turn::on_block);
        return Ok(Posted::Running(*operation));
    }
    send_list(worker, key);
    let mut list = Box::new(List::new(context, direction, remote_memory));
    list.push(context, local, remote)?;
    turn.iter().for_each(Turn::on_block);
    let operation = operations::open(worker, Some(key), None);
    set_role(worker, operation, Role::List { requests: Vec::new(), has_freed: false });
    worker.endpoint(key)?.list = Some((operation, list));
    worker.chores.lists.push(key);
    wakeup::on_chore(worker);
    Ok(Posted::Running(operation))
}

/// Starts the endpoint's list, if it has one.
#[inline]
pub fn send_list(worker: &mut Entered<'_>, key: EndpointKey) {
    if let Some((operation, list)) = worker.endpoints.get_mut(key).and_then(|it| it.list.take()) {
        start_list(worker, key, operation, *list);
    }
}

#[inline(never)]
fn start_list(worker: &mut Entered<'_>, key: EndpointKey, operation: OperationKey, list: List) {
    let (direction, (Data { layout, backing }, remote)) = (list.direction, list.finish());
    worker.operations[operation].backing = backing;
    worker.worker.turn.iter().for_each(Turn::on_list_sent);
    let (Link::Open(peer), Ok(mut core)) = (&worker.endpoints[key].link, worker.worker.core())
    else {
        // It gets the endpoint's failure.
        return end_later(worker, operation, Outcome::of(Status::CANCELED));
    };
    let local = (worker.lend(layout), None);
    let started = remote.and_then(|remote| core.access(peer, direction, local, (&remote).into()));
    track_as(worker, &mut core, started, operation);
}

pub fn send_all_lists(worker: &mut Entered<'_>) {
    std::mem::take(&mut worker.chores.lists).into_iter().for_each(|key| send_list(worker, key));
}

/// Starts the lists, but for those that another thread has only just begun. It counts them all,
/// since each will need progress.
pub fn send_lists_that_are_due(worker: &mut Entered<'_>) -> u32 {
    let keys = std::mem::take(&mut worker.chores.lists);
    for &key in &keys {
        match worker.endpoints.get(key).and_then(|endpoint| endpoint.list.as_ref()) {
            Some((_, list)) if list.poster != this_thread() && list.since.elapsed() < PAUSE => {
                worker.chores.lists.push(key)
            }
            _ => send_list(worker, key),
        }
    }
    keys.len() as u32
}

/// Holds each endpoint's later operations back until its earlier accesses have ended.
pub fn fence(worker: &mut Entered<'_>) -> Result<()> {
    send_all_lists(worker);
    // Accesses through mappings are this thread's own stores.
    memory_fence(Ordering::SeqCst);
    let busy = worker.endpoints.iter().filter(|(_, endpoint)| endpoint.running > 0);
    for key in busy.map(|(key, _)| key).collect::<Vec<_>>() {
        // An endpoint that has failed has nothing to order.
        let _ = submit(worker, key, Data::EMPTY, |core, peer, _| {
            core.fence(peer).map(|()| Started::Done(0))
        });
    }
    Ok(())
}

/// Starts a flush of one endpoint.
pub fn flush(worker: &mut Entered<'_>, key: EndpointKey) -> Result<Posted> {
    send_list(worker, key);
    memory_fence(Ordering::SeqCst);
    let is_idle = worker.endpoint(key)?.running == 0;
    let posted = submit(worker, key, Data::EMPTY, move |core, peer, _| {
        match is_idle && core.is_flushed(peer) {
            true => Ok(Started::Done(0)),
            false => core.flush(peer).map(Started::from),
        }
    })?;
    let operation = match posted {
        Posted::Running(operation) => operation,
        Posted::Done(outcome) if outcome.status != Status::OK => return Ok(posted),
        Posted::Done(_) if is_idle => {
            return Ok(Posted::Done(Outcome::of(std::mem::replace(
                &mut worker.endpoint(key)?.unreported,
                Status::OK,
            ))));
        }
        // Earlier operations have ended in the core, and their requests must complete first.
        Posted::Done(_) => {
            let operation = operations::open(worker, Some(key), None);
            end_later(worker, operation, Outcome::OK);
            operation
        }
    };
    set_role(worker, operation, Role::Flush(None));
    Ok(Posted::Running(operation))
}

/// Starts a flush of all the endpoints that work.
pub fn flush_all(worker: &mut Entered<'_>) -> Result<Posted> {
    send_all_lists(worker);
    let (mut parts, mut first) = (Vec::new(), Status::OK);
    for key in worker.endpoints.keys().collect::<Vec<_>>() {
        let endpoint = &mut worker.endpoints[key];
        if endpoint.closing.as_ref().is_some_and(|closing| closing.is_forced) {
            continue;
        }
        let has_failed = match &endpoint.link {
            Link::Open(peer) => peer.closed().is_some(),
            Link::Failed(_) => true,
            Link::Connecting(..) => false,
        };
        let status = match has_failed && endpoint.running == 0 {
            true => std::mem::replace(&mut endpoint.unreported, Status::OK),
            false => match flush(worker, key) {
                Ok(Posted::Running(part)) => {
                    parts.push(part);
                    continue;
                }
                Ok(Posted::Done(Outcome { status, .. })) | Err(status) => status,
            },
        };
        first = if first == Status::OK { status } else { first };
    }
    if parts.is_empty() {
        return Ok(Posted::Done(Outcome::of(first)));
    }
    let whole = operations::open(worker, None, None);
    set_role(worker, whole, Role::WorkerFlush(parts.len(), first));
    parts.into_iter().for_each(|part| set_role(worker, part, Role::Flush(Some(whole))));
    Ok(Posted::Running(whole))
}
