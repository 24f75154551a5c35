//! Listeners.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use ucp::ErrorKind;

use crate::error::error;
use crate::operation::block_on;
use crate::request::Request;
use crate::worker::Owner;

/// A TCP port at which peers find a worker. They then connect by the best transport that works.
#[pyclass(module = "ucxide", frozen)]
pub struct Listener {
    /// Absent once it is closed.
    listener: Mutex<Option<ucp::Listener>>,
    /// Where it listens, as "host:port", with the port that the system chose if that was given as 0.
    #[pyo3(get)]
    local_addr: String,
    owner: Arc<Owner>,
}

impl Listener {
    pub fn new(listener: ucp::Listener, owner: &Arc<Owner>) -> Self {
        let local_addr = listener.local_addr().to_string();
        Self { listener: Mutex::new(Some(listener)), local_addr, owner: Arc::clone(owner) }
    }

    fn accepting(&self) -> PyResult<ucp::Request<(), ucp::Endpoint>> {
        let request = self.listener.lock().as_ref().map(ucp::Listener::start_accept);
        request.ok_or_else(|| error(ErrorKind::Closed, "the listener is closed"))
    }
}

#[pymethods]
impl Listener {
    /// Waits for the next peer that connects through this listener.
    fn accept(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        block_on(py, &self.owner, self.accepting()?)
    }

    /// Starts an `accept`.
    fn start_accept(this: Bound<'_, Self>) -> PyResult<Request> {
        let request = Request::taking(this.get().accepting()?, &this.get().owner);
        Ok(request.needing(this.into_any().unbind()))
    }

    /// Closes the port, as dropping the listener does. Its endpoints stay open.
    fn close(&self) {
        self.listener.lock().take();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        format!("Listener({})", self.local_addr)
    }
}
