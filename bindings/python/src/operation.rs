//! Operations in flight, behind one trait, and their results as Python objects.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ucp::{Failure, Output, Owned};

use crate::data::{Data, finish};
use crate::deferred::drop_and_release;
use crate::endpoint::Endpoint;
use crate::error::OrRaise;
use crate::message::{Incoming, Message};
use crate::waiting::in_slices;
use crate::worker::Owner;

/// What an operation has ended with.
pub enum Outcome {
    Nothing,
    Moved(Data),
    Received(Data, ucp::Message),
    Bytes(Vec<u8>, ucp::Message),
    Claimed(ucp::Incoming),
    Connected(ucp::Endpoint),
    Failed(ucp::Error, Option<Data>),
}

/// No method touches the interpreter, and none is called again once one has given the outcome.
pub trait Operation: Send {
    /// Advances it for at most `timeout`, and says whether it has ended.
    fn wait_for(&mut self, timeout: Duration) -> bool;

    /// Gives the outcome if it has ended, and otherwise has `waker` woken when it does.
    fn poll(&mut self, waker: &Waker) -> Option<Outcome>;

    /// Says whether it is now about to end.
    fn cancel(&mut self) -> bool;

    /// Gives the outcome, once `wait_for` has said that there is one.
    #[inline]
    fn collect(&mut self) -> Outcome {
        self.poll(Waker::noop()).expect("the operation has ended")
    }
}

/// Waits for `operation`, which Ctrl-C cancels, and gives its result.
#[inline]
pub fn block_on(
    py: Python<'_>,
    owner: &Arc<Owner>,
    mut operation: impl Operation,
) -> PyResult<Py<PyAny>> {
    if !operation.wait_for(Duration::ZERO)
        && let Err(interrupt) = in_slices(py, Duration::MAX, |slice| operation.wait_for(slice))
    {
        // The caller may reuse its array at once, so the transfer must be over. A second Ctrl-C gives up on that.
        if operation.cancel()
            && in_slices(py, Duration::MAX, |slice| operation.wait_for(slice)).is_ok()
        {
            drop(operation.collect().into_python(py, owner));
        }
        drop_and_release(py, operation);
        return Err(interrupt);
    }
    operation.collect().into_python(py, owner)?.or_raise()
}

impl Outcome {
    /// Releases the operation's data, and gives its own result unless Python fails to make that.
    #[inline]
    pub fn into_python(
        self,
        py: Python<'_>,
        owner: &Arc<Owner>,
    ) -> PyResult<ucp::Result<Py<PyAny>>> {
        Ok(Ok(match self {
            Self::Nothing => py.None(),
            Self::Moved(data) => {
                finish(py, data, usize::MAX);
                py.None()
            }
            Self::Received(data, message) => {
                finish(py, data, message.len());
                Message(message).into_py_any(py)?
            }
            Self::Bytes(bytes, message) => {
                (PyBytes::new(py, &bytes), Message(message)).into_py_any(py)?
            }
            Self::Claimed(incoming) => Incoming::new(incoming, owner).into_py_any(py)?,
            Self::Connected(endpoint) => Endpoint::new(py, endpoint, owner)?.into_any(),
            Self::Failed(error, data) => {
                data.into_iter().for_each(|data| finish(py, data, 0));
                return Ok(Err(error));
            }
        }))
    }
}

/// What a request owns.
pub trait Buffer: Owned + Sized {
    fn into_data(self) -> Option<Data> {
        None
    }
}

impl Buffer for () {}
impl Buffer for Vec<u8> {}
impl Buffer for Data {
    fn into_data(self) -> Option<Data> {
        Some(self)
    }
}

macro_rules! outcomes {
    ($($output:ty: $pattern:pat => $outcome:expr;)*) => {$(
        impl From<$output> for Outcome {
            #[inline]
            fn from($pattern: $output) -> Self {
                $outcome
            }
        }
    )*};
}

outcomes! {
    (): () => Self::Nothing;
    Data: data => Self::Moved(data);
    (Data, ucp::Message): (data, message) => Self::Received(data, message);
    (Vec<u8>, ucp::Message): (bytes, message) => Self::Bytes(bytes, message);
    ucp::Incoming: incoming => Self::Claimed(incoming);
    ucp::Endpoint: endpoint => Self::Connected(endpoint);
}

impl<B: Buffer> From<Failure<B>> for Outcome {
    fn from(failure: Failure<B>) -> Self {
        Self::Failed(failure.error().clone(), failure.into_buffer().and_then(B::into_data))
    }
}

impl<B: Buffer, O: Output<B> + Into<Outcome>> Operation for ucp::Request<B, O> {
    #[inline]
    fn wait_for(&mut self, timeout: Duration) -> bool {
        if timeout.is_zero() { self.test() } else { self.wait_for(timeout) }
    }

    #[inline]
    fn poll(&mut self, waker: &Waker) -> Option<Outcome> {
        match Pin::new(self).poll(&mut Context::from_waker(waker)) {
            Poll::Ready(result) => Some(result.map_or_else(Into::into, Into::into)),
            Poll::Pending => None,
        }
    }

    fn cancel(&mut self) -> bool {
        self.cancel();
        true
    }
}

/// A connection in the making, which Rust can only await.
pub struct Connecting {
    future: ucp::Connecting,
    outcome: Option<Outcome>,
}

impl Connecting {
    pub fn new(future: ucp::Connecting) -> Self {
        Self { future, outcome: None }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Operation for Connecting {
    fn wait_for(&mut self, timeout: Duration) -> bool {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        self.outcome = self.poll(&waker).or_else(|| {
            thread::park_timeout(timeout);
            self.poll(&waker)
        });
        self.outcome.is_some()
    }

    fn poll(&mut self, waker: &Waker) -> Option<Outcome> {
        self.outcome.take().or_else(|| {
            match Pin::new(&mut self.future).poll(&mut Context::from_waker(waker)) {
                Poll::Ready(Ok(endpoint)) => Some(endpoint.into()),
                Poll::Ready(Err(error)) => Some(Outcome::Failed(error, None)),
                Poll::Pending => None,
            }
        })
    }

    /// An attempt goes on until its time limit.
    fn cancel(&mut self) -> bool {
        false
    }
}
