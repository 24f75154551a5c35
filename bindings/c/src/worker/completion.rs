//! The end of an operation: its requests complete, and whatever waited for it goes on.

use super::operations::collect;
use super::state::{Link, Notice, Operation, OperationKey, Role};
use super::{Entered, closing, incoming};
use crate::request::{Kind, NO_CALLBACK, Outcome, Owner, Pending, Request};
use crate::status::Status;

/// Ends an operation.
#[inline(never)]
pub fn finish(worker: &mut Entered<'_>, operation: OperationKey, mut outcome: Outcome) {
    let Operation { endpoint: key, backing, request, role, .. } =
        worker.operations.remove(operation);
    if let Some(backing) = backing {
        worker.call_out(|| backing.finish(&mut outcome));
    }
    let mut is_closing = false;
    if let Some(endpoint) = key.and_then(|key| worker.endpoints.get_mut(key)) {
        endpoint.running -= 1;
        is_closing = endpoint.closing.is_some();
        let is_last_flush = endpoint
            .closing
            .as_mut()
            .is_some_and(|it| it.flush.take_if(|it| *it == operation).is_some());
        // What ends because its endpoint has failed has that failure.
        if let (Status::CANCELED | Status::CONNECTION_RESET, Link::Failed(status)) =
            (outcome.status, &endpoint.link)
        {
            outcome.status = *status;
        }
        let is_heard = |request: &Request| request.header().owner.get() != Owner::Library;
        let goes_unheard = match role.as_deref() {
            _ if outcome.status == Status::OK => false,
            Some(Role::List { requests, has_freed }) => {
                *has_freed || requests.is_empty() || !requests.iter().all(is_heard)
            }
            Some(Role::Flush(Some(_))) => false,
            _ => !request.as_ref().is_some_and(is_heard),
        };
        if goes_unheard && endpoint.unreported == Status::OK {
            endpoint.unreported = outcome.status;
        } else if outcome.status == Status::OK
            && matches!(role.as_deref(), Some(Role::Flush(_)))
            && !is_last_flush
        {
            outcome.status = std::mem::replace(&mut endpoint.unreported, Status::OK);
        }
    }
    match role.map(|role| *role) {
        Some(Role::List { requests, .. }) => {
            requests.into_iter().for_each(|it| complete(worker, it, outcome))
        }
        Some(Role::Flush(Some(whole))) => finish_part(worker, whole, outcome.status),
        Some(Role::Fetch(model, bytes)) => incoming::on_fetched(worker, &model, bytes, outcome),
        Some(Role::Flush(None) | Role::WorkerFlush(..)) | None => {}
    }
    request.into_iter().for_each(|request| complete(worker, request, outcome));
    if let Some(key) = key.filter(|_| is_closing) {
        closing::advance(worker, key);
    }
}

fn finish_part(worker: &mut Entered<'_>, whole: OperationKey, status: Status) {
    let Some(Role::WorkerFlush(left, first)) = worker.operations[whole].role.as_deref_mut() else {
        return;
    };
    *left -= 1;
    if *first == Status::OK {
        *first = status;
    }
    if let (0, status) = (*left, *first) {
        finish(worker, whole, Outcome::of(status));
    }
}

/// Completes a request, and runs its callback.
#[inline(always)]
pub fn complete(worker: &mut Entered<'_>, request: Request, outcome: Outcome) {
    let is_ours = request.header().owner.get() == Owner::Library;
    worker.call_out(|| request.complete(outcome, true));
    if is_ours {
        worker.requests.give_back(request);
    }
}

/// The application lets go of a request. One that is in progress goes on.
#[inline(always)]
pub fn release(worker: &mut Entered<'_>, request: Request, keeps_callback: bool) {
    let header = request.header();
    if header.owner.get() != Owner::Application {
        return;
    }
    header.owner.set(Owner::Library);
    if header.status() != Status::IN_PROGRESS {
        worker.requests.give_back(request);
    } else if !keeps_callback {
        header.callback.set(NO_CALLBACK);
        leave_list(worker, request);
    }
}

/// Takes back a freed request at once if it is one of a list's last two. NIXL frees each as it gets
/// the next, so its whole list then needs only those two.
#[inline]
fn leave_list(worker: &mut Entered<'_>, request: Request) {
    if let Pending::Operation(key) = request.header().pending
        && let Some(operation) = worker.operations.get_mut(key)
        && let Some(Role::List { requests, has_freed }) = operation.role.as_deref_mut()
        && let Some(later) =
            requests.iter().rev().take(2).position(|it| it.pointer() == request.pointer())
    {
        requests.swap_remove(requests.len() - 1 - later);
        *has_freed = true;
        worker.requests.give_back(request);
    }
}

/// Cancels a tagged receive that has no message yet. As in UCX, nothing else can be cancelled.
pub fn cancel(worker: &mut Entered<'_>, request: Request) {
    let header = request.header();
    if header.kind != Kind::TagReceive || header.status() != Status::IN_PROGRESS {
        return;
    }
    let (id, notice) = match header.pending {
        Pending::Receive(id) => (Some(id), Notice::Receive(request)),
        Pending::Operation(key) => (worker.operations[key].id, Notice::Operation(key)),
        Pending::Nothing => return,
    };
    let (Some(id), Ok(mut core)) = (id, worker.worker.core()) else { return };
    if core.has_ended(id) {
        return;
    }
    core.cancel(id);
    if core.take_notice(notice.to_word()) {
        let outcome = collect(&mut core, id);
        drop(core);
        match notice {
            Notice::Receive(request) => complete(worker, request, outcome),
            Notice::Operation(key) => finish(worker, key, outcome),
        }
    }
}
