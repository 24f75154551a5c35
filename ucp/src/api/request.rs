//! Operations in flight.

use std::fmt;
use std::future::Future;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ucs::outline::outline;

use super::output::{Ending, Output};
use crate::raw::{Core, Report, RequestId, Started};
use crate::runtime::{Guard, Handle, RequestRef, WorkerRef};
use crate::{Error, Failure, Owned, Result};
use ucp_proto::endpoint::PeerKey;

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
    buffer: ManuallyDrop<Option<B>>,
    /// Absent if the operation was complete from the start.
    worker: ManuallyDrop<Option<RequestRef>>,
    /// The bits of the operation's id or, with no worker, the word that it fetched.
    word: u64,
    output: PhantomData<fn() -> O>,
}

impl<B: Owned, O> Request<B, O> {
    #[inline(always)]
    fn new(buffer: Option<B>, worker: Option<RequestRef>, word: u64) -> Self {
        Self {
            buffer: ManuallyDrop::new(buffer),
            worker: ManuallyDrop::new(worker),
            word,
            output: PhantomData,
        }
    }

    /// Runs `start`, which may make an operation whose layout points into the buffer. If the request
    /// is dropped, the next flush of `flushed_by` reports its failure.
    #[inline(always)]
    pub(super) fn start<S: Into<Started>>(
        worker: &WorkerRef,
        flushed_by: Option<PeerKey>,
        buffer: B,
        start: impl FnOnce(&mut Core, &mut B) -> Result<S>,
    ) -> Self {
        // If the start unwinds, an operation may be left pointing into the buffer, which must leak.
        let mut buffer = ManuallyDrop::new(buffer);
        let started = worker.for_request(
            #[inline(always)]
            |core| {
                let op = match start(core, &mut buffer).map(Into::into) {
                    Ok(Started::Done(word)) => return Err(word),
                    Ok(Started::Running(op)) => op,
                    Err(error) => core.failed(error),
                };
                if let Some(peer) = flushed_by {
                    core.set_flushed_by(op, peer);
                }
                Ok(op)
            },
        );
        let (worker, word) = match started {
            Some(Ok((worker, op))) => (Some(worker), op.0),
            Some(Err(word)) => (None, word),
            None => (Some(worker.for_forked_request()), 0),
        };
        Self::new(Some(ManuallyDrop::into_inner(buffer)), worker, word)
    }

    /// The worker, its lock and the operation, unless there is none or this is a forked child.
    #[inline(always)]
    fn lock(&self) -> Option<(&Handle, Guard<'_>, RequestId)> {
        let worker = self.worker.as_ref()?;
        Some((worker, worker.lock_unless_forked()?, RequestId(self.word)))
    }

    /// Whether it has ended, so that [`Request::wait`] returns at once. This never blocks.
    #[inline(always)]
    pub fn test(&mut self) -> bool {
        self.lock().is_none_or(|(_, mut core, op)| core.test(op))
    }

    /// Waits for at most `timeout`, and says whether it has ended. If not, it goes on.
    pub fn wait_for(&mut self, timeout: Duration) -> bool {
        let Some((worker, core, op)) = self.lock() else { return true };
        worker.wait_within(core, op, timeout).has_ended(op)
    }

    /// Asks for it to end early. It still has to be waited for, which takes under a second
    /// (`UCX_CANCEL_TIMEOUT`) unless it is a receive whose bytes are arriving. The result says what happened:
    ///
    /// | Result | Meaning |
    /// |---|---|
    /// | [`Cancelled`](crate::ErrorKind::Cancelled) | It has moved nothing, and never will |
    /// | success, or its own error | It ended as it would have |
    /// | [`TimedOut`](crate::ErrorKind::TimedOut) | The peer may still get it. It goes on by itself, and the worker keeps the buffer |
    /// | [`PeerLost`](crate::ErrorKind::PeerLost) | A receive had part of a message, and its sender was silent. The endpoint has ended |
    ///
    /// A receive can be taken back until it is matched, and so can a tagged send that keeps its bytes
    /// until then, if the peer answers. Other operations can be only while they wait for their turn.
    pub fn cancel(&mut self) {
        if let Some((_, mut core, op)) = self.lock() {
            core.cancel_in_time(op);
        }
    }

