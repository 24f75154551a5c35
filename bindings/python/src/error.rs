//! Errors as Python's exceptions, whose classes `_errors.py` defines.

use pyo3::prelude::*;
use ucp::{Error, ErrorKind};

use crate::callback::Callback;

/// The exception for `error`.
#[cold]
pub fn exception(error: &Error) -> PyErr {
    static MAKE: Callback = Callback::new("ucxide._errors", "make");
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.kind()), error.to_string());
        MAKE.call(py, arguments).map_or_else(|failure| failure, PyErr::from_value)
    })
}

#[cold]
pub fn error(kind: ErrorKind, message: impl Into<String>) -> PyErr {
    exception(&Error::new(kind, message))
}

#[cold]
pub fn invalid(message: impl Into<String>) -> PyErr {
    error(ErrorKind::InvalidInput, message)
}

/// Says that `found` is not what a call takes.
#[cold]
pub fn wrong_type(expected: &str, found: &Bound<'_, PyAny>) -> PyErr {
    match found.get_type().name() {
        Ok(name) => {
            pyo3::exceptions::PyTypeError::new_err(format!("expected {expected}, not {name}"))
        }
        Err(failure) => failure,
    }
}

pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error.into()))
    }
}
