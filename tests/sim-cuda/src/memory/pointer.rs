//! Questions about a pointer.

use std::ffi::c_int;

use super::access::{Access, Engine};
use super::space::{GRANULARITY, Kind, Region};
use crate::context;
use crate::driver::{self, Driver};
use crate::entry::{In, Out, Untyped, call};
use crate::status::*;

const CONTEXT: c_int = 1;
const MEMORY_TYPE: c_int = 2;
const DEVICE_POINTER: c_int = 3;
const HOST_POINTER: c_int = 4;
const SYNC_MEMOPS: c_int = 6;
const BUFFER_ID: c_int = 7;
const IS_MANAGED: c_int = 8;
const DEVICE_ORDINAL: c_int = 9;
const IS_LEGACY_CUDA_IPC_CAPABLE: c_int = 10;
const RANGE_START_ADDR: c_int = 11;
const RANGE_SIZE: c_int = 12;
const MAPPED: c_int = 13;
const ALLOWED_HANDLE_TYPES: c_int = 14;
const IS_GPU_DIRECT_RDMA_CAPABLE: c_int = 15;
const MEMPOOL_HANDLE: c_int = 17;
const MAPPING_SIZE: c_int = 18;
const MAPPING_BASE_ADDR: c_int = 19;

/// The ordinal of a pointer that is on no device.
const NO_ORDINAL: c_int = -2;

/// Writes a value at the width that its attribute has.
///
/// # Safety
/// `result` must have room for that attribute.
unsafe fn store(result: Untyped, attribute: c_int, value: usize) -> Result {
    match attribute {
        MEMORY_TYPE
        | SYNC_MEMOPS
        | IS_MANAGED
        | DEVICE_ORDINAL
        | IS_LEGACY_CUDA_IPC_CAPABLE
        | MAPPED
        | IS_GPU_DIRECT_RDMA_CAPABLE => {
            // SAFETY: these attributes have 32 bits.
            unsafe { result.set(value as u32) }
        }
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | RANGE_START_ADDR | RANGE_SIZE
        | ALLOWED_HANDLE_TYPES | MEMPOOL_HANDLE | MAPPING_SIZE | MAPPING_BASE_ADDR => {
            // SAFETY: these attributes have 64 bits.
            unsafe { result.set(value) }
        }
        _ => Err(INVALID_VALUE),
    }
}

impl Driver {
    /// `None` where the pointer has no such attribute.
    fn attribute(&self, address: usize, attribute: c_int) -> Option<usize> {
        let region = self.space.find(address);
        // A reservation answers for its whole range, whatever is mapped in it.
        let range = self.space.reservation(address).or_else(|| Some(region?.range.clone()))?;
        match attribute {
            RANGE_START_ADDR => Some(range.start),
            RANGE_SIZE => Some(range.len()),
            MAPPED => Some(region.is_some().into()),
            _ => self.region_attribute(region?, address, attribute),
        }
    }

    fn region_attribute(&self, region: &Region, address: usize, attribute: c_int) -> Option<usize> {
        let kind = &region.kind;
        let managed = matches!(kind, Kind::Managed);
        let block = region.range.start - region.range.start % GRANULARITY;
        let physical = match kind {
            Kind::Chunk { physical, .. } => self.physicals.get(physical),
            _ => None,
        };
        let host_chunk = physical.is_some_and(|memory| memory.on_host);
        Some(match attribute {
            CONTEXT => region.context.unwrap_or(0),
            MEMORY_TYPE if kind.is_host() || host_chunk => 1,
            MEMORY_TYPE => 2,
            DEVICE_POINTER if context::top().is_some() => address,
            HOST_POINTER if kind.is_host() || managed => address,
            SYNC_MEMOPS => region.sync_memops.into(),
            BUFFER_ID => region.buffer_id as usize,
            IS_MANAGED => managed.into(),
            DEVICE_ORDINAL if !host_chunk => region.card.ordinal()? as usize,
            IS_LEGACY_CUDA_IPC_CAPABLE => matches!(kind, Kind::Device).into(),
            ALLOWED_HANDLE_TYPES => physical?.handle_types as usize,
            IS_GPU_DIRECT_RDMA_CAPABLE => {
                physical.map_or(matches!(kind, Kind::Device), |memory| memory.rdma_capable).into()
            }
            // Each card has one pool, which no function takes, so any distinct value serves.
            MEMPOOL_HANDLE if matches!(kind, Kind::Pool) => 0x100 + usize::from(region.card.0),
            MAPPING_SIZE => region.range.end.next_multiple_of(GRANULARITY) - block,
            MAPPING_BASE_ADDR => block,
            _ => return None,
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttribute(
    result: Untyped,
    attribute: c_int,
    address: usize,
) -> Status {
    call("cuPointerGetAttribute", || {
        let mut driver = driver::lock();
        let mut value = driver.attribute(address, attribute);
        if attribute == DEVICE_POINTER {
            let context = driver.current()?.handle;
            driver
                .reach(context, Engine::Kernel, address, 1, Access::Read)
                .or(Err(INVALID_VALUE))?;
        } else if attribute != HOST_POINTER && driver.space.find(address).is_some() {
            value.get_or_insert(0);
        }
        // SAFETY: the caller passes room for the attribute that it asks for.
        unsafe { store(result, attribute, value.ok_or(INVALID_VALUE)?) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttributes(
    count: u32,
    attributes: In<c_int>,
    results: In<Untyped>,
    address: usize,
) -> Status {
    call("cuPointerGetAttributes", || {
        require(count > 0, INVALID_VALUE)?;
        let driver = driver::lock();
        (0..count as usize).try_for_each(|index| {
            // SAFETY: the caller passes `count` attributes, and room for each.
            unsafe {
                let attribute = attributes.at(index)?;
                let absent = if attribute == DEVICE_ORDINAL { NO_ORDINAL as usize } else { 0 };
                let value = driver.attribute(address, attribute).unwrap_or(absent);
                store(results.at(index)?, attribute, value)
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerSetAttribute(value: In<u32>, attribute: c_int, address: usize) -> Status {
    call("cuPointerSetAttribute", || {
        require(attribute == SYNC_MEMOPS, INVALID_VALUE)?;
        let mut driver = driver::lock();
        let region = driver.space.find_mut(address).ok_or(INVALID_VALUE)?;
        require(!matches!(region.kind, Kind::Chunk { .. }), NOT_SUPPORTED)?;
        region.sync_memops = value.get()? != 0;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(
    base: Out<usize>,
    length: Out<usize>,
    address: usize,
) -> Status {
    call("cuMemGetAddressRange", || {
        let mut driver = driver::lock();
        driver.current()?;
        let Region { kind, range, .. } = driver.space.find(address).ok_or(NOT_FOUND)?;
        require(!matches!(kind, Kind::Chunk { rights, .. } if rights.is_empty()), NOT_FOUND)?;
        base.set_if_wanted(range.start);
        length.set_if_wanted(range.len());
        Ok(())
    })
}
