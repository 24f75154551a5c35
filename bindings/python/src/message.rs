//! Messages as their receiver sees them.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::data::{Data, Role, post};
use crate::endpoint::Endpoint;
use crate::error::invalid;
use crate::operation::block_on;
use crate::request::Request;
use crate::worker::Owner;

/// What came, and from whom.
#[pyclass(module = "ucxide", frozen)]
pub struct Message(pub ucp::Message);

#[pymethods]
impl Message {
    /// Its tag, or an active message's id.
    #[getter]
    fn tag(&self) -> u64 {
        self.0.tag()
    }

    /// The length of its payload in bytes.
    #[getter]
    fn len(&self) -> usize {
        self.0.len()
    }

    /// The id of the worker that sent it.
    #[getter]
    fn sender(&self) -> u64 {
        self.0.sender().bits()
    }

    /// The name of the protocol that brought it, once it has been received.
    #[getter]
    fn protocol(&self) -> &'static str {
        self.0.protocol()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// A message that is claimed, and whose payload goes wherever its holder chooses. A long payload stays
/// with its sender until then. Dropping this discards it.
#[pyclass(module = "ucxide", frozen)]
pub struct Incoming {
    /// Absent once it is being received.
    incoming: Mutex<Option<ucp::Incoming>>,
    message: ucp::Message,
    /// An active message's header.
    #[pyo3(get)]
    header: Vec<u8>,
    reply: ucp::Endpoint,
    owner: Arc<Owner>,
}

impl Incoming {
    pub fn new(incoming: ucp::Incoming, owner: &Arc<Owner>) -> Self {
        Self {
            message: incoming.message(),
            header: incoming.header().to_vec(),
            reply: incoming.reply(),
            incoming: Mutex::new(Some(incoming)),
            owner: Arc::clone(owner),
        }
    }

    fn take(&self) -> Option<ucp::Incoming> {
        self.incoming.lock().take()
    }

    /// Data that is refused leaves the message to be received.
    fn receiving(
        &self,
        data: &Bound<'_, PyAny>,
    ) -> PyResult<ucp::Request<Data, (Data, ucp::Message)>> {
        let start = |data| self.take().map(|incoming| incoming.start_recv(data));
        post(&self.owner.context, data, Role::Receive, start)?.ok_or_else(received_already)
    }
}

fn received_already() -> PyErr {
    invalid("this message has been received already")
}

#[pymethods]
impl Incoming {
    /// Its tag or id, its length and its sender.
    #[getter]
    fn message(&self) -> Message {
        Message(self.message)
    }

    /// The payload, if it was short enough to come along and has not been received. That depends on the
    /// sender's settings and credit as well, so be ready to receive it.
    #[getter]
    fn payload(&self) -> Option<Vec<u8>> {
        self.incoming.lock().as_ref()?.payload().map(<[u8]>::to_vec)
    }

    /// The way back to its sender: the endpoint that it came by.
    #[getter]
    fn reply(&self, py: Python<'_>) -> PyResult<Py<Endpoint>> {
        Endpoint::new(py, self.reply.clone(), &self.owner)
    }

    /// Receives the payload into `data`.
    fn recv(&self, data: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        block_on(data.py(), &self.owner, self.receiving(data)?)
    }

    /// Starts a `recv`.
    fn start_recv(&self, data: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::taking(self.receiving(data)?, &self.owner))
    }

    /// Receives the payload into new bytes, which come with the `Message`. If it has more than `limit`
    /// bytes it is discarded, and this raises `Truncated`.
    pub fn recv_vec(&self, py: Python<'_>, limit: usize) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, self.take().ok_or_else(received_already)?.start_recv_vec(limit))
    }

    /// Starts a `recv_vec`.
    fn start_recv_vec(&self, limit: usize) -> PyResult<Request> {
        let request = self.take().ok_or_else(received_already)?.start_recv_vec(limit);
        Ok(Request::taking(request, &self.owner))
    }

    fn __repr__(&self) -> String {
        format!("Incoming({:?})", self.message)
    }
}
