//! DLPack 1: its capsules, and the table of C functions by which a type skips the Python calls.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};

use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};
use ucp::ErrorKind;

use super::{Array, Items, Loan, Shape};
use crate::error::{error, invalid};

const MAJOR_VERSION: u32 = 1;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
const IS_SUBBYTE_TYPE_PADDED: u64 = 4;

/// `DLDevice`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device {
    device_type: i32,
    id: i32,
}

/// `DLTensor`, with its `DLDataType` spelt out.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: Device,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In items. Null means C's order.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`, from before DLPack had versions.
#[repr(C)]
pub struct Unversioned {
    tensor: Tensor,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`. In another major version, only the fields up to the deleter hold.
#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// `DLPackExchangeAPI`. In another major version, only the first two fields hold.
#[repr(C)]
pub struct Exchange {
    version: [u32; 2],
    older: *const Self,
    allocate: *const c_void,
    export: unsafe extern "C" fn(*mut PyObject, *mut *mut Versioned) -> c_int,
    import: *const c_void,
    describe: *const c_void,
    current_work_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

// SAFETY: the table is constant.
unsafe impl Sync for Exchange {}

/// A tensor whose deleter is ours to call.
pub enum Managed {
    Unversioned(NonNull<Unversioned>),
    Versioned(NonNull<Versioned>),
}

// SAFETY: DLPack lets any thread call the deleter.
unsafe impl Send for Managed {}

impl Exchange {
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<Option<&'static Self>> {
        let capsule = class.getattr_opt("__dlpack_c_exchange_api__")?;
        let found = capsule.and_then(|capsule| contents::<Self>(&capsule, c"dlpack_exchange_api"));
        let mut table = found.map_or(ptr::null(), |table| table.as_ptr().cast_const());
        // SAFETY: the tables last as long as the process, and all versions begin alike.
        unsafe {
            while !table.is_null() && (*table).version[0] != MAJOR_VERSION {
                table = (*table).older;
            }
            Ok(table.as_ref())
        }
    }

    /// `object` is of the type that this table came from.
    pub(super) fn borrow(&self, object: &Bound<'_, PyAny>) -> PyResult<Array> {
        let mut tensor = ptr::null_mut();
        // SAFETY: the object is alive and of the right type, and the interpreter's lock is held.
        let status = unsafe { (self.export)(object.as_ptr(), &mut tensor) };
        let tensor = NonNull::new(tensor).filter(|_| status == 0);
        let managed = Managed::Versioned(tensor.ok_or_else(|| PyErr::fetch(object.py()))?);
        let mut array = managed.into_array()?;
        if let (true, Loan::Dlpack(managed)) = (array.is_on_gpu, &array.loan) {
            array.stream = Some(self.current_stream(object.py(), managed.device())?);
        }
        Ok(array)
    }

    pub fn current_stream(&self, py: Python<'_>, device: Device) -> PyResult<usize> {
        let mut stream = ptr::null_mut();
        // SAFETY: the interpreter's lock is held, and the last argument can be written.
        match unsafe { (self.current_work_stream)(device.device_type, device.id, &mut stream) } {
            0 => Ok(stream as usize),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// The pointer in `capsule`, if that is a capsule with this name.
fn contents<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<NonNull<T>> {
    // SAFETY: the first call takes any object, and the second cannot fail after it has succeeded.
    unsafe {
        (PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
            .then(|| PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
            .and_then(|pointer| NonNull::new(pointer.cast()))
    }
}

/// Takes over the tensor in what `__dlpack__` has returned.
pub fn consume(capsule: &Bound<'_, PyCapsule>) -> PyResult<Array> {
    let (managed, used) = if let Some(tensor) = contents(capsule, c"dltensor_versioned") {
        (Managed::Versioned(tensor), c"used_dltensor_versioned")
    } else if let Some(tensor) = contents(capsule, c"dltensor") {
        (Managed::Unversioned(tensor), c"used_dltensor")
    } else {
        return Err(invalid("__dlpack__ gave a capsule that holds no unused tensor"));
    };
    // SAFETY: the capsule is valid, and the name is static. It tells the capsule not to delete.
    unsafe { PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) };
    managed.into_array()
}

impl Managed {
    /// The tensor and its flags. A versioned one must be of [`MAJOR_VERSION`].
    fn tensor(&self) -> (&Tensor, u64) {
        // SAFETY: the structure is valid until its deleter is called.
        unsafe {
            match self {
                Self::Unversioned(managed) => (&managed.as_ref().tensor, 0),
                Self::Versioned(managed) => (&managed.as_ref().tensor, managed.as_ref().flags),
            }
        }
    }

    pub fn device(&self) -> Device {
        self.tensor().0.device
    }

    fn into_array(self) -> PyResult<Array> {
        if let Self::Versioned(managed) = self
            // SAFETY: every version begins with its number.
            && let [major, minor] = unsafe { (*managed.as_ptr()).version }
            && major != MAJOR_VERSION
        {
            let message = format!("the array is of DLPack {major}.{minor}, and only 1 is known");
            return Err(error(ErrorKind::Unsupported, message));
        }
        let (tensor, flags) = self.tensor();
        let is_on_gpu = match tensor.device.device_type {
            // The CPU, and memory that CUDA or ROCm has pinned.
            1 | 3 | 11 => false,
            // CUDA, ROCm, and CUDA's managed memory.
            2 | 10 | 13 => true,
            other => {
                let message = format!(
                    "the array is on a device of DLPack's type {other}, and not in host, CUDA or HIP memory"
                );
                return Err(error(ErrorKind::Unsupported, message));
            }
        };
        let items = match (tensor.code, tensor.bits, tensor.lanes) {
            (0, 8 | 16 | 32 | 64, 1) => Items::Signed(usize::from(tensor.bits / 8)),
            (1, 8 | 16 | 32 | 64, 1) => Items::Unsigned(usize::from(tensor.bits / 8)),
            (5, ..) => Items::Complex,
            _ => Items::Other,
        };
        let shape = tensor.shape(flags & IS_SUBBYTE_TYPE_PADDED != 0)?;
        // What is written to a copy would not reach the caller's array.
        let is_writable = flags & (READ_ONLY | IS_COPIED) == 0;
        Ok(Array { shape, items, is_writable, is_on_gpu, stream: None, loan: Loan::Dlpack(self) })
    }
}

impl Tensor {
    fn shape(&self, is_padded: bool) -> PyResult<Shape> {
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        let size = bits.div_ceil(8);
        // SAFETY: the shape, and the strides if there are any, have an entry for each axis.
        let axis = |axis| unsafe {
            let stride = (!self.strides.is_null()).then(|| *self.strides.add(axis) as isize);
            (*self.shape.add(axis) as isize, stride.map(|items| items.wrapping_mul(size as isize)))
        };
        let address = (self.data as usize).wrapping_add(self.byte_offset as usize);
        let shape = Shape::new(address, size, (0..self.ndim.max(0) as usize).map(axis))?;
        if is_padded || bits.is_multiple_of(8) {
            Ok(shape)
        } else if shape.is_contiguous() {
            Ok(Shape::contiguous(address, (shape.len() / size).saturating_mul(bits).div_ceil(8)))
        } else {
            Err(invalid(format!("an array of packed {bits}-bit items must be contiguous")))
        }
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours to delete, once, and every version has its deleter here.
        unsafe {
            match *self {
                Self::Unversioned(it) => (*it.as_ptr()).deleter.map(|delete| delete(it.as_ptr())),
                Self::Versioned(it) => (*it.as_ptr()).deleter.map(|delete| delete(it.as_ptr())),
            }
        };
    }
}
