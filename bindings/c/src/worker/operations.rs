//! Giving operations to the core, and keeping track of those that do not end at once.

use ucp::Guard;
use ucp::raw::{
    Channel, Core, Envelope, Gate, Layout, PeerRef, RequestId, Started, Unexpected, Wanted,
};

use ucs::span::Span;

use super::state::{Endpoint, Link, Notice, Operation, OperationKey, Role, Start};
use super::{EndpointKey, Entered, Label, State, wakeup};
use crate::data::{Backing, Data};
use crate::request::{Outcome, Request};
use crate::status::{Result, Status};

/// How far a call got.
#[derive(Clone, Copy)]
pub enum Posted {
    Done(Outcome),
    Running(OperationKey),
}

pub const DONE: Posted = Posted::Done(Outcome::OK);

/// Starts an operation on an endpoint, now or once that is connected.
#[inline(always)]
pub fn submit(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    Data { layout, backing }: Data,
    start: impl FnOnce(&mut Core, &PeerRef, (Layout, Gate)) -> ucp::Result<Started> + 'static,
) -> Result<Posted> {
    let (shared, memory) = (worker.worker, (worker.lend(layout), None));
    let Link::Open(peer) = &worker.endpoint(key)?.link else {
        return wait_for_link(
            worker,
            key,
            backing,
            Box::new(move |core, peer| start(core, peer, memory)),
        );
    };
    let mut core = shared.core()?;
    let started = start(&mut core, peer, memory)?;
    Ok(track(worker, core, started, Some(key), backing))
}

#[cold]
fn wait_for_link(
    state: &mut State,
    key: EndpointKey,
    backing: Option<Box<Backing>>,
    start: Start,
) -> Result<Posted> {
    if let Link::Failed(status) = state.endpoint(key)?.link {
        return Err(status);
    }
    let operation = open(state, Some(key), backing);
    if let Link::Connecting(_, waiting) = &mut state.endpoint(key)?.link {
        waiting.push((operation, start));
    }
    Ok(Posted::Running(operation))
}

/// Sends a short message from host memory if that takes no request, and says whether it did.
#[inline(always)]
pub fn send_now(
    worker: &Entered<'_>,
    key: EndpointKey,
    envelope: Envelope<'_>,
    span: Span,
) -> bool {
    let Some(Endpoint { link: Link::Open(peer), .. }) = worker.endpoints.get(key) else {
        return false;
    };
    let memory = (Layout::heap(span.address, span.length), None);
    worker.worker.core().is_ok_and(|mut core| core.send_now(peer, envelope, &memory))
}

/// Posts a receive into host memory for `request`, unless a message may be waiting for it.
#[inline(always)]
pub fn post_now(
    worker: &Entered<'_>,
    wanted: Wanted<'_>,
    span: Span,
    request: Request,
) -> Option<RequestId> {
    let layout = worker.lend(Layout::heap(span.address, span.length));
    let mut core = worker.worker.core().ok()?;
    let id = core.post_now(wanted, Some((layout, None)))?;
    core.notify_on_end(id, Notice::Receive(request).to_word());
    Some(id)
}

/// Sends a message with no header.
#[inline(always)]
pub fn send(
    worker: &mut Entered<'_>,
    key: EndpointKey,
    envelope: Envelope<'static>,
    data: Data,
) -> Result<Posted> {
    submit(worker, key, data, move |core, peer, memory| {
        core.send(peer, envelope, memory).map(Started::from)
    })
}

#[inline(always)]
pub fn receive(worker: &mut Entered<'_>, wanted: Wanted<'_>, data: Data) -> Result<Posted> {
    let mut core = worker.worker.core()?;
    let id = core.receive(wanted, Some((worker.lend(data.layout), None)))?;
    Ok(track(worker, core, id.into(), None, data.backing))
}

pub fn receive_claimed(
    worker: &mut Entered<'_>,
    message: Box<Unexpected>,
    data: Data,
) -> Result<Posted> {
    let (mut core, mut message) = (worker.worker.core()?, Some(message));
    let started = core.receive_claimed(&mut message, (worker.lend(data.layout), None));
    // If it could not start, the sender must not go on waiting.
    message.into_iter().for_each(|message| core.drop_claimed(message));
    Ok(track(worker, core, started?.into(), None, data.backing))
}

