//! Arrays that peers may reach by key.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use ucp::{Foreign, Memory};

use crate::array::{Array, StreamQuery};
use crate::context::SharedContext;
use crate::data::{read_only, unclaimed};
use crate::deferred::{Deferred, drop_and_release};
use crate::error::{OrRaise, invalid};
use crate::target::RemoteKey;
use crate::waiting::{duration, on_thread};

/// What peers may do with a region.
#[pyclass(module = "ucxide", frozen, eq, hash)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    /// Nothing: the region only serves this side's `Blocks`.
    Local,
    Read,
    Write,
    ReadWrite,
}

impl From<Access> for ucp::Access {
    fn from(access: Access) -> Self {
        match access {
            Access::Local => Self::Local,
            Access::Read => Self::Read,
            Access::Write => Self::Write,
            Access::ReadWrite => Self::ReadWrite,
        }
    }
}

impl From<ucp::Access> for Access {
    fn from(access: ucp::Access) -> Self {
        match access {
            ucp::Access::Read => Self::Read,
            ucp::Access::Write => Self::Write,
            ucp::Access::ReadWrite | ucp::Access::NicAtomics => Self::ReadWrite,
            _ => Self::Local,
        }
    }
}

/// An array that peers may reach through its key, and that `Blocks` can name parts of. It keeps the array
/// alive. Its key dies with it and the lists that name it, or at `deregister`.
#[pyclass(module = "ucxide", frozen)]
pub struct Region {
    /// Absent once it is deregistered.
    parts: Mutex<Option<(ucp::Region, Option<StreamQuery>)>>,
    key: ucp::RemoteKey,
    memory: Memory,
    pub context: Arc<SharedContext>,
}

impl Region {
    pub fn new(
        context: &Arc<SharedContext>,
        object: &Bound<'_, PyAny>,
        access: Access,
    ) -> PyResult<Self> {
        let array = Array::of(object)?;
        let (span, stream) = (array.shape.first_run(), StreamQuery::new(object, &array)?);
        let is_claimed = |it: &Arc<uct::Domain>| it.allocation_id(span.address).is_some();
        if !array.shape.is_contiguous() {
            return Err(invalid(
                "a region must be contiguous: register the array that this one is a view of, and \
                 name its parts with Blocks",
            ));
        } else if !array.is_writable && matches!(access, Access::Write | Access::ReadWrite) {
            return Err(read_only());
        } else if array.is_on_gpu && span.length > 0 && !context.raw().detectors().any(is_claimed) {
            return Err(unclaimed(&array));
        }
        let foreign = Foreign::new(span.address as *mut u8, span.length);
        let foreign = if array.is_writable { foreign } else { foreign.read_only() };
        let foreign = foreign.owner(Deferred::new(array.loan));
        // SAFETY: the loan keeps the memory, and no reference is ever made to a region's bytes.
        let register = || context.register(unsafe { context.adopt(foreign) }?, access.into());
        let region = object.py().detach(register).or_raise()?;
        Ok(Self {
            key: region.key(),
            memory: region.memory(),
            parts: Some((region, stream)).into(),
            context: Arc::clone(context),
        })
    }

    pub fn parts(&self) -> PyResult<(ucp::Region, Option<StreamQuery>)> {
        let parts = self.parts.lock().clone();
        parts.ok_or_else(|| invalid("the region has been deregistered"))
    }
}

#[pymethods]
impl Region {
    /// The key that lets a peer reach it through any worker of its context.
    #[getter]
    fn key(&self) -> RemoteKey {
        RemoteKey(self.key)
    }

    /// Its length in bytes.
    #[getter]
    fn len(&self) -> usize {
        self.key.len()
    }

    /// The memory that it lies in, such as "heap" or "cuda:0".
    #[getter]
    fn memory(&self) -> String {
        self.memory.to_string()
    }

    /// Kills the key now, and waits until accesses in flight have ended. If a list, a request or a peer
    /// still uses the region after `timeout` seconds, this raises `TimedOut`.
    fn deregister(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        let timeout = duration(Some(timeout))?;
        let Some((region, _)) = self.parts.lock().take() else { return Ok(()) };
        on_thread(py, move || region.deregister(timeout)).map(|buffer| drop_and_release(py, buffer))
    }

    fn __repr__(&self) -> String {
        format!("Region({} bytes of {}, {:?})", self.len(), self.memory, self.key.access())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some((region, _)) = self.parts.get_mut().take() {
            Python::attach(|py| drop_and_release(py, region));
        }
    }
}
