//! `ucp_worker_progress`: advancing the core, and telling the application what has happened.

use ucp::raw::Core;

use super::completion::finish;
use super::operations::collect;
use super::state::OperationKey;
use super::{Entered, State, Worker, access, closing, connecting, endpoints, incoming};
use crate::request::{Outcome, Request};
use crate::status::{Result, Status};

/// Gives the number of things that happened, or at least 1 if anything did.
#[inline(always)]
pub fn progress(worker: &mut Entered<'_>) -> Result<u32> {
    let mut count = if worker.chores.are_due { do_chores(worker)? } else { 0 };
    let mut core = worker.worker.core()?;
    count += u32::from(core.progress());
    while core.has_news() {
        let ended = next_ended(worker, &mut core);
        let has_more = core.has_news();
        drop(core);
        let Some((operation, outcome)) = ended else { return Ok(count + take_other_news(worker)?) };
        finish(worker, operation, outcome);
        count += 1;
        if !has_more {
            break;
        }
        core = worker.worker.core()?;
    }
    Ok(count)
}

/// The next operation that the core has ended, and whose memory is free.
#[inline(always)]
fn next_ended(state: &mut State, core: &mut Core) -> Option<(OperationKey, Outcome)> {
    loop {
        let operation = core.next_notice()?;
        let Some(id) = state.operations[operation].id else {
            return Some((operation, state.outcomes.remove(&operation)?));
        };
        if !core.is_set_aside(id) {
            return Some((operation, collect(core, id)));
        }
        state.chores.set_aside.push(operation);
        state.chores.are_due = true;
    }
}

/// Delivers active messages, and then fails the endpoints whose connections had ended before.
#[inline(never)]
fn take_other_news(worker: &mut Entered<'_>) -> Result<u32> {
    let ended = worker.worker.core()?.take_ended_connections();
    let mut count = incoming::deliver_all(worker)? + ended.len() as u32;
    ended.into_iter().for_each(|connection| endpoints::on_connection_ended(worker, connection));
    if worker.chores.are_due {
        count += endpoints::report_failures(worker);
    }
    Ok(count)
}

#[inline(never)]
fn do_chores(worker: &mut Entered<'_>) -> Result<u32> {
    let mut count = access::send_lists_that_are_due(worker) + connecting::advance_all(worker);
    closing::abort_overdue(worker)?;
    for operation in std::mem::take(&mut worker.chores.set_aside) {
        let mut core = worker.worker.core()?;
        match worker.operations[operation].id.filter(|&id| !core.is_set_aside(id)) {
            Some(id) => {
                let outcome = collect(&mut core, id);
                drop(core);
                finish(worker, operation, outcome);
                count += 1;
            }
            None => worker.chores.set_aside.push(operation),
        }
    }
    count += endpoints::report_failures(worker);
    let chores = &mut worker.chores;
    chores.are_due = !(chores.lists.is_empty()
        && chores.connecting.is_empty()
        && chores.cut_off.is_empty()
        && chores.failed.is_empty()
        && chores.set_aside.is_empty());
    Ok(count)
}

/// Whether a progress call would do something now, with no further event.
pub fn is_due(worker: &Entered<'_>) -> Result<bool> {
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
        if progress(&mut unsafe { worker.enter() })? == 0 {
            std::thread::yield_now();
        }
    }
    request.header().status().into_result()
}
