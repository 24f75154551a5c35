//! The two sorts of address: a worker's own, and a listener's host and port.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::error::{OrRaise, wrong_type};

/// What a peer needs to connect to a worker. Whoever has it can connect, so keep it as a secret.
#[pyclass(module = "ucxide", frozen)]
pub struct Address(pub ucp::Address);

#[pymethods]
impl Address {
    /// The address that `str` has written as `text`.
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        text.parse().map(Self).or_raise()
    }

    #[staticmethod]
    fn from_bytes(data: PyBackedBytes) -> PyResult<Self> {
        ucp::Address::from_bytes(&data).map(Self).or_raise()
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// The id of the worker that it leads to.
    #[getter]
    fn worker(&self) -> u64 {
        self.0.worker().bits()
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.to_bytes()
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.to_bytes() == other.to_bytes()
    }

    fn __hash__(&self) -> u64 {
        self.worker()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The text `host:port`, from that or from the pair that `socket` uses.
pub fn host_and_port(address: &Bound<'_, PyAny>) -> PyResult<String> {
    address.extract().or_else(|_| match address.extract::<(String, u16)>() {
        Ok((host, port)) if host.contains(':') => Ok(format!("[{host}]:{port}")),
        Ok((host, port)) => Ok(format!("{host}:{port}")),
        Err(_) => Err(wrong_type("\"host:port\" or a host and a port up to 65535", address)),
    })
}