/// Sends a few bytes that nobody waits for. If they are lost, so is the connection.
pub fn tell(core: &mut Core, peer: &PeerRef, label: Label, bytes: Vec<u8>) {
    let envelope = Envelope::new(Channel::Active, label.to_tag(), &[]);
    let layout = Layout::heap(bytes.as_ptr() as usize, bytes.len()).into_owned();
    if let Ok(Some(id)) = core.send(peer, envelope, (layout, None)) {
        core.abandon(id, Box::new(bytes));
    }
}

/// Collects what has ended already, and makes an operation of what has not.
#[inline(always)]
fn track(
    state: &mut Entered<'_>,
    mut core: Guard<'_>,
    started: Started,
    endpoint: Option<EndpointKey>,
    backing: Option<Box<Backing>>,
) -> Posted {
    let mut outcome = match started {
        Started::Done(word) => Outcome { word, ..Outcome::OK },
        Started::Running(id) if core.has_ended(id) => collect(&mut core, id),
        Started::Running(id) => {
            let operation = open(state, endpoint, backing);
            state.operations[operation].id = Some(id);
            core.notify_on_end(id, Notice::Operation(operation).to_word());
            return Posted::Running(operation);
        }
    };
    drop(core);
    if let Some(backing) = backing {
        state.call_out(|| backing.finish(&mut outcome));
    }
    Posted::Done(outcome)
}

/// The same for an operation that exists already, which ends in a progress call in any case.
pub fn track_as(
    worker: &mut Entered<'_>,
    core: &mut Core,
    started: ucp::Result<Started>,
    operation: OperationKey,
) {
    let outcome = match started {
        Err(error) => Outcome::of(error.into()),
        Ok(Started::Done(word)) => Outcome { word, ..Outcome::OK },
        Ok(Started::Running(id)) if core.has_ended(id) => collect(core, id),
        Ok(Started::Running(id)) => {
            worker.operations[operation].id = Some(id);
            return core.notify_on_end(id, Notice::Operation(operation).to_word());
        }
    };
    end_in_turn(worker, core, operation, outcome);
}

/// Has a progress call end an operation that the core does not have, after those that have ended before.
pub fn end_later(worker: &mut Entered<'_>, operation: OperationKey, outcome: Outcome) {
    if let Ok(mut core) = worker.worker.core() {
        end_in_turn(worker, &mut core, operation, outcome);
    }
}

fn end_in_turn(
    worker: &mut Entered<'_>,
    core: &mut Core,
    operation: OperationKey,
    outcome: Outcome,
) {
    worker.outcomes.insert(operation, outcome);
    core.give_notice(Notice::Operation(operation).to_word());
    wakeup::wake(worker);
}

/// A new operation, of which the core knows nothing yet.
#[inline(always)]
pub fn open(
    state: &mut State,
    endpoint: Option<EndpointKey>,
    backing: Option<Box<Backing>>,
) -> OperationKey {
    if let Some(endpoint) = endpoint.and_then(|key| state.endpoints.get_mut(key)) {
        endpoint.running += 1;
    }
    state.operations.insert(Operation { id: None, endpoint, backing, request: None, role: None })
}

pub fn set_role(state: &mut State, operation: OperationKey, role: Role) {
    state.operations[operation].role = Some(Box::new(role));
}

/// The outcome of a request of the core that has ended, and whose memory is free.
#[inline(always)]
pub fn collect(core: &mut Core, id: RequestId) -> Outcome {
    match core.collect_success(id) {
        Some(report) => Outcome { status: Status::OK, word: report.word, length: report.length },
        None => collect_failure(core, id),
    }
}

#[cold]
fn collect_failure(core: &mut Core, id: RequestId) -> Outcome {
    let collected = core.collect(id);
    let status = collected.error.map_or(Status::OK, Status::from);
    // Only a receive that was matched has a report, and it is then the message's.
    let report = Some(collected.report).filter(|_| status == Status::TRUNCATED);
    report.map_or(Outcome::of(status), |report| Outcome {
        status,
        word: report.word,
        length: report.length,
    })
}
