//! Endpoints: sending, one-sided access, flushing and closing.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use ucp::Operation;

use crate::data::{Data, Role, post};
use crate::error::{OrRaise, invalid};
use crate::inbox::Inbox;
use crate::operation::block_on;
use crate::request::Request;
use crate::target::Target;
use crate::waiting::on_thread;
use crate::worker::Owner;

type Transfer = PyResult<ucp::Request<Data>>;

/// A worker's connection to one peer, in both directions. It stays open until one side closes it, or
/// that side's worker ends.
#[pyclass(module = "ucxide", frozen, extends = Inbox)]
pub struct Endpoint {
    endpoint: ucp::Endpoint,
    owner: Arc<Owner>,
}

impl Endpoint {
    pub fn new(py: Python<'_>, endpoint: ucp::Endpoint, owner: &Arc<Owner>) -> PyResult<Py<Self>> {
        let inbox = PyClassInitializer::from(Inbox::new(Some(endpoint.clone()), owner));
        Py::new(py, inbox.add_subclass(Self { endpoint, owner: Arc::clone(owner) }))
    }

    #[inline]
    fn sending(&self, tag: u64, data: &Bound<'_, PyAny>) -> Transfer {
        post(&self.owner.context, data, Role::Source, |data| self.endpoint.start_send(tag, data))
    }

    fn sending_sync(&self, tag: u64, data: &Bound<'_, PyAny>) -> Transfer {
        let start = |data| self.endpoint.start_send_sync(tag, data);
        post(&self.owner.context, data, Role::Source, start)
    }

    fn sending_active(&self, id: u32, header: &[u8], payload: &Bound<'_, PyAny>) -> Transfer {
        let start = |payload| self.endpoint.start_send_active(id, header, payload);
        post(&self.owner.context, payload, Role::Source, start)
    }

    fn putting(&self, data: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> Transfer {
        let target = Target::new(target)?;
        let start = |data| self.endpoint.start_put(data, target.borrowed());
        post(&self.owner.context, data, Role::Source, start)
    }

    fn getting(&self, data: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> Transfer {
        let target = Target::new(target)?;
        let start = |data| self.endpoint.start_get(data, target.borrowed());
        post(&self.owner.context, data, Role::Get, start)
    }
}

#[pymethods]
impl Endpoint {
    /// The id of the worker at the other end.
    #[getter]
    fn peer(&self) -> u64 {
        self.endpoint.peer().bits()
    }

    /// What the peer's host calls itself, once it is connected. That is the peer's own word.
    #[getter]
    fn peer_host(&self) -> Option<&str> {
        self.endpoint.peer_host()
    }

    /// The peer's "host:port" as it appears here, once it is connected by tcp.
    #[getter]
    fn peer_addr(&self) -> Option<String> {
        self.endpoint.peer_addr().map(|address| address.to_string())
    }

    /// Sends `data` under `tag`, and waits until `data` is free. A long message is free only once it is
    /// received, so two peers that both send first should use `start_send`.
    fn send(&self, tag: u64, data: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        block_on(data.py(), &self.owner, self.sending(tag, data)?)
    }

    /// Starts a `send`.
    fn start_send(&self, tag: u64, data: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::new(self.sending(tag, data)?, &self.owner))
    }

    /// Sends `data` under `tag`, and waits until a receive has matched it.
    fn send_sync(&self, tag: u64, data: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        block_on(data.py(), &self.owner, self.sending_sync(tag, data)?)
    }

    /// Starts a `send_sync`.
    fn start_send_sync(&self, tag: u64, data: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::new(self.sending_sync(tag, data)?, &self.owner))
    }

    /// Sends an active message: a `header` of up to 8 KiB, which the receiver sees first, and a payload
    /// of any length, for which it then chooses a buffer.
    fn send_active(
        &self,
        id: u32,
        header: PyBackedBytes,
        payload: &Bound<'_, PyAny>,
    ) -> PyResult<Py<PyAny>> {
        block_on(payload.py(), &self.owner, self.sending_active(id, &header, payload)?)
    }

    /// Starts a `send_active`.
    fn start_send_active(
        &self,
        id: u32,
        header: PyBackedBytes,
        payload: &Bound<'_, PyAny>,
    ) -> PyResult<Request> {
        Ok(Request::new(self.sending_active(id, &header, payload)?, &self.owner))
    }

    /// Writes `data` to `target` in the peer's memory, and waits until the bytes are there.
    fn put(&self, data: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        block_on(data.py(), &self.owner, self.putting(data, target)?)
    }

    /// Starts a `put`.
    fn start_put(&self, data: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::new(self.putting(data, target)?, &self.owner))
    }

    /// Fills `data` from `target` in the peer's memory.
    fn get(&self, data: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        block_on(data.py(), &self.owner, self.getting(data, target)?)
    }

    /// Starts a `get`.
    fn start_get(&self, data: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<Request> {
        Ok(Request::new(self.getting(data, target)?, &self.owner))
    }

    /// Makes every later operation start only once all earlier puts and gets have ended.
    fn fence(&self) -> PyResult<()> {
        self.endpoint.fence().or_raise()
    }

    /// Waits until it is connected and all earlier sends, puts and gets have arrived. It raises the first
    /// failure of any whose request was dropped.
    fn flush(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, self.endpoint.start_flush())
    }

    /// Starts a `flush`.
    fn start_flush(&self) -> Request {
        Request::new(self.endpoint.start_flush(), &self.owner)
    }

    /// Flushes it, and then closes it for both sides.
    fn close(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, self.endpoint.start_close())
    }

    /// Starts a `close`.
    fn start_close(&self) -> Request {
        Request::new(self.endpoint.start_close(), &self.owner)
    }

    /// Waits for it to end. This returns if either side has closed it, and otherwise raises the cause.
    fn wait_closed(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, self.endpoint.start_wait_closed())
    }

    /// Starts a `wait_closed`.
    fn start_wait_closed(&self) -> Request {
        Request::new(self.endpoint.start_wait_closed(), &self.owner)
    }

    /// Closes it now. Operations in flight fail.
    fn abort(&self) {
        self.endpoint.abort();
    }

    /// The path that a "send", "put" or "get" takes between two sorts of memory, such as "heap" and
    /// "cuda", as a table for people.
    fn explain(
        &self,
        py: Python<'_>,
        operation: &str,
        source: &str,
        sink: &str,
    ) -> PyResult<String> {
        let operation = match operation {
            "send" => Operation::Send,
            "put" => Operation::Put,
            "get" => Operation::Get,
            other => return Err(invalid(format!("expected send, put or get, not {other:?}"))),
        };
        let (source, sink) = (source.parse().or_raise()?, sink.parse().or_raise()?);
        let endpoint = self.endpoint.clone();
        on_thread(py, move || Ok(endpoint.explain(operation, source, sink)?.to_string()))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.endpoint)
    }
}
