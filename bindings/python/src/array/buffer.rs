//! The buffer protocol.
//!
//! It joined the stable ABI in CPython 3.11, so PyO3 leaves it out for 3.10. But 3.10 exports the same
//! three functions with the same structure, and takes no more changes, so they are declared here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::{Array, Items, Loan, Shape};

/// `PyBUF_STRIDES` and `PyBUF_FORMAT`.
const STRIDES: c_int = 0x18;
const FORMAT: c_int = 0x04;

/// `Py_buffer`.
#[repr(C)]
struct Buffer {
    buf: *mut c_void,
    obj: *mut PyObject,
    len: isize,
    itemsize: isize,
    readonly: c_int,
    ndim: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

unsafe extern "C" {
    fn PyObject_CheckBuffer(object: *mut PyObject) -> c_int;
    fn PyObject_GetBuffer(object: *mut PyObject, buffer: *mut Buffer, flags: c_int) -> c_int;
    fn PyBuffer_Release(buffer: *mut Buffer);
}

/// An exported buffer. It is on the heap because it may point into itself.
pub struct View(NonNull<Buffer>);

// SAFETY: any thread may release a buffer, if it holds the interpreter's lock as `Loan` demands.
unsafe impl Send for View {}

impl View {
    #[inline]
    fn new(object: &Bound<'_, PyAny>, flags: c_int) -> PyResult<Self> {
        let buffer = NonNull::from(Box::leak(Box::new(MaybeUninit::<Buffer>::uninit())));
        // SAFETY: the object is alive, and the call fills the structure unless it fails.
        unsafe {
            if PyObject_GetBuffer(object.as_ptr(), buffer.as_ptr().cast(), flags) != 0 {
                drop(Box::from_raw(buffer.as_ptr()));
                return Err(PyErr::fetch(object.py()));
            }
        }
        Ok(Self(buffer.cast()))
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: `new` boxed and filled it, and a `Loan` is dropped under the interpreter's lock.
        unsafe {
            PyBuffer_Release(self.0.as_ptr());
            drop(Box::from_raw(self.0.as_ptr()));
        }
    }
}

pub fn is_offered(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is alive.
    unsafe { PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

#[inline]
pub fn borrow(object: &Bound<'_, PyAny>) -> PyResult<Array> {
    let view =
        View::new(object, STRIDES | FORMAT).or_else(|error| without_format(object, error))?;
    // SAFETY: the exporter has filled the structure, and keeps what it points to until the release.
    let buffer = unsafe { view.0.as_ref() };
    // SAFETY: likewise.
    let format = (!buffer.format.is_null()).then(|| unsafe { CStr::from_ptr(buffer.format) });
    let (address, size) = (buffer.buf as usize, buffer.itemsize as usize);
    let items = match format.map_or(&[][..], CStr::to_bytes) {
        [code] | [b'@' | b'=', code] if b"bhilqn".contains(code) => Items::Signed(size),
        [code] | [b'@' | b'=', code] if b"BHILQN".contains(code) => Items::Unsigned(size),
        // Colons enclose the names of a record's fields.
        format if format.split(|&it| it == b':').step_by(2).any(|codes| codes.contains(&b'O')) => {
            return Err(holds_objects());
        }
        _ => Items::Other,
    };
    let shape = if buffer.shape.is_null() || buffer.strides.is_null() {
        Shape::contiguous(address, buffer.len as usize)
    } else {
        // SAFETY: both arrays have an entry for each axis.
        let axis = |axis| unsafe { (*buffer.shape.add(axis), Some(*buffer.strides.add(axis))) };
        Shape::new(address, size, (0..buffer.ndim as usize).map(axis))?
    };
    let is_writable = buffer.readonly == 0;
    Ok(Array {
        shape,
        items,
        is_writable,
        is_on_gpu: false,
        stream: None,
        loan: Loan::Buffer(view),
    })
}

/// NumPy has no format for bfloat16, fp8 or times, but exports their bytes if none is asked for.
#[cold]
fn without_format(object: &Bound<'_, PyAny>, error: PyErr) -> PyResult<View> {
    match object.getattr("dtype").and_then(|dtype| dtype.getattr("hasobject")?.is_truthy()) {
        Ok(false) => View::new(object, STRIDES),
        Ok(true) => Err(holds_objects()),
        Err(_) => Err(error),
    }
}

/// Their bytes are addresses, which a peer must neither see nor choose.
fn holds_objects() -> PyErr {
    PyTypeError::new_err("an array of Python objects cannot be moved: serialise them to bytes")
}
