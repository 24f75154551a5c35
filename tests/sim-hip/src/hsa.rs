//! ROCr, the layer below HIP, in which OpenMP allocates GPU memory that HIP does not know.
//!
//! The real functions are in a library that the runtime depends on. Numbers and layouts follow
//! `hsa_ext_amd.h` of ROCm 6.3. A device's agent and its pool are both its ordinal plus one here.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::sync::Mutex;

use crate::backend::*;
use crate::device::context;
use crate::entry::{call, require};

/// The end and the agent of each allocation, by its start.
static ALLOCATIONS: Mutex<BTreeMap<usize, (usize, u64)>> = Mutex::new(BTreeMap::new());

/// The start of `hsa_amd_pointer_info_t`.
#[repr(C)]
struct PointerInfo {
    size: u32,
    kind: c_uint,
    agent_base: usize,
    host_base: usize,
    length: usize,
    user_data: usize,
    owner: u64,
}

/// The allocation of this layer that holds `address`, and its agent.
pub fn find(address: usize) -> Option<(Range<usize>, u64)> {
    let all = ALLOCATIONS.lock().unwrap();
    let (&start, &(end, agent)) = all.range(..=address).next_back()?;
    (address < end).then_some((start..end, agent))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_memory_pool_allocate(
    pool: u64,
    length: usize,
    _flags: u32,
    address: *mut *mut c_void,
) -> c_uint {
    // SAFETY: the C caller passed a valid output, and the context is never released.
    call(|| unsafe {
        cuCtxSetCurrent(context(pool as c_int - 1)?)?;
        cuMemAlloc_v2(address, length)?;
        let start = *address as usize;
        ALLOCATIONS.lock().unwrap().insert(start, (start + length, pool));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_amd_pointer_info(address: usize, info: *mut PointerInfo) -> c_uint {
    // SAFETY: the C caller passed a struct, which starts with its size.
    call(|| unsafe {
        require((*info).size as usize >= size_of::<PointerInfo>())?;
        // An unknown pointer has type 0, and its other fields mean nothing.
        let (range, owner) = find(address).unwrap_or((1..2, 0));
        (*info).kind = (owner != 0).into();
        ((*info).agent_base, (*info).length, (*info).owner) = (range.start, range.len(), owner);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_agent_get_info(agent: u64, which: c_uint, value: *mut u32) -> c_uint {
    call(|| {
        require(agent != 0)?;
        let answer = match which {
            17 => 1,                                  // HSA_AGENT_INFO_DEVICE: a GPU
            0xa006 => (0x1a + agent as u32 - 1) << 8, // HSA_AMD_AGENT_INFO_BDFID
            0xa00f => 0,                              // HSA_AMD_AGENT_INFO_DOMAIN
            _ => return require(false),
        };
        // SAFETY: these attributes have 32 bits.
        unsafe { value.write(answer) };
        Ok(())
    })
}
