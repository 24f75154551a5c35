//! Contexts.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBool;
use ucp::{Settings, WorkerOptions};
use ucs::settings::general::MODULE_DIR;

use crate::callback::Callback;
use crate::error::OrRaise;
use crate::region::{Access, Region};
use crate::waiting::duration;
use crate::worker::Worker;

/// Ucxide, set up. `settings` override `ucx.conf` and the `UCX_*` variables.
///
/// It starts no GPU driver until GPU memory is used. A forked child makes a context of its own.
#[pyclass(module = "ucxide", frozen)]
pub struct Context(Arc<SharedContext>);

/// The last handle to a context. Dropping that waits for GPUs, and this does so with the interpreter's
/// lock released. So each object that keeps the context alive has one of these as its last field.
pub struct SharedContext(ManuallyDrop<ucp::Context>);

impl Deref for SharedContext {
    type Target = ucp::Context;

    fn deref(&self) -> &ucp::Context {
        &self.0
    }
}

impl Drop for SharedContext {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let context = unsafe { ManuallyDrop::take(&mut self.0) };
        Python::attach(|py| py.detach(|| drop(context)));
    }
}

#[pymethods]
impl Context {
    #[new]
    #[pyo3(signature = (settings = None))]
    fn new(py: Python<'_>, settings: Option<BTreeMap<String, Bound<'_, PyAny>>>) -> PyResult<Self> {
        static START: Callback = Callback::new("ucxide._background", "start");
        START.call(py, ())?;
        let mut all = Settings::load().or_raise()?;
        for (name, value) in settings.unwrap_or_default() {
            match value.cast::<PyBool>() {
                Ok(switch) => all.set(name, if switch.is_true() { "y" } else { "n" }),
                Err(_) => all.set(name, value.str()?.to_str()?),
            };
        }
        // The library looks for modules beside the program, which here is the interpreter.
        let package: PathBuf = py.import("ucxide")?.getattr("__file__")?.extract()?;
        let mut folders = MODULE_DIR.get(&all).or_raise()?;
        folders.push(package.with_file_name("lib/ucxide"));
        let folders: Vec<_> = folders.iter().map(|folder| folder.to_string_lossy()).collect();
        all.set("UCX_MODULE_DIR", folders.join(":"));
        let context = py.detach(|| ucp::Context::with_settings(&all)).or_raise()?;
        Ok(Self(Arc::new(SharedContext(ManuallyDrop::new(context)))))
    }

    /// A new worker. With `background_progress`, a thread advances it at all times, for a program that
    /// only exposes memory. A wait polls for `spin` seconds before it sleeps, in place of `UCX_WAIT_SPIN`.
    #[pyo3(signature = (*, background_progress = false, spin = None))]
    fn worker(
        &self,
        py: Python<'_>,
        background_progress: bool,
        spin: Option<f64>,
    ) -> PyResult<Py<Worker>> {
        let options = WorkerOptions::default().background_progress(background_progress);
        let spin: Option<Duration> = spin.map(|spin| duration(Some(spin))).transpose()?;
        let options = spin.map_or(options, |spin| options.spin(spin));
        let worker = py.detach(|| self.0.worker_with(options)).or_raise()?;
        Worker::new(py, worker, &self.0)
    }

    /// Makes a contiguous array a region that peers with its key can reach as `access` says.
    fn register(&self, array: &Bound<'_, PyAny>, access: PyRef<'_, Access>) -> PyResult<Region> {
        Region::new(&self.0, array, *access)
    }

    fn __repr__(&self) -> String {
        format!("{:?}", **self.0)
    }
}