    #[inline]
    pub(super) fn is_running(&self) -> bool {
        self.lock().is_some_and(|(_, core, op)| !core.has_ended(op))
    }

    /// Moves the request out, and leaves one that has given its result.
    fn take(&mut self) -> Self {
        Self::new(self.buffer.take(), self.worker.take(), self.word)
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
        let Some(worker) = this.worker.take() else {
            return Ok(O::finish(buffer, Report { word: this.word, ..Report::EMPTY }.into()));
        };
        // If the wait unwinds, the operation still points into the buffer, which must leak.
        let (buffer, op) = (ManuallyDrop::new(buffer), RequestId(this.word));
        let ending =
            if O::CLAIMS { wait_for_claim(worker, op) } else { wait_for_report(worker, op) };
        let buffer = ManuallyDrop::into_inner(buffer);
        match ending {
            Ok(ending) => Ok(O::finish(buffer, ending)),
            Err(worker) => Err(collect_failure(worker, op, buffer)),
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

/// Waits for an operation that leaves only a report. Unless it succeeds, this gives `worker` back.
#[inline(always)]
fn wait_for_report(worker: RequestRef, op: RequestId) -> Result<Ending, RequestRef> {
    let report = worker.release_if(
        #[inline(always)]
        |worker, core| {
            let mut core = worker.wait_for_end(core, op);
            let report = core.collect_success(op);
            (core, report)
        },
    );
    report.map(Ending::from)
}

/// Likewise for one that claims a message or a peer, which then keeps the worker alive.
#[inline(always)]
fn wait_for_claim(worker: RequestRef, op: RequestId) -> Result<Ending, RequestRef> {
    let core = worker.lock_unless_forked();
    match core.and_then(|core| worker.wait_for_end(core, op).collect_claim(op)) {
        Some((report, unexpected)) => {
            Ok(Ending { report, claimed: Some(ManuallyDrop::new((worker, unexpected))) })
        }
        None => Err(worker),
    }
}

/// Collects an operation that has ended without success.
#[cold]
#[inline(never)]
fn collect_failure<B: Owned>(worker: RequestRef, op: RequestId, buffer: B) -> Failure<B> {
    let mut buffer = Some(buffer);
    let error = worker.release_after(|core| {
        let outcome = core.collect(op);
        if outcome.is_set_aside {
            core.abandon(op, Box::new(buffer.take()));
        }
        outcome.error.unwrap_or_else(given_already)
    });
    // In a forked child nothing runs the operation, so the buffer is free.
    Failure { error: error.unwrap_or_else(Error::forked), buffer }
}

impl<B: Owned, O> Drop for Request<B, O> {
    /// Leaves an operation and its buffer to the worker.
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the fields are not used again.
        let (worker, buffer) =
            unsafe { (ManuallyDrop::take(&mut self.worker), ManuallyDrop::take(&mut self.buffer)) };
        let op = RequestId(self.word);
        outline(move || {
            worker
                .and_then(|worker| worker.release_after(|core| core.abandon(op, Box::new(buffer))));
        });
    }
}

// Nothing points into a request: an `Owned` buffer's bytes lie elsewhere.
impl<B: Owned, O> Unpin for Request<B, O> {}

impl<B: Owned, O: Output<B>> Future for Request<B, O> {
    type Output = Result<O, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let is_ready =
            self.lock().map(|(worker, mut core, op)| worker.poll(&mut core, op, context.waker()));
        match is_ready {
            None | Some(Ok(true)) => Poll::Ready(self.take().wait()),
            Some(Ok(false)) => Poll::Pending,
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
