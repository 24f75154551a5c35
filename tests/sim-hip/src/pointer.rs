//! Questions about a pointer.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::LazyLock;

use cubecl_hip_sys::*;
use hip_sys::hiprt as five;

use crate::backend::cuPointerGetAttributes;
use crate::entry::{ROCM, Result, export, require};
use crate::memory::REGISTERED;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Managed,
    Host,
}

pub struct Allocation {
    pub kind: Kind,
    pub range: Range<usize>,
    id: u32,
    ordinal: c_int,
}

/// What stands in for a pointer that only ROCr knows, or for any under `SIM_HIP_ARENA`.
const ARENA: Allocation =
    Allocation { kind: Kind::Device, range: 0..usize::MAX, id: 1, ordinal: 0 };

pub fn find(address: *const c_void) -> Result<Option<Allocation>> {
    static HAS_ALL: LazyLock<bool> = LazyLock::new(|| std::env::var_os("SIM_HIP_ARENA").is_some());
    if crate::hsa::find(address as usize).is_some() {
        return Ok(Some(ARENA));
    }
    // CUDA's MEMORY_TYPE, BUFFER_ID, IS_MANAGED, DEVICE_ORDINAL and RANGE_*.
    let (which, mut values) = ([2, 7, 8, 9, 11, 12], [0_u64; 6]);
    let mut outputs = values.each_mut().map(ptr::from_mut);
    // SAFETY: each attribute has an output that is wide enough.
    unsafe { cuPointerGetAttributes(6, which.as_ptr(), outputs.as_mut_ptr(), address)? };
    let [place, id, managed, ordinal, base, length] = values.map(|value| value as usize);
    let kind = match (place, managed) {
        (0, _) => return Ok(HAS_ALL.then_some(ARENA)),
        (1, _) => Kind::Host,
        (_, 0) => Kind::Device,
        _ => Kind::Managed,
    };
    Ok(Some(Allocation { kind, range: base..base + length, id: id as u32, ordinal: ordinal as _ }))
}

fn memory_type(kind: Kind) -> hipMemoryType {
    match (*ROCM, kind) {
        (5, Kind::Host | Kind::Managed) => five::hipMemoryType::hipMemoryTypeHost as _,
        (5, _) => five::hipMemoryType::hipMemoryTypeDevice as _,
        (_, Kind::Host) => hipMemoryType_hipMemoryTypeHost,
        (_, Kind::Managed) => hipMemoryType_hipMemoryTypeManaged,
        _ => hipMemoryType_hipMemoryTypeDevice,
    }
}

/// Writes an attribute at the width that the runtime gives it, unless the runtime lacks it.
///
/// # Safety
/// `output` has room for the attribute.
#[allow(non_upper_case_globals)]
unsafe fn store(output: *mut c_void, which: hipPointer_attribute, found: Option<&Allocation>) {
    let value = |read: fn(&Allocation) -> usize| found.map_or(0, read);
    let (value, width) = match which {
        hipPointer_attribute_HIP_POINTER_ATTRIBUTE_MEMORY_TYPE => {
            (memory_type(found.expect("the runtime would take this for an array").kind) as usize, 4)
        }
        hipPointer_attribute_HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
            (found.map_or(-2, |found| found.ordinal) as usize, 4)
        }
        hipPointer_attribute_HIP_POINTER_ATTRIBUTE_BUFFER_ID => (value(|it| it.id as usize), 4),
        hipPointer_attribute_HIP_POINTER_ATTRIBUTE_RANGE_SIZE => (value(|it| it.range.len()), 4),
        hipPointer_attribute_HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR => {
            (value(|it| it.range.start), 8)
        }
        _ => return,
    };
    // SAFETY: by this function's contract.
    unsafe { output.cast::<u8>().copy_from(value.to_le_bytes().as_ptr(), width) };
}

export! {
    fn hipPointerGetAttributes(attributes: *mut hipPointerAttribute_t, address: *const c_void) {
        attributes.write_bytes(0, 1);
        let attributes = &mut *attributes;
        let Some(Allocation { kind, ordinal, .. }) = find(address)? else {
            (attributes.type_, attributes.device) = (hipMemoryType_hipMemoryTypeUnregistered, -2);
            return require(*ROCM >= 6);
        };
        (attributes.type_, attributes.device) = (memory_type(kind), ordinal);
        attributes.isManaged = (kind == Kind::Managed).into();
        attributes.devicePointer = address.cast_mut();
        if matches!(kind, Kind::Host | Kind::Managed) {
            attributes.hostPointer = address.cast_mut();
        }
        Ok(())
    }

    fn hipDrvPointerGetAttributes(
        count: c_uint,
        which: *mut hipPointer_attribute,
        outputs: *mut *mut c_void,
        address: hipDeviceptr_t,
    ) {
        require(count > 0 && !address.is_null())?;
        let found = find(address)?;
        for index in 0..count as usize {
            store(*outputs.add(index), *which.add(index), found.as_ref());
        }
        Ok(())
    }

    fn hipMemGetAddressRange(base: *mut hipDeviceptr_t, length: *mut usize, address: hipDeviceptr_t) {
        let range = find(address)?.ok_or(hipError_t_hipErrorInvalidDevicePointer)?.range;
        let registered = REGISTERED.lock().unwrap().contains(&range.start);
        (*base, *length) = (if registered { 0 } else { range.start } as _, range.len());
        Ok(())
    }
}
