//! `ucp_worker_progress`: advancing the core, and telling the application what has happened.

use super::completion::{complete, finish};
use super::operations::{self, collect};
use super::state::{Notice, OperationKey};
use super::{Entered, Worker, access, closing, connecting, endpoints, incoming};
use crate::request::{Outcome, Pending, Request};
use crate::status::{Result, Status};

/// Gives the number of things that happened, or at least 1 if anything did.
#[inline(always)]
pub fn progress(worker: &mut Entered<'_>) -> Result<u32> {
    let mut count = if worker.chores.are_due { do_chores(worker)? } else { 0 };
    let mut core = worker.worker.core()?;
    let has_advanced = core.progress();
    worker.worker.turn.iter().for_each(|turn| turn.on_poll(has_advanced));
    count += u32::from(has_advanced);
    while let Some(word) = core.next_notice() {
        // SAFETY: the core gives each of our words back once.
        let notice = unsafe { Notice::from_word(word) };
        count += 1;
        if let Notice::Receive(request) = notice
            && let Pending::Receive(id) = request.header().pending
            && let Some(report) = core.collect_success(id)
        {
            let has_more = core.has_news();
            drop(core);
            complete(
                worker,
                request,
                Outcome { status: Status::OK, word: report.word, length: report.length },
            );
            if !has_more {
                return Ok(count);
            }
        } else {
            drop(core);
            on_notice(worker, notice)?;
        }
        core = worker.worker.core()?;
    }
    let has_other_news = core.has_news();
    drop(core);
    Ok(if has_other_news { count + take_other_news(worker)? } else { count })
}

/// Ends what the core has ended, unless its memory is still in use.
#[inline(never)]
fn on_notice(worker: &mut Entered<'_>, notice: Notice) -> Result<()> {
    let operation = match notice {
        Notice::Operation(operation) => operation,
        Notice::Receive(request) => {
            let (Pending::Receive(id), operation) =
                (request.header().pending, operations::open(worker, None, None))
            else {
                unreachable!("only a posted receive has such a notice")
            };
            (worker.operations[operation].id, worker.operations[operation].request) =
                (Some(id), Some(request));
            operation
        }
    };
    let mut core = worker.worker.core()?;
    let outcome = match worker.operations[operation].id {
        None => worker.outcomes.remove(&operation),
        Some(id) => (!core.is_set_aside(id)).then(|| collect(&mut core, id)),
    };
    drop(core);
    match outcome {
        Some(outcome) => finish(worker, operation, outcome),
        None => {
            worker.chores.set_aside.push(operation);
            worker.chores.are_due = true;
        }
    }
    Ok(())
}

/// Delivers active messages, and then fails the endpoints whose connections have ended.
#[inline(never)]
fn take_other_news(worker: &mut Entered<'_>) -> Result<u32> {
    let ended = worker.worker.core()?.take_ended_connections();
    worker.chores.are_due |= !ended.is_empty();
    worker.chores.ended.extend(ended);
    let count = incoming::deliver_all(worker)?;
    Ok(if worker.chores.are_due { count + end_connections(worker)? } else { count })
}

/// Fails the endpoints of the ended connections whose messages have all been delivered.
fn end_connections(worker: &mut Entered<'_>) -> Result<u32> {
    let mut count = 0;
    for connection in std::mem::take(&mut worker.chores.ended) {
        if incoming::has_more_from(worker, &connection.0)? {
            worker.chores.ended.push(connection);
        } else {
            endpoints::on_connection_ended(worker, connection);
            count += 1;
        }
    }
    Ok(count + endpoints::report_failures(worker))
}

#[inline(never)]
fn do_chores(worker: &mut Entered<'_>) -> Result<u32> {
    let mut count = access::send_lists_that_are_due(worker) + connecting::advance_all(worker);
    closing::abort_overdue(worker)?;
    for operation in std::mem::take(&mut worker.chores.set_aside) {
        on_notice(worker, Notice::Operation(operation))?;
    }
    count += end_connections(worker)?;
    worker.chores.review();
    Ok(count)
}

/// Whether a progress call would do something now, with no further event.
pub fn is_due(worker: &Entered<'_>) -> Result<bool> {
    let is_delivered = |(peer, _): &_| incoming::has_more_from(worker, peer) == Ok(false);
    if worker.chores.ended.iter().any(is_delivered) {
        return Ok(true);
    }
    let (core, chores) = (worker.worker.core()?, &worker.chores);
    let is_free = |&operation: &OperationKey| {
        worker.operations[operation].id.is_some_and(|id| !core.is_set_aside(id))
    };
    Ok(core.has_ends_to_tell()
        || (core.has_news() && !incoming::is_paused(worker))
        || !(chores.lists.is_empty() && chores.failed.is_empty())
        || chores.set_aside.iter().any(is_free))
}

/// Makes progress until a request has completed, for the older calls that block. Other threads get
/// their turns meanwhile.
///
/// # Safety
/// As for [`Worker::enter`].
pub unsafe fn wait_for(worker: &Worker, request: Request) -> Result<()> {
    while request.header().status() == Status::IN_PROGRESS {
        // SAFETY: by that contract.
        if progress(&mut unsafe { worker.enter_to_poll() })? == 0 {
            std::thread::yield_now();
        }
    }
    request.header().status().into_result()
}
