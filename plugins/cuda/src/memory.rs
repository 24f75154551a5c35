//! Recognising, allocating and pinning memory.

use std::ffi::{c_uint, c_void};
use std::ptr;

use cuda_driver_sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL;
use cuda_driver_sys::CUmemorytype::CU_MEMORYTYPE_HOST;
use cuda_driver_sys::CUpointer_attribute::*;
use cuda_driver_sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CU_MEMHOSTREGISTER_DEVICEMAP,
    CU_MEMHOSTREGISTER_PORTABLE,
};
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use uct::{Error, ErrorKind, Result, Span};
use uct_gpu::driver::{ContextHandle, Devices, Memory, Stream};

use crate::api::Cuda;
use crate::status::Failure;
use crate::vmm::{DESCRIPTOR, FABRIC};

// These are newer than the CUDA 10.2 that `cuda-driver-sys` describes.
const CU_CTX_SYNC_MEMOPS: c_uint = 0x80;
const CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: c_uint = 17;
const CU_POINTER_ATTRIBUTE_MAPPING_SIZE: c_uint = 18;
const CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: c_uint = 19;

impl Cuda {
    /// Reads attributes of a pointer. For a pointer that the driver does not know, most are 0.
    fn attributes<const N: usize>(
        &self,
        address: usize,
        which: [c_uint; N],
    ) -> Result<[u64; N], Failure<'_>> {
        // Narrower values land in the low bytes: CUDA runs only on little-endian hosts.
        let mut values = [0_u64; N];
        let mut outputs = values.each_mut().map(|value| ptr::from_mut(value).cast::<c_void>());
        // SAFETY: no attribute that we ask for is wider than its output, and any address will do.
        unsafe {
            self.cuPointerGetAttributes(
                N as c_uint,
                which.as_ptr(),
                outputs.as_mut_ptr(),
                address as _,
            )?
        };
        Ok(values)
    }

    /// A device that has been given access to a chunk in host memory, and if possible one in use.
    fn device_reaching(&self, address: usize) -> Option<u32> {
        let [base] = self.attributes(address, [CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR]).ok()?;
        (0..self.device_count().ok()?)
            .filter(|&ordinal| self.has_access(ordinal, base as usize))
            .min_by_key(|&ordinal| !self.is_active(ordinal))
    }

    /// Completes the description of memory that belongs to no context: a pool's, or a VMM chunk.
    fn describe_unowned(&self, address: usize, memory: &mut MemoryInfo) -> Result<()> {
        // A driver that does not know the attribute has no pools.
        if self
            .attributes(address, [CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE])
            .is_ok_and(|[pool]| pool != 0)
        {
            memory.kind = MemoryKind::POOL;
            memory.flags |= MemoryFlags::KERNEL;
            return Ok(());
        }
        // The range that the driver gave is the whole reservation, holes and all.
        let chunk = [
            CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
            CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
            CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES as c_uint,
        ];
        let [base, length, handle_types] = self.attributes(address, chunk).map_err(|failure| {
            let reason =
                format!("this NVIDIA driver cannot describe VMM memory: {}", Error::from(failure));
            Error::new(ErrorKind::Unsupported, reason)
        })?;
        (memory.kind, memory.base, memory.length) =
            (MemoryKind::VMM, base as usize, length as usize);
        if handle_types & DESCRIPTOR as u64 != 0 {
            memory.flags |= MemoryFlags::EXPORTABLE | MemoryFlags::EXPORTS_DESCRIPTOR;
        } else if handle_types & FABRIC as u64 != 0 {
            memory.flags |= MemoryFlags::EXPORTABLE;
        }
        memory.flags.set(MemoryFlags::KERNEL, self.has_access(memory.device, memory.base));
        Ok(())
    }
}

