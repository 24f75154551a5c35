//! Calling the parts of the package that are written in Python.

use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

unsafe extern "C-unwind" {
    fn PyObject_CallObject(function: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject;
}

/// A function of the package, which is looked up at its first call.
pub struct Callback {
    module: &'static str,
    name: &'static str,
    function: PyOnceLock<Py<PyAny>>,
}

/// Before CPython 3.14, a daemon thread that runs Python code during exit is ended by unwinding its
/// stack, which aborts the process when it meets Rust's frames. This stops the thread for good instead,
/// as later releases do.
struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

impl Callback {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, function: PyOnceLock::new() }
    }

    pub fn call<'py>(
        &self,
        py: Python<'py>,
        arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let function = self.function.import(py, self.module, self.name)?;
        let (arguments, guard) = (arguments.into_pyobject(py).map_err(Into::into)?, ParkOnUnwind);
        // SAFETY: both objects are alive, and the interpreter's lock is held.
        let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
        std::mem::forget(guard);
        // SAFETY: the call gives a new reference, or null with an exception set.
        unsafe { Bound::from_owned_ptr_or_err(py, result) }
    }
}
