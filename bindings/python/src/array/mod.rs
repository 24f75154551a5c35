//! Finding the memory of a Python object.
//!
//! The buffer protocol and DLPack's table of C functions are called from here. The protocols that are
//! made of Python calls are in `_arrays.py`.

mod buffer;
mod dlpack;
mod shape;

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

pub use self::shape::Shape;
use crate::callback::Callback;

/// The memory of an object, which stays where it is while `loan` exists.
pub struct Array {
    pub shape: Shape,
    pub items: Items,
    pub is_writable: bool,
    pub is_on_gpu: bool,
    /// The GPU stream whose work a transfer must follow.
    pub stream: Option<usize>,
    pub loan: Loan,
}

/// What an array holds, as far as that matters here. The numbers are sizes in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Items {
    Signed(usize),
    Unsigned(usize),
    Complex,
    Other,
}

/// Dropping it gives the memory back, which needs the interpreter's lock.
#[allow(dead_code, reason = "the contents are only ever dropped")]
pub enum Loan {
    Buffer(buffer::View),
    Dlpack(dlpack::Managed),
    Object(Py<PyAny>),
}

/// How the objects of one type show their memory.
#[derive(Clone, Copy)]
enum Protocol {
    Buffer,
    Exchange(&'static dlpack::Exchange),
    Python,
}

impl Array {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let array = match Protocol::of(object)? {
            Protocol::Buffer => return buffer::borrow(object),
            Protocol::Exchange(exchange) => exchange.borrow(object)?,
            Protocol::Python => borrow_by_python(object)?,
        };
        // Only such a tensor can be one of PyTorch's lazy views.
        if array.items == Items::Complex || !array.shape.is_contiguous() {
            static CHECK: Callback = Callback::new("ucxide._arrays", "refuse_lazy_view");
            CHECK.call(object.py(), (object,))?;
        }
        Ok(array)
    }

    /// Whether `object` has one of the protocols that host arrays use.
    pub fn is_one(object: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(buffer::is_offered(object) || object.hasattr(intern!(object.py(), "__dlpack__"))?)
    }
}

impl Protocol {
    fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        /// Programs use few types of array. The limit is for one that keeps making classes.
        const MAX_KNOWN: usize = 32;
        // It is locked only under the interpreter's lock, so never during a `fork`.
        static KNOWN: Mutex<Vec<(Py<PyType>, Protocol)>> = Mutex::new(Vec::new());

        let class = object.get_type();
        if let Some(&(_, protocol)) = KNOWN.lock().iter().find(|(known, _)| known.is(&class)) {
            return Ok(protocol);
        }
        // The buffer protocol knows nothing of streams, so it is not for a type that may be on a GPU.
        let protocol =
            if buffer::is_offered(object) && !class.hasattr("__cuda_array_interface__")? {
                Self::Buffer
            } else {
                dlpack::Exchange::of(&class)?.map_or(Self::Python, Self::Exchange)
            };
        let mut known = KNOWN.lock();
        let forgotten = (known.len() == MAX_KNOWN).then(|| known.remove(0));
        known.push((class.unbind(), protocol));
        // Freeing a class can run Python code.
        drop(known);
        drop(forgotten);
        Ok(protocol)
    }
}

fn borrow_by_python(object: &Bound<'_, PyAny>) -> PyResult<Array> {
    static EXPORT: Callback = Callback::new("ucxide._arrays", "export");
    let exported = EXPORT.call(object.py(), (object,))?;
    let (memory, stream, is_read_only): (Bound<'_, PyAny>, Option<usize>, bool) =
        exported.extract()?;
    if let Ok(capsule) = memory.cast::<PyCapsule>() {
        let array = dlpack::consume(capsule)?;
        return Ok(Array { stream, is_writable: array.is_writable && !is_read_only, ..array });
    }
    let (address, item_size, counts, strides): (usize, usize, Vec<isize>, Option<Vec<isize>>) =
        memory.extract()?;
    let stride = |axis: usize| strides.as_ref().and_then(|strides| strides.get(axis).copied());
    let axes = counts.iter().enumerate().map(|(axis, &count)| (count, stride(axis)));
    Ok(Array {
        shape: Shape::new(address, item_size, axes)?,
        items: Items::Other,
        is_writable: !is_read_only,
        is_on_gpu: true,
        stream,
        loan: Loan::Object(object.clone().unbind()),
    })
}

/// A way to ask, at each transfer, which stream is current for a GPU array that is registered.
#[derive(Clone)]
pub enum StreamQuery {
    Exchange(&'static dlpack::Exchange, dlpack::Device),
    Export(Arc<Py<PyAny>>),
}

impl StreamQuery {
    /// Absent for host memory. `array` is that of `object`.
    pub fn new(object: &Bound<'_, PyAny>, array: &Array) -> PyResult<Option<Self>> {
        Ok(match (Protocol::of(object)?, &array.loan) {
            _ if !array.is_on_gpu => None,
            (Protocol::Exchange(exchange), Loan::Dlpack(managed)) => {
                Some(Self::Exchange(exchange, managed.device()))
            }
            _ => Some(Self::Export(Arc::new(object.clone().unbind()))),
        })
    }

    pub fn current(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        match self {
            Self::Exchange(exchange, device) => exchange.current_stream(py, *device).map(Some),
            Self::Export(object) => Ok(borrow_by_python(object.bind(py))?.stream),
        }
    }
}

impl PartialEq for StreamQuery {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exchange(one, device), Self::Exchange(other, other_device)) => {
                std::ptr::eq(*one, *other) && device == other_device
            }
            (Self::Export(one), Self::Export(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}
