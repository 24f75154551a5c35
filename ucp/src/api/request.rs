//! Operations in flight.

use std::fmt;
use std::future::Future;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::driver::{Guard, Handle, Tether};
use crate::engine::{Arrival, Engine, OpId, PeerKey, Report, Started};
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
// The fields are flat, and are updated in place: moving a value that was just written field by
// field stalls the processor, which would double the cost of a small message.
#[must_use = "a request hands its buffer back, and may have failed"]
pub struct Request<B: Owned, O = B> {
    /// Absent once the result has been given.
    buffer: Option<B>,
    /// Present while `op` is in the engine. It leaves when it is seen to have succeeded plainly, and
    /// otherwise when its result is taken.
    tether: Option<Tether>,
    op: OpId,
    report: Report,
    finish: Finish<B, O>,
}

/// Makes a request's output.
pub(super) enum Finish<B, O> {
    Plain(fn(B, &Report) -> O),
    /// For an output that holds on to the worker.
    Holding(fn(Arc<Handle>, &Report, Option<Box<Arrival>>) -> O),
}

impl<B> Finish<B, B> {
    pub const BUFFER: Self = Self::Plain(|buffer, _| buffer);
}

impl<B: Owned, O> Request<B, O> {
    /// Runs `start`, which may make an operation whose layout points into the buffer. If the request
    /// is dropped, the next flush of `flushed_by` reports its failure.
    #[inline(always)]
    pub(super) fn start<S: Into<Started>>(
        worker: &Arc<Handle>,
        flushed_by: Option<PeerKey>,
        buffer: B,
        finish: Finish<B, O>,
        start: impl FnOnce(&mut Engine, &mut B) -> Result<S>,
    ) -> Self {
        // If the start unwinds, an operation may be left pointing into the buffer, which must leak.
        let mut buffer = ManuallyDrop::new(buffer);
        let (tether, op, word) = match worker.lock() {
            Err(_) => (Some(Tether::for_ever(worker)), OpId::NONE, 0),
            Ok(mut engine) => match start(&mut engine, &mut buffer)
                .map_or_else(|error| engine.ops.failed(error).into(), Into::into)
            {
                Started::Done(word) => (None, OpId::NONE, word),
                Started::Running(op) => {
                    engine.ops[op].flushed_by = flushed_by;
                    (Some(Tether::new(worker, &mut engine)), op, 0)
                }
            },
        };
        Self {
            buffer: Some(ManuallyDrop::into_inner(buffer)),
            tether,
            op,
            report: Report { word, ..Report::EMPTY },
            finish,
        }
    }

