//! Workers.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use ucp::raw::RawContext;
use ucp::{ConnectOptions, WorkerId};
use ucs::fork::Birth;

use crate::address::{Address, host_and_port};
use crate::context::SharedContext;
use crate::deferred::release_buffers;
use crate::endpoint::Endpoint;
use crate::error::{OrRaise, invalid};
use crate::inbox::Inbox;
use crate::listener::Listener;
use crate::operation::{Connecting, block_on};
use crate::request::Request;
use crate::waiting::duration;

/// It is locked only under the interpreter's lock, so never during a `fork`.
static OWNERS: Mutex<Vec<Weak<Owner>>> = Mutex::new(Vec::new());

/// The last handle to a worker. Dropping that blocks while what was sent is on its way, and this does so
/// with the interpreter's lock released. So each object with a handle has one of these as its last field.
pub struct Owner {
    pub worker: ManuallyDrop<ucp::Worker>,
    pub context: RawContext,
    birth: Birth,
    _shared: Arc<SharedContext>,
}

impl Owner {
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.birth.inherited()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let worker = unsafe { ManuallyDrop::take(&mut self.worker) };
        Python::attach(|py| {
            py.detach(|| drop(worker));
            release_buffers(py);
        });
    }
}

/// The endpoints of all this process's workers, each with its `UCX_CLOSE_TIMEOUT` in seconds.
#[pyfunction]
pub fn open_endpoints(py: Python<'_>) -> PyResult<Vec<(Py<Endpoint>, f64)>> {
    let owners: Vec<_> = OWNERS.lock().iter().filter_map(Weak::upgrade).collect();
    let mut open = Vec::new();
    for owner in owners.iter().filter(|owner| !owner.is_inherited()) {
        let timeout = owner.context.close_timeout().as_secs_f64();
        for endpoint in owner.worker.endpoints().or_raise()? {
            open.push((Endpoint::new(py, endpoint, owner)?, timeout));
        }
    }
    Ok(open)
}

/// One place to send from and receive at, with its own connections and its own space of tags.
///
/// Any threads may use it. It closes with the last reference to it or to what was made from it.
#[pyclass(module = "ucxide", frozen, extends = Inbox)]
pub struct Worker(Arc<Owner>);

impl Worker {
    pub fn new(
        py: Python<'_>,
        worker: ucp::Worker,
        shared: &Arc<SharedContext>,
    ) -> PyResult<Py<Self>> {
        let worker = ManuallyDrop::new(worker);
        let (context, _shared) = (shared.raw(), Arc::clone(shared));
        let owner = Arc::new(Owner { worker, context, birth: Birth::now(), _shared });
        let mut owners = OWNERS.lock();
        owners.retain(|owner| owner.strong_count() > 0);
        owners.push(Arc::downgrade(&owner));
        drop(owners);
        Py::new(py, PyClassInitializer::from(Inbox::new(None, &owner)).add_subclass(Self(owner)))
    }

    fn connecting(
        &self,
        address: &Bound<'_, PyAny>,
        secret: &[u8],
        timeout: Option<f64>,
    ) -> PyResult<Connecting> {
        let mut options = ConnectOptions::default().secret(secret);
        if timeout.is_some() {
            options = options.timeout(duration(timeout)?);
        }
        Ok(Connecting::new(self.0.worker.start_connect_to(host_and_port(address)?, options)))
    }
}

fn worker_id(bits: u64) -> PyResult<WorkerId> {
    WorkerId::from_bits(bits).ok_or_else(|| invalid(format!("{bits} is no worker's id")))
}

#[pymethods]
impl Worker {
    /// Its id, as its peers see it.
    #[getter]
    fn id(&self) -> u64 {
        self.0.worker.id().bits()
    }

    /// What a peer passes to `connect`. Once this has been read, the worker takes callers that have it
    /// on every network address that its settings allow.
    #[getter]
    fn address(&self) -> Address {
        Address(self.0.worker.address())
    }