// SAFETY: descriptions come from the driver. Only host memory of a context is called the CPU's.
unsafe impl Memory for Cuda {
    fn allocation_id(&self, address: usize) -> Option<u64> {
        // Asking for one attribute by itself is several times slower where it fails.
        let which = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_BUFFER_ID];
        let [place, id] = self.attributes(address, which.map(|one| one as c_uint)).ok()?;
        // A pool or a chunk in host memory that no device can reach is just the host's.
        let is_hosts_alone = || {
            self.attributes(address, [CU_POINTER_ATTRIBUTE_CONTEXT as c_uint])
                .is_ok_and(|it| it == [0])
                && self.device_reaching(address).is_none()
        };
        (place != 0 && !(place == CU_MEMORYTYPE_HOST as u64 && is_hosts_alone())).then_some(id)
    }

    fn describe(&self, address: usize) -> Result<MemoryInfo> {
        let which = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_BUFFER_ID,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        ];
        let [place, id, base, length, ordinal, context, managed, legacy_ipc] =
            self.attributes(address, which.map(|one| one as c_uint))?;
        if place == 0 {
            return Err(Error::new(ErrorKind::Invalid, format!("{address:#x} is not CUDA memory")));
        }
        let mut memory = MemoryInfo::new(MemoryType::CUDA, base as usize, length as usize, id);
        // Memory that is on no device has a negative ordinal.
        memory.device = (ordinal as i32).max(0) as u32;
        if managed != 0 {
            memory.kind = MemoryKind::MANAGED;
        } else if context == 0 {
            if place == CU_MEMORYTYPE_HOST as u64 || self.is_host_chunk(address) {
                // The CPU need not have access, so it is moved as the memory of a device that has.
                memory.device = self.device_reaching(address).ok_or_else(|| {
                    let reason = format!("no GPU has access to the host memory at {address:#x}");
                    Error::new(ErrorKind::Invalid, reason)
                })?;
            }
            self.describe_unowned(address, &mut memory)?;
        } else if place == CU_MEMORYTYPE_HOST as u64 {
            memory.kind = MemoryKind::PINNED;
            memory.flags |= MemoryFlags::CPU;
        } else if legacy_ipc != 0 {
            memory.flags |= MemoryFlags::EXPORTABLE;
        }
        if context != 0 && self.is_primary(memory.device, context as usize) {
            memory.flags |= MemoryFlags::KERNEL;
        }
        Ok(memory)
    }

    fn owner(&self, memory: &MemoryInfo) -> Option<ContextHandle> {
        let [context] =
            self.attributes(memory.base, [CU_POINTER_ATTRIBUTE_CONTEXT as c_uint]).ok()?;
        // SAFETY: a context outlives its allocations.
        (context != 0).then(|| unsafe { ContextHandle::new(context as usize) })
    }

    fn sync_memops_of(&self, memory: &MemoryInfo) -> bool {
        let (on, attribute): (c_uint, _) = (1, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS as c_uint);
        // SAFETY: the value has the attribute's type, and the driver checks the address.
        let set = unsafe {
            self.cuPointerSetAttribute((&raw const on).cast(), attribute, memory.base as _)
        };
        // VMM memory has no such switch, and a pool's has no effect on copies.
        set.is_ok() && ![MemoryKind::VMM, MemoryKind::POOL].contains(&memory.kind)
    }

    /// Drivers have this flag from CUDA 12.1. We must not set it: `cuCtxSetFlags` and
    /// `cuDevicePrimaryCtxSetFlags` then wait for all the context's work, and invalidate its graph
    /// captures whatever the capture modes. No call tells whether a context has a capture.
    fn context_syncs_memops(&self) -> bool {
        let mut flags = 0;
        // SAFETY: the output is valid.
        unsafe { self.cuCtxGetFlags(&mut flags) }.is_ok() && flags & CU_CTX_SYNC_MEMOPS != 0
    }

    fn allocate(
        &self,
        kind: MemoryKind,
        ordinal: u32,
        length: usize,
        stream: &Stream,
    ) -> Result<Span> {
        let mut address = 0;
        // SAFETY: the output and the stream are valid, and a host pointer fits the output.
        unsafe {
            match kind {
                MemoryKind::VMM => return self.allocate_chunk(ordinal, length),
                MemoryKind::PLAIN => self.cuMemAlloc_v2(&mut address, length)?,
                MemoryKind::POOL => {
                    self.cuMemAllocAsync(&mut address, length, stream.raw() as _)?
                }
                MemoryKind::MANAGED => {
                    self.cuMemAllocManaged(&mut address, length, CU_MEM_ATTACH_GLOBAL as c_uint)?
                }
                MemoryKind::PINNED => {
                    let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
                    self.cuMemHostAlloc((&raw mut address).cast(), length, flags)?;
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        format!("CUDA has no {kind} memory"),
                    ));
                }
            }
        }
        Ok(Span { address: address as usize, length })
    }

    unsafe fn free(&self, kind: MemoryKind, span: Span) -> Result<()> {
        // SAFETY: by this function's contract, with the call that matches the allocation.
        unsafe {
            match kind {
                MemoryKind::VMM => self.unmap_chunk(span),
                MemoryKind::PINNED => Ok(self.cuMemFreeHost(span.address as _)?),
                _ => Ok(self.cuMemFree_v2(span.address as _)?),
            }
        }
    }

    unsafe fn pin(&self, span: Span) -> Result<()> {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuMemHostRegister_v2(span.address as _, span.length, flags) }?)
    }

    unsafe fn unpin(&self, span: Span) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuMemHostUnregister(span.address as _) }?)
    }
}
