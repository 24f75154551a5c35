//! Operations in flight.

use std::fmt;
use std::future::Future;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::output::{Ending, Output};
use crate::driver::{Guard, Handle, Shared, Tether};
use crate::engine::{Engine, OpId, PeerKey, Report, Started};
use crate::{Error, Failure, Owned, Result};

/// An operation in flight, which owns its buffer `B` and ends with an `O` that hands it back.
///
/// Test it, wait for it, or `await` it on any runtime. Each of those advances its worker. An
/// operation that could not start gives its error in the same way.
///
/// Dropping a request is safe at any time. A receive that has no message yet is cancelled. Anything
/// else goes on, the buffer is dropped when it ends, and the endpoint's next flush reports a failure.
/// Since a message that was received is dropped with its request, await `&mut request` in a `select!`
/// or under a time-out, and [cancel](Request::cancel) it to learn whether one came.
// It is a few words that never change, and the slow paths take them by value: moving a struct that
// was just written field by field stalls the processor for a good part of a small message's cost.
#[must_use = "a request hands its buffer back, and may have failed"]
pub struct Request<B: Owned, O = B> {
    /// Absent once the result has been given.
    buffer: Option<B>,
    /// Absent if the operation was complete from the start.
    tether: Option<Tether>,
    /// The bits of the operation's id or, with no tether, the word that it fetched.
    word: u64,
    output: PhantomData<fn() -> O>,
}

impl<B: Owned, O> Request<B, O> {
    /// Runs `start`, which may make an operation whose layout points into the buffer. If the request
    /// is dropped, the next flush of `flushed_by` reports its failure.
    #[inline(always)]
    pub(super) fn start<S: Into<Started>>(
        worker: &Shared,
        flushed_by: Option<PeerKey>,
        buffer: B,
        start: impl FnOnce(&mut Engine, &mut B) -> Result<S>,
    ) -> Self {
        // If the start unwinds, an operation may be left pointing into the buffer, which must leak.
        let mut buffer = ManuallyDrop::new(buffer);
        let (tether, word) = match worker.lock() {
            Err(_) => (Some(worker.tether_for_ever()), 0),
            Ok(mut engine) => {
                let started = match start(&mut engine, &mut buffer) {
                    Ok(started) => started.into(),
                    Err(error) => Started::Running(engine.ops.failed(error)),
                };
                match started {
                    Started::Done(word) => (None, word),
                    Started::Running(op) => {
                        if flushed_by.is_some() {
                            engine.ops[op].flushed_by = flushed_by;
                        }
                        (Some(worker.tether(&mut engine)), op.0)
                    }
                }
            }
        };
        Self { buffer: Some(ManuallyDrop::into_inner(buffer)), tether, word, output: PhantomData }
    }

    /// The worker, its lock and the operation, unless there is none or this is a forked child.
    #[inline(always)]
    fn lock(&self) -> Option<(&Handle, Guard<'_>, OpId)> {
        // SAFETY: the tether is cut only by what consumes the request or borrows it mutably.
        let worker = unsafe { self.tether?.worker() };
        Some((worker, worker.lock().ok()?, OpId(self.word)))
    }

    /// Whether it has ended, so that [`Request::wait`] returns at once. This never blocks.
    #[inline(always)]
    pub fn test(&mut self) -> bool {
        let Some((_, mut engine, op)) = self.lock() else { return true };
        engine.ops.has_ended(op) || (engine.progress() && engine.ops.has_ended(op))
    }

    /// Waits for at most `timeout`, and says whether it has ended. If not, it goes on.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        let Some((worker, engine, op)) = self.lock() else { return true };
        worker
            .wait_until(engine, Some(timeout), |engine| engine.ops.has_ended(op))
            .ops
            .has_ended(op)
    }

    /// Asks for it to end early. It still has to be waited for, and then either fails as
    /// [`Cancelled`](crate::ErrorKind::Cancelled), having moved nothing, or ends as it would have.
    ///
    /// A receive can be cancelled until it is matched, and so can a tagged send that keeps its bytes
    /// until then. Other operations can be only while they wait for their turn. To end what is under
    /// way, [abort](crate::Endpoint::abort) the endpoint.
    pub fn cancel(&mut self) {
        if let Some((_, mut engine, op)) = self.lock() {
            engine.cancel(op);
        }
    }

    #[inline]
    fn is_running(&self) -> bool {
        self.lock().is_some_and(|(_, engine, op)| !engine.ops.has_ended(op))
    }

    /// Moves the request out, and leaves one that has given its result.
    fn take(&mut self) -> Self {
        Self { buffer: self.buffer.take(), tether: self.tether.take(), ..*self }
    }
}