    /// The worker and its lock, unless the operation has left it or this is a forked child.
    #[inline(always)]
    fn lock<'a>(&self) -> Option<(&'a Handle, Guard<'a>)> {
        // SAFETY: only `leave` cuts the tether, and callers give it the guard as their last use.
        let worker = unsafe { self.tether?.worker() };
        Some((worker, worker.lock().ok()?))
    }

    #[inline(always)]
    fn leave(&mut self, engine: Guard<'_>) -> Option<Arc<Handle>> {
        // SAFETY: the guard came from the tether, which is taken so that it is cut once.
        unsafe { self.tether.take()?.cut(engine) }
    }

    /// Says whether the operation has ended, and takes it from the engine if that needs only a report.
    #[inline(always)]
    fn look(&mut self, mut engine: Guard<'_>) -> bool {
        if matches!(self.finish, Finish::Plain(_))
            && engine.ops.collect_success(self.op, &mut self.report)
        {
            drop(self.leave(engine));
            return true;
        }
        engine.ops.has_ended(self.op)
    }

    /// Whether it has ended, so that [`Request::wait`] returns at once. This never blocks.
    #[inline(always)]
    pub fn test(&mut self) -> bool {
        let Some((_, mut engine)) = self.lock() else { return true };
        if !engine.ops.has_ended(self.op) {
            engine.progress();
        }
        self.look(engine)
    }

    /// Waits for at most `timeout`, and says whether it has ended. If not, it goes on.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        let Some((worker, engine)) = self.lock() else { return true };
        let op = self.op;
        self.look(worker.wait_until(engine, Some(timeout), |engine| engine.ops.has_ended(op)))
    }

    /// Waits for its end.
    #[inline(always)]
    pub fn wait(mut self) -> Result<O, Failure<B>> {
        self.take()
    }

    #[inline(always)]
    fn take(&mut self) -> Result<O, Failure<B>> {
        if self.tether.is_some()
            && let Some(result) = self.wait_in_engine()
        {
            return result;
        }
        match (self.buffer.take(), &self.finish) {
            (Some(buffer), Finish::Plain(finish)) => Ok(finish(buffer, &self.report)),
            (buffer, _) => Err(Failure {
                error: Error::invalid("this request has given its result already"),
                buffer,
            }),
        }
    }

    /// Waits for the operation and takes it from the engine. `None` leaves a plain success to `take`.
    #[inline(never)]
    fn wait_in_engine(&mut self) -> Option<Result<O, Failure<B>>> {
        let Some((worker, engine)) = self.lock() else {
            // In a forked child nothing runs the operation, so the buffer is free.
            return Some(Err(Failure { error: Error::forked(), buffer: self.buffer.take() }));
        };
        let op = self.op;
        let mut engine = worker.wait_until(engine, None, |engine| engine.ops.has_ended(op));
        let outcome = engine.ops.collect(op, &mut self.report);
        if outcome.set_aside {
            engine.abandon(op, Box::new(self.buffer.take()));
        }
        // SAFETY: the tether is cut only below.
        let held = self
            .tether
            .filter(|_| matches!(self.finish, Finish::Holding(_)))
            .map(|tether| unsafe { tether.to_arc() });
        drop(self.leave(engine));
        match (outcome.error, &self.finish, held) {
            (Some(error), ..) => Some(Err(Failure { error, buffer: self.buffer.take() })),
            (None, Finish::Holding(finish), Some(worker)) => {
                Some(Ok(finish(worker, &self.report, outcome.arrival)))
            }
            _ => None,
        }
    }

    /// Asks for it to end early. It still has to be waited for, and then either fails as
    /// [`Cancelled`](crate::ErrorKind::Cancelled), having moved nothing, or ends as it would have.
    ///
    /// A receive can be cancelled until it is matched, and so can a tagged send that keeps its bytes
    /// until then. Other operations can be only while they wait for their turn. To end what is under
    /// way, [abort](crate::Endpoint::abort) the endpoint.
    pub fn cancel(&mut self) {
        if let Some((_, mut engine)) = self.lock() {
            engine.cancel(self.op);
        }
    }

    /// Lets it go on by itself, unless it has failed already.
    #[inline]
    pub(super) fn detach(mut self) -> Result<()> {
        let op = self.op;
        let running = self.lock().is_some_and(|(_, engine)| !engine.ops.has_ended(op));
        if running { Ok(()) } else { Ok(self.take().map(drop)?) }
    }

    #[inline(never)]
    fn abandon(&mut self) {
        if let Some((_, mut engine)) = self.lock() {
            engine.abandon(self.op, Box::new(self.buffer.take()));
            drop(self.leave(engine));
        }
    }
}

impl<B: Owned, O> Drop for Request<B, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.tether.is_some() {
            self.abandon();
        }
    }
}

// Nothing points into a request: an `Owned` buffer's bytes lie elsewhere.
impl<B: Owned, O> Unpin for Request<B, O> {}

impl<B: Owned, O> Future for Request<B, O> {
    type Output = Result<O, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if !self.test()
            && let Some((worker, mut engine)) = self.lock()
            && !engine.ops.has_ended(self.op)
        {
            engine.ops.wake_on_end(self.op, context.waker());
            let Err(error) = worker.request_service(&mut engine) else { return Poll::Pending };
            // With no thread to wake it, the future can only give its operation up.
            drop(engine);
            self.abandon();
            return Poll::Ready(Err(Failure { error, buffer: None }));
        }
        Poll::Ready(self.take())
    }
}

impl<B: Owned, O> fmt::Debug for Request<B, O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running = self.lock().is_some_and(|(_, engine)| !engine.ops.has_ended(self.op));
        formatter.write_str(if running { "Request(running)" } else { "Request(ended)" })
    }
}
