//! Receives, which a worker offers for all its peers and an endpoint for one.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::data::{Data, Role, post};
use crate::error::OrRaise;
use crate::message::{Incoming, Message};
use crate::operation::block_on;
use crate::request::Request;
use crate::worker::Owner;

/// The tags that a receive accepts, where one number is not enough.
#[pyclass(module = "ucxide", frozen)]
pub struct Tags(ucp::Tags);

#[pymethods]
impl Tags {
    /// Every tag.
    #[classattr]
    const ANY: Self = Self(ucp::Tags::ANY);

    /// The tags that equal `tag` in the bits that are set in `mask`.
    #[staticmethod]
    fn masked(tag: u64, mask: u64) -> Self {
        Self(ucp::Tags::masked(tag, mask))
    }
}

#[inline]
fn wanted(tags: &Bound<'_, PyAny>) -> PyResult<ucp::Tags> {
    match tags.cast_exact::<Tags>() {
        Ok(tags) => Ok(tags.get().0),
        Err(_) => Ok(tags.extract::<u64>()?.into()),
    }
}

/// The receives of a `Worker`, from any peer, and of an `Endpoint`, from its own.
#[pyclass(module = "ucxide", frozen, subclass)]
pub struct Inbox {
    from: Option<ucp::Endpoint>,
    owner: Arc<Owner>,
}

/// Calls the method that an endpoint and a worker both have.
macro_rules! either {
    ($inbox:ident . $($call:tt)*) => {
        match &$inbox.from {
            Some(endpoint) => endpoint.$($call)*,
            None => $inbox.owner.worker.$($call)*,
        }
    };
}

impl Inbox {
    pub fn new(from: Option<ucp::Endpoint>, owner: &Arc<Owner>) -> Self {
        Self { from, owner: Arc::clone(owner) }
    }

    #[inline]
    fn receiving(
        &self,
        tags: &Bound<'_, PyAny>,
        data: &Bound<'_, PyAny>,
    ) -> PyResult<ucp::Request<Data, (Data, ucp::Message)>> {
        let tags = wanted(tags)?;
        post(&self.owner.context, data, Role::Receive, |data| either!(self.start_recv(tags, data)))
    }
}

#[pymethods]
impl Inbox {
    /// Receives the oldest message that has one of `tags` into the start of `data`. One that is longer
    /// is consumed, writes nothing, and raises `Truncated`.
    fn recv(&self, tags: &Bound<'_, PyAny>, data: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        block_on(data.py(), &self.owner, self.receiving(tags, data)?)
    }

    /// Starts a `recv`. Receives are matched in the order posted.
    fn start_recv(&self, tags: &Bound<'_, PyAny>, data: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::taking(self.receiving(tags, data)?, &self.owner))
    }

    /// As `recv`, into new bytes, which come with the `Message`. One of more than `limit` bytes is
    /// consumed, and raises `Truncated`.
    fn recv_vec(&self, tags: &Bound<'_, PyAny>, limit: usize) -> PyResult<Py<PyAny>> {
        let (py, tags) = (tags.py(), wanted(tags)?);
        let incoming = block_on(py, &self.owner, either!(self.start_claim(tags)))?;
        incoming.bind(py).cast::<Incoming>()?.get().recv_vec(py, limit)
    }

    /// Describes the message that `recv` would get now, if there is one, and leaves it there.
    fn probe(&self, tags: &Bound<'_, PyAny>) -> PyResult<Option<Message>> {
        Ok(either!(self.probe(wanted(tags)?)).or_raise()?.map(Message))
    }

    /// Claims the message that `recv` would get now, if there is one, to be received once its length
    /// is known.
    fn claim(&self, tags: &Bound<'_, PyAny>) -> PyResult<Option<Incoming>> {
        let claimed = either!(self.claim(wanted(tags)?)).or_raise()?;
        Ok(claimed.map(|incoming| Incoming::new(incoming, &self.owner)))
    }

    /// Starts waiting for a message to `claim`.
    fn start_claim(&self, tags: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::taking(either!(self.start_claim(wanted(tags)?)), &self.owner))
    }

    /// Waits for the next active message that has this `id`.
    fn recv_active(&self, py: Python<'_>, id: u32) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, either!(self.start_recv_active(id)))
    }

    /// Starts a `recv_active`.
    fn start_recv_active(&self, id: u32) -> Request {
        Request::taking(either!(self.start_recv_active(id)), &self.owner)
    }

    /// Waits for the next active message, whatever its id, which is its message's tag.
    fn recv_any_active(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, either!(self.start_recv_any_active()))
    }

    /// Starts a `recv_any_active`.
    fn start_recv_any_active(&self) -> Request {
        Request::taking(either!(self.start_recv_any_active()), &self.owner)
    }
}