    /// The endpoint to the worker at `address`. It returns at once, and connects meanwhile.
    fn connect(&self, py: Python<'_>, address: &Address) -> PyResult<Py<Endpoint>> {
        Endpoint::new(py, py.detach(|| self.0.worker.connect(&address.0)).or_raise()?, &self.0)
    }

    /// Connects to the worker that listens at `address`, such as "node1:7000".
    #[pyo3(signature = (address, *, secret = None, timeout = None))]
    fn connect_to(
        &self,
        address: &Bound<'_, PyAny>,
        secret: Option<&[u8]>,
        timeout: Option<f64>,
    ) -> PyResult<Py<PyAny>> {
        let connecting = self.connecting(address, secret.unwrap_or_default(), timeout)?;
        block_on(address.py(), &self.0, connecting)
    }

    /// Starts a `connect_to`, which cannot be cancelled.
    #[pyo3(signature = (address, *, secret = None, timeout = None))]
    fn start_connect_to(
        &self,
        address: &Bound<'_, PyAny>,
        secret: Option<&[u8]>,
        timeout: Option<f64>,
    ) -> PyResult<Request> {
        Ok(Request::new(self.connecting(address, secret.unwrap_or_default(), timeout)?, &self.0))
    }

    /// Listens at `address`, such as "0.0.0.0:7000", for peers that know `secret` or else for anybody.
    #[pyo3(signature = (address, *, secret = None))]
    fn listen(&self, address: &Bound<'_, PyAny>, secret: Option<&[u8]>) -> PyResult<Listener> {
        let (py, address) = (address.py(), host_and_port(address)?);
        let listen = || self.0.worker.listen_with_secret(address, secret.unwrap_or_default());
        Ok(Listener::new(py.detach(listen).or_raise()?, &self.0))
    }

    /// The endpoint to a peer that is connected, such as a message's sender.
    fn endpoint(&self, py: Python<'_>, peer: u64) -> PyResult<Py<Endpoint>> {
        Endpoint::new(py, self.0.worker.endpoint(worker_id(peer)?), &self.0)
    }

    /// The endpoints that are connected or connecting, whichever side began.
    #[getter]
    fn endpoints(&self, py: Python<'_>) -> PyResult<Vec<Py<Endpoint>>> {
        let endpoints = self.0.worker.endpoints().or_raise()?;
        endpoints.into_iter().map(|endpoint| Endpoint::new(py, endpoint, &self.0)).collect()
    }

    /// Its totals and queue depths, by name.
    #[getter]
    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let all = self.0.worker.statistics().or_raise()?;
        let figures = [
            ("sent_operations", all.sent.operations),
            ("sent_bytes", all.sent.bytes),
            ("received_operations", all.received.operations),
            ("received_bytes", all.received.bytes),
            ("connections", all.connections),
            ("lost_connections", all.lost_connections),
            ("unreachable_peers", all.unreachable_peers),
            ("failed_requests", all.failed_requests),
            ("fallbacks", all.fallbacks),
            ("requests", all.requests as u64),
            ("posted_receives", all.posted_receives as u64),
            ("unreceived_messages", all.unreceived_messages as u64),
            ("unreceived_bytes", all.unreceived_bytes as u64),
        ];
        figures.into_py_dict(py)
    }

    /// Drops the unreceived messages that the ended connections to `peer` have left.
    fn discard_leftovers(&self, peer: u64) -> PyResult<()> {
        self.0.worker.discard_leftovers(worker_id(peer)?).or_raise()
    }

    /// Does the work that is ready, without blocking, and says whether there was any.
    fn progress(&self, py: Python<'_>) -> bool {
        let has_worked = self.0.worker.progress();
        release_buffers(py);
        has_worked
    }

    fn __repr__(&self) -> String {
        format!("{:?}", *self.0.worker)
    }
}
