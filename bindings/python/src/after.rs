//! Naming the GPU work that a transfer follows.

use pyo3::prelude::*;
use ucp::MemoryType;
use uct::Precedent;

use crate::error::invalid;

/// Data whose transfer starts after a given stream or event, in place of the data's current stream.
#[pyclass(module = "ucxide", frozen)]
pub struct After {
    pub data: Py<PyAny>,
    pub gate: (MemoryType, Precedent),
}

#[pymethods]
impl After {
    /// `data`, once a stream of "cuda" or "hip" has done the work that it holds when the transfer
    /// is posted. `stream` is the driver's handle, which must be valid then.
    #[staticmethod]
    fn stream(memory_type: &str, stream: usize, data: Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(memory_type, Precedent::Stream(stream), data)
    }

    /// `data`, once an event has happened. `event` is the driver's handle.
    #[staticmethod]
    fn event(memory_type: &str, event: usize, data: Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(memory_type, Precedent::Event(event), data)
    }
}

impl After {
    fn new(name: &str, precedent: Precedent, data: Bound<'_, PyAny>) -> PyResult<Self> {
        let vendor = MemoryType::named(name).filter(|&named| named != MemoryType::HOST);
        let vendor =
            vendor.ok_or_else(|| invalid(format!("expected \"cuda\" or \"hip\", not {name:?}")))?;
        if data.is_instance_of::<Self>() {
            return Err(invalid(
                "a transfer follows one stream or event; make that one wait for the others",
            ));
        }
        Ok(Self { data: data.unbind(), gate: (vendor, precedent) })
    }
}
