//! The runtime's arena: device memory of the greatest length, which stands for pointers that it does
//! not know.
//!
//! With XNACK, older releases give it for any heap pointer. Later ones give it only for memory
//! that was allocated through ROCr, the layer below, as OpenMP's offloading does. ROCr says where
//! such a pointer really leads.

use std::ffi::{c_int, c_uint};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use ucs::memory::{MemoryInfo, MemoryType, PciAddress};
use uct::Span;
use uct_gpu::driver::Devices;

use crate::api::RocrPointerInfo;
use crate::loader::Hip;

// From ROCr's `hsa.h` and `hsa_ext_amd.h`.
const HSA_EXT_POINTER_TYPE_UNKNOWN: c_uint = 0;
const HSA_EXT_POINTER_TYPE_LOCKED: c_uint = 2;
const HSA_AGENT_INFO_DEVICE: c_uint = 17;
const HSA_DEVICE_TYPE_GPU: u32 = 1;
const HSA_AMD_AGENT_INFO_BDFID: c_uint = 0xa006;
const HSA_AMD_AGENT_INFO_DOMAIN: c_uint = 0xa00f;

/// Whether the runtime gave its arena as an allocation's range.
pub fn is_arena(range: Span) -> bool {
    range.length > isize::MAX as usize
}

impl Hip {
    /// Describes the allocation behind a pointer of the arena, if that is on a GPU.
    ///
    /// ROCr has no ids, so nothing shows that the memory was freed and its address reused. Each
    /// answer therefore has a new id, and nothing that is cached under one is ever used again.
    pub fn describe_in_arena(&self, address: usize) -> Option<MemoryInfo> {
        // The runtime's own ids have 32 bits.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 32);

        let mut info =
            RocrPointerInfo { size: size_of::<RocrPointerInfo>() as u32, ..Default::default() };
        let (none, no_count) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the output has the size that it states, and any address will do.
        unsafe { self.hsa_amd_pointer_info(address as _, &mut info, none, no_count, none) }.ok()?;
        if [HSA_EXT_POINTER_TYPE_UNKNOWN, HSA_EXT_POINTER_TYPE_LOCKED].contains(&info.kind)
            || info.owner == 0
            || address.wrapping_sub(info.agent_base) >= info.length
            || self.agent_attribute(info.owner, HSA_AGENT_INFO_DEVICE)? != HSA_DEVICE_TYPE_GPU
        {
            return None;
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mut memory = MemoryInfo::new(MemoryType::HIP, info.agent_base, info.length, id);
        memory.device = self.ordinal_of_agent(info.owner)?;
        Some(memory)
    }

    /// `None` for a GPU that HIP does not show.
    fn ordinal_of_agent(&self, agent: u64) -> Option<u32> {
        let domain = self.agent_attribute(agent, HSA_AMD_AGENT_INFO_DOMAIN)?;
        let place = self.agent_attribute(agent, HSA_AMD_AGENT_INFO_BDFID)? as u16;
        let wanted = PciAddress {
            domain,
            bus: (place >> 8) as _,
            slot: (place >> 3 & 0x1f) as _,
            function: (place & 7) as _,
        };
        (0..self.device_count().ok()?).find(|&one| self.pci_address(one as c_int) == wanted)
    }

    fn agent_attribute(&self, agent: u64, attribute: c_uint) -> Option<u32> {
        let mut value = 0;
        // SAFETY: the agent came from ROCr, and each attribute that we ask for has 32 bits.
        unsafe { self.hsa_agent_get_info(agent, attribute, &mut value) }.ok().map(|()| value)
    }
}
