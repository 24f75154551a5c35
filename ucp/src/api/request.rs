//! Operations in flight.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use super::Endpoint;
use crate::driver::Handle;
use crate::engine::{Arrival, Engine, OpId, Outcome, PeerKey, Report, Started};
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
#[must_use = "a request hands its buffer back, and may have failed"]
pub struct Request<B: Owned, O = B> {
    state: State<B, O>,
    /// The peer whose next flush reports a failure that nobody takes from the request.
    flushed_by: Option<PeerKey>,
    /// Its worker, once it has failed.
    failed_on: Option<Arc<Handle>>,
}

enum State<B, O> {
    Running { worker: Arc<Handle>, op: OpId, buffer: B, finish: Finish<B, O> },
    Ended(Result<O, Failure<B>>),
    Taken,
}

/// Makes a request's output from its buffer and what the engine found.
pub(super) type Finish<B, O> = fn(B, Found<'_>) -> O;

pub(super) struct Found<'a> {
    pub worker: &'a Arc<Handle>,
    pub report: Report,
    pub arrival: Option<Box<Arrival>>,
}

impl<B: Owned, O> Request<B, O> {
    /// Runs `start`, which may make an operation whose layout points into the buffer.
    #[inline]
    pub(super) fn start<S: Into<Started>>(
        worker: &Arc<Handle>,
        mut buffer: B,
        finish: Finish<B, O>,
        start: impl FnOnce(&mut Engine, &mut B) -> Result<S>,
    ) -> Self {
        let mut engine = match worker.lock() {
            Ok(engine) => engine,
            Err(error) => return Self::failed(error, buffer),
        };
        // If the start unwinds, an operation may be left pointing into the buffer, which must leak.
        let mut kept = mem::ManuallyDrop::new(buffer);
        let started = start(&mut engine, &mut kept);
        buffer = mem::ManuallyDrop::into_inner(kept);
        let state = match started.map(Into::into) {
            Ok(Started::Running(op)) => {
                let outcome = engine.ops.collect(op);
                drop(engine);
                match outcome {
                    None => State::Running { worker: Arc::clone(worker), op, buffer, finish },
                    Some(outcome) => State::Ended(conclude(worker, op, buffer, finish, outcome)),
                }
            }
            Ok(Started::Done(report)) => {
                drop(engine);
                State::Ended(Ok(finish(buffer, Found { worker, report, arrival: None })))
            }
            Err(error) => return Self::failed(error, buffer),
        };
        Self { state, flushed_by: None, failed_on: None }
    }

    pub(super) fn failed(error: Error, buffer: B) -> Self {
        let state = State::Ended(Err(Failure { error, buffer: Some(buffer) }));
        Self { state, flushed_by: None, failed_on: None }
    }

    /// Marks it as one of the operations that a flush of `endpoint` answers for.
    #[inline]
    pub(super) fn flushed_by(mut self, endpoint: &Endpoint) -> Self {
        self.flushed_by = Some(endpoint.peer.key);
        if matches!(self.state, State::Ended(Err(_))) {
            self.failed_on = Some(Arc::clone(&endpoint.worker));
        }
        self
    }

    /// Lets it go on by itself, unless it has failed already.
    #[inline]
    pub(super) fn detach(mut self) -> Result<()> {
        if matches!(self.state, State::Ended(_)) { Ok(self.take().map(drop)?) } else { Ok(()) }
    }

    /// Ends the request if `step` finds that its operation has.
    #[inline]
    fn advance(&mut self, step: impl FnOnce(&Handle, OpId) -> Result<Option<Outcome>>) -> bool {
        let State::Running { worker, op, .. } = &self.state else { return true };
        let Some(stepped) = step(worker, *op).transpose() else { return false };
        if let State::Running { worker, op, buffer, finish } =
            mem::replace(&mut self.state, State::Taken)
        {
            self.state = State::Ended(match stepped {
                Ok(outcome) => conclude(&worker, op, buffer, finish, outcome),
                Err(error) => {
                    abandon(&worker, op, buffer);
                    Err(Failure { error, buffer: None })
                }
            });
            if matches!(self.state, State::Ended(Err(_))) {
                self.failed_on = Some(worker);
            }
        }
        true
    }

