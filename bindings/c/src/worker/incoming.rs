//! Takes the core's active messages in order, and gives each to what its label names.
//!
//! A message that must arrive whole can still have been announced, if it was long or its sender had
//! no credit. Its payload is then fetched first, and that peer's later messages wait behind it.

use std::collections::VecDeque;

use smallvec::SmallVec;
use ucp::Tags;
use ucp::raw::{Body, Channel, Layout, PeerRef, Queue, Unexpected, Wanted};

use super::operations::{Posted, receive_claimed, set_role};
use super::state::{Role, Stream};
use super::{Entered, Label, Purpose, active, connecting, endpoints, listeners, streams};
use crate::data::{Data, room_for};
use crate::request::Outcome;
use crate::status::{Result, Status};

/// The most messages that one progress call delivers, so that a flood cannot keep it from returning.
const BURST: u32 = 256;
/// The longest message that is not the application's own.
const LONGEST_CONTROL: usize = 64 << 10;

/// Whether messages are left with the core for now, since too many wait here. Their senders then run
/// out of credit.
pub fn is_paused(worker: &Entered<'_>) -> bool {
    let limit = worker.worker.context.raw.max_unreceived();
    // A read that waits for all of its bytes needs more of them, however many it has.
    let being_read =
        worker.endpoints.values().map(|it| &it.stream).filter(|it| !it.reads.is_empty());
    worker.unreceived > limit
        && worker.unreceived - being_read.map(Stream::charge).sum::<usize>() > limit
}

/// Whether a connection has brought messages that are still to be delivered.
pub fn has_more_from(worker: &Entered<'_>, peer: &PeerRef) -> Result<bool> {
    let any = Wanted { queue: Queue::Active, tags: Tags::ANY, from: Some(peer) };
    Ok(worker.backlogs.contains_key(&peer.key) || worker.worker.core()?.probe(any).is_some())
}

pub fn deliver_all(worker: &mut Entered<'_>) -> Result<u32> {
    for count in 0..BURST {
        let any = Wanted { queue: Queue::Active, tags: Tags::ANY, from: None };
        let claimed = if is_paused(worker) { None } else { worker.worker.core()?.claim(any) };
        let Some(message) = claimed else {
            if !is_paused(worker) {
                worker.broken.clear();
            }
            return Ok(count);
        };
        let (origin, charge) = (message.origin, message.charge());
        match worker.backlogs.get_mut(&origin) {
            Some(backlog) => {
                backlog.push_back(message);
                worker.unreceived += charge;
            }
            None => deliver(worker, message),
        }
    }
    Ok(BURST)
}

fn deliver(worker: &mut Entered<'_>, message: Box<Unexpected>) {
    let follows_a_loss = !worker.broken.is_empty() && worker.broken.contains(&message.origin);
    let Some(Label { purpose, to }) = Label::from_tag(message.tag).filter(|_| !follows_a_loss)
    else {
        return discard(worker, message);
    };
    let must_be_whole = match purpose {
        Purpose::Handler { id, flags } => {
            active::needs_payload(worker, (id, flags), message.length())
        }
        Purpose::Stream => true,
        _ if message.length() > LONGEST_CONTROL => return discard(worker, message),
        _ => true,
    };
    if must_be_whole && message.payload().is_none() {
        return fetch(worker, message);
    }
    match purpose {
        Purpose::Handler { id, flags } => active::deliver(worker, message, (id, flags), to),
        Purpose::Stream => streams::on_segment(worker, message, to),
        Purpose::Call => listeners::on_call(worker, &message, to),
        Purpose::Accept => connecting::on_accept(worker, &message, to),
        Purpose::Join => connecting::on_join(worker, &message, to),
        Purpose::Reject | Purpose::Close => {
            let status = if purpose == Purpose::Reject {
                Status::REJECTED
            } else {
                Status::CONNECTION_RESET
            };
            let key = endpoints::find(worker, &message, to)
                .or_else(|| connecting::awaiting(worker, &message, to));
            key.into_iter().for_each(|key| endpoints::fail(worker, key, status, true));
        }
    }
}

pub fn discard(worker: &mut Entered<'_>, message: Box<Unexpected>) {
    if let Ok(mut core) = worker.worker.core() {
        core.drop_claimed(message);
    }
}

/// An eager message like `model`, whose `bytes` begin with a header of that length.
pub fn eager_like(model: &Unexpected, header: usize, bytes: Vec<u8>) -> Box<Unexpected> {
    let body = Body::Eager {
        channel: Channel::Active,
        header: header as u16,
        bytes: SmallVec::from_vec(bytes),
    };
    Box::new(Unexpected { body, ..*model })
}

fn fetch(worker: &mut Entered<'_>, message: Box<Unexpected>) {
    let (header, length) = (message.header(), message.length());
    let Ok(mut bytes) = room_for(header.len() + length) else { return give_up(worker, &message) };
    bytes.extend(header);
    let layout = Layout::heap(bytes.as_mut_ptr() as usize + header.len(), length);
    let model = eager_like(&message, 0, Vec::new());
    match receive_claimed(worker, message, Data { layout, backing: None }) {
        Ok(Posted::Running(operation)) => {
            worker.backlogs.insert(model.origin, VecDeque::new());
            set_role(worker, operation, Role::Fetch(model, bytes));
        }
        Ok(Posted::Done(outcome)) => deliver_fetched(worker, &model, bytes, outcome),
        Err(_) => give_up(worker, &model),
    }
}

/// `bytes` are the header, and the payload has come into the room after them.
fn deliver_fetched(
    worker: &mut Entered<'_>,
    model: &Unexpected,
    mut bytes: Vec<u8>,
    outcome: Outcome,
) {
    if outcome.status != Status::OK {
        return give_up(worker, model);
    }
    let header = bytes.len();
    // SAFETY: the core has written that many bytes after the header.
    unsafe { bytes.set_len(header + outcome.length) };
    deliver(worker, eager_like(model, header, bytes));
}

/// Delivers a message whose fetch has ended, and then those that have waited behind it.
pub fn on_fetched(worker: &mut Entered<'_>, model: &Unexpected, bytes: Vec<u8>, outcome: Outcome) {
    let mut later = worker.backlogs.remove(&model.origin).unwrap_or_default();
    deliver_fetched(worker, model, bytes, outcome);
    while !later.is_empty() {
        if let Some(backlog) = worker.backlogs.get_mut(&model.origin) {
            later.append(backlog);
            return *backlog = later;
        }
        let Some(message) = later.pop_front() else { break };
        worker.unreceived -= message.charge();
        deliver(worker, message);
    }
}

/// Ends the connection of a message that is lost, so that no later one takes its place.
fn give_up(worker: &mut Entered<'_>, lost: &Unexpected) {
    let Ok(mut core) = worker.worker.core() else { return };
    let peer = core.endpoint_at(lost.origin, lost.sender);
    core.abort(&peer);
    drop(core);
    worker.broken.insert(lost.origin);
}
