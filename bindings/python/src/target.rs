//! The remote side of a put or a get.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::blocks::Blocks;
use crate::error::{OrRaise, wrong_type};
use crate::region::Access;

/// What lets a peer reach a region. As a target, it stands for the region's start.
#[pyclass(module = "ucxide", frozen)]
pub struct RemoteKey(pub ucp::RemoteKey);

#[pymethods]
impl RemoteKey {
    /// The key that `str` has written as `text`.
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        text.parse().map(Self).or_raise()
    }

    #[staticmethod]
    fn from_bytes(data: PyBackedBytes) -> PyResult<Self> {
        ucp::RemoteKey::from_bytes(&data).map(Self).or_raise()
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// The region's length in bytes.
    #[getter]
    fn len(&self) -> usize {
        self.0.len()
    }

    /// What may be done with the region.
    #[getter]
    fn access(&self) -> Access {
        self.0.access().into()
    }

    /// The place `offset` bytes into the region.
    fn at(&self, offset: usize) -> Target {
        Target { place: Place::At(self.0, offset), notification: None }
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

    fn __hash__(&self, py: Python<'_>) -> PyResult<isize> {
        pyo3::types::PyBytes::new(py, &self.to_bytes()).hash()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// Where in a peer's memory a put or a get goes: a `RemoteKey`, `key.at(offset)`, or `Blocks` of keys.
#[pyclass(module = "ucxide", frozen)]
#[derive(Clone)]
pub struct Target {
    place: Place,
    notification: Option<(u32, Vec<u8>)>,
}

#[derive(Clone)]
enum Place {
    At(ucp::RemoteKey, usize),
    Blocks(ucp::Blocks<ucp::RemoteKey>),
}

#[pymethods]
impl Target {
    #[new]
    pub fn new(place: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(target) = place.cast_exact::<Self>() {
            Ok(target.get().clone())
        } else if let Ok(key) = place.cast_exact::<RemoteKey>() {
            Ok(key.get().at(0))
        } else if let Ok(blocks) = place.cast_exact::<Blocks>() {
            Ok(Self { place: Place::Blocks(blocks.try_borrow()?.remote()?), notification: None })
        } else {
            Err(wrong_type("a RemoteKey, a Target or Blocks of keys", place))
        }
    }

    /// The same place, with an active message that the peer gets only after the access has succeeded.
    fn notify(&self, id: u32, payload: PyBackedBytes) -> Self {
        Self { place: self.place.clone(), notification: Some((id, payload.to_vec())) }
    }
}

impl Target {
    pub fn borrowed(&self) -> ucp::Target<'_> {
        let target = match &self.place {
            Place::At(key, offset) => key.at(*offset),
            Place::Blocks(blocks) => blocks.into(),
        };
        self.notification.as_ref().map_or(target, |(id, payload)| target.notify(*id, payload))
    }
}