impl<B: Owned, O: Output<B>> Request<B, O> {
    /// Waits for its end.
    ///
    /// # Errors
    /// Those of the blocking form of the call that started it, or
    /// [`Cancelled`](crate::ErrorKind::Cancelled). The [`Failure`] holds the buffer.
    #[inline(always)]
    pub fn wait(self) -> Result<O, Failure<B>> {
        let mut this = ManuallyDrop::new(self);
        let Some(buffer) = this.buffer.take() else {
            return Err(Failure { error: given_already(), buffer: None });
        };
        let Some(tether) = this.tether else {
            return Ok(O::finish(buffer, Report { word: this.word, ..Report::EMPTY }.into()));
        };
        // SAFETY: the tether is cut once, below or in `conclude`, as the last use of the worker.
        let (worker, op) = (unsafe { tether.worker() }, OpId(this.word));
        // In a forked child nothing runs the operation, so the buffer is free.
        let Ok(mut engine) = worker.lock() else {
            return Err(Failure { error: Error::forked(), buffer: Some(buffer) });
        };
        // If the wait unwinds, the operation still points into the buffer, which must leak.
        let buffer = ManuallyDrop::new(buffer);
        if !engine.ops.has_ended(op) {
            engine = worker.wait_for_end(engine, op);
        }
        let buffer = ManuallyDrop::into_inner(buffer);
        // SAFETY: as above, and the guard is the worker's.
        unsafe {
            if O::CLAIMS
                && let Some((report, arrival)) = engine.ops.collect_claim(op)
            {
                drop(engine);
                let claimed = Some(ManuallyDrop::new((tether.tie(), arrival)));
                return Ok(O::finish(buffer, Ending { report, claimed }));
            }
            match engine.ops.collect_success(op) {
                Some(report) => {
                    tether.cut(engine);
                    Ok(O::finish(buffer, report.into()))
                }
                None => conclude(tether, engine, op, buffer)
                    .map(|(buffer, ending)| O::finish(buffer, ending)),
            }
        }
    }

    /// Lets it go on by itself, unless it has failed already. Says whether it is still running.
    #[inline]
    pub(super) fn detach(self) -> Result<bool> {
        if self.is_running() { Ok(true) } else { Ok(self.wait().map(|_| false)?) }
    }
}

fn given_already() -> Error {
    Error::invalid("this request has given its result already")
}

/// Collects an operation that has ended with more than a report.
///
/// # Safety
/// This is the only cut of `tether`, and `engine` is its worker's lock.
#[inline(never)]
unsafe fn conclude<B: Owned>(
    tether: Tether,
    mut engine: Guard<'_>,
    op: OpId,
    buffer: B,
) -> Result<(B, Ending), Failure<B>> {
    let (mut buffer, mut report, claims) = (Some(buffer), Report::EMPTY, engine.ops[op].claims);
    let outcome = engine.ops.collect(op, &mut report);
    if outcome.set_aside {
        engine.abandon(op, Box::new(buffer.take()));
    }
    // SAFETY: by this function's contract.
    let claimed = unsafe {
        if claims {
            drop(engine);
            Some((tether.tie(), outcome.arrival))
        } else {
            tether.cut(engine);
            None
        }
    };
    match (outcome.error, buffer) {
        (None, Some(buffer)) => {
            Ok((buffer, Ending { report, claimed: claimed.map(ManuallyDrop::new) }))
        }
        (error, buffer) => Err(Failure { error: error.unwrap_or_else(given_already), buffer }),
    }
}

/// Leaves an operation and its buffer to the worker.
///
/// # Safety
/// This is the only cut of `tether`.
#[inline(never)]
unsafe fn abandon<B: Owned>(tether: Tether, op: OpId, buffer: Option<B>) {
    // SAFETY: the worker is not used after the cut, which gets its guard.
    unsafe {
        if let Ok(mut engine) = tether.worker().lock() {
            engine.abandon(op, Box::new(buffer));
            tether.cut(engine);
        }
    }
}

impl<B: Owned, O> Drop for Request<B, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(tether) = self.tether {
            // SAFETY: the request ends here.
            unsafe { abandon(tether, OpId(self.word), self.buffer.take()) }
        }
    }
}

// Nothing points into a request: an `Owned` buffer's bytes lie elsewhere.
impl<B: Owned, O> Unpin for Request<B, O> {}

impl<B: Owned, O: Output<B>> Future for Request<B, O> {
    type Output = Result<O, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let running = self.lock().and_then(|(worker, mut engine, op)| {
            if engine.ops.has_ended(op) || (engine.progress() && engine.ops.has_ended(op)) {
                return None;
            }
            engine.ops.wake_on_end(op, context.waker());
            Some(worker.request_service(&mut engine))
        });
        match running {
            None => Poll::Ready(self.take().wait()),
            Some(Ok(())) => Poll::Pending,
            Some(Err(error)) => {
                // With no thread to wake it, the future can only give its operation up.
                drop(self.take());
                Poll::Ready(Err(Failure { error, buffer: None }))
            }
        }
    }
}

impl<B: Owned, O> fmt::Debug for Request<B, O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_running() { "Request(running)" } else { "Request(ended)" })
    }
}