    /// Whether it has ended, so that [`Request::wait`] returns at once. This never blocks.
    #[inline]
    pub fn test(&mut self) -> bool {
        self.advance(|worker, op| {
            let mut engine = worker.lock()?;
            Ok(engine.ops.collect(op).or_else(|| {
                engine.progress();
                engine.ops.collect(op)
            }))
        })
    }

    /// Waits for at most `timeout`, and says whether it has ended. If not, it goes on.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        self.advance(|worker, op| {
            Ok(worker.wait_until(worker.lock()?, Some(timeout), |engine| engine.ops.collect(op)))
        })
    }

    /// Waits for its end.
    #[inline]
    pub fn wait(mut self) -> Result<O, Failure<B>> {
        self.advance(|worker, op| Ok(Some(worker.finish(worker.lock()?, op))));
        self.take()
    }

    /// Asks for it to end early. It still has to be waited for, and then either fails as
    /// [`Cancelled`](crate::ErrorKind::Cancelled), having moved nothing, or ends as it would have.
    ///
    /// A receive can be cancelled until it is matched, and so can a tagged send that keeps its bytes
    /// until then. Other operations can be only while they wait for their turn. To end what is under
    /// way, [abort](crate::Endpoint::abort) the endpoint.
    pub fn cancel(&mut self) {
        if let State::Running { worker, op, .. } = &self.state
            && let Ok(mut engine) = worker.lock()
        {
            engine.cancel(*op);
        }
    }

    #[inline]
    fn take(&mut self) -> Result<O, Failure<B>> {
        match mem::replace(&mut self.state, State::Taken) {
            State::Ended(result) => result,
            _ => Err(Failure {
                error: Error::invalid("this request has given its result already"),
                buffer: None,
            }),
        }
    }
}

#[inline]
fn conclude<B: Owned, O>(
    worker: &Arc<Handle>,
    op: OpId,
    buffer: B,
    finish: Finish<B, O>,
    outcome: Outcome,
) -> Result<O, Failure<B>> {
    match outcome.result {
        Ok(report) => Ok(finish(buffer, Found { worker, report, arrival: outcome.arrival })),
        Err(error) if outcome.set_aside => {
            abandon(worker, op, buffer);
            Err(Failure { error, buffer: None })
        }
        Err(error) => Err(Failure { error, buffer: Some(buffer) }),
    }
}

fn abandon<B: Owned>(worker: &Handle, op: OpId, buffer: B) {
    // In a forked child nothing runs the operation, so the buffer can simply go.
    if let Ok(mut engine) = worker.lock() {
        engine.abandon(op, Box::new(buffer));
    }
}

impl<B: Owned, O> Drop for Request<B, O> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.state, State::Taken | State::Ended(Ok(_))) {
            self.hand_over();
        }
    }
}

impl<B: Owned, O> Request<B, O> {
    /// Leaves the operation to its worker, or its failure, if it has ended, to the next flush.
    fn hand_over(&mut self) {
        match mem::replace(&mut self.state, State::Taken) {
            State::Running { worker, op, buffer, .. } => {
                let Ok(mut engine) = worker.lock() else { return };
                if let (Some(peer), Some(error)) = (self.flushed_by, engine.ops.failure(op)) {
                    engine.keep_for_flush(peer, error);
                }
                engine.abandon(op, Box::new(buffer));
            }
            State::Ended(Err(failure)) => {
                if let (Some(peer), Some(worker)) = (self.flushed_by, &self.failed_on)
                    && let Ok(mut engine) = worker.lock()
                {
                    engine.keep_for_flush(peer, failure.error.clone());
                }
            }
            State::Ended(Ok(_)) | State::Taken => {}
        }
    }
}

// Nothing points into a request: an `Owned` buffer's bytes lie elsewhere.
impl<B: Owned, O> Unpin for Request<B, O> {}

impl<B: Owned, O> Future for Request<B, O> {
    type Output = Result<O, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let ended = self.test()
            || self.advance(|worker, op| {
                let mut engine = worker.lock()?;
                let outcome = engine.ops.collect(op);
                if outcome.is_none() {
                    engine.ops.wake_on_end(op, context.waker());
                    worker.request_service(&mut engine)?;
                }
                Ok(outcome)
            });
        if ended { Poll::Ready(self.take()) } else { Poll::Pending }
    }
}

impl<B: Owned, O> fmt::Debug for Request<B, O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if matches!(self.state, State::Running { .. }) {
            "Request(running)"
        } else {
            "Request(ended)"
        })
    }
}
