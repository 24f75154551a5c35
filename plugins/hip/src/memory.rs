//! Recognising, allocating and pinning memory.
//!
//! Some pointer attributes are of little use. `MEMORY_TYPE` reads through a pointer that the runtime
//! does not know, taking it for an array. `RANGE_SIZE` has only 32 bits. `MEMPOOL_HANDLE` and
//! `IS_LEGACY_HIP_IPC_CAPABLE` are not supported, so every sort of device memory looks plain.

use std::ffi::{c_uint, c_void};
use std::ptr;

use hip_sys::hiprt::hipPointer_attribute::{self, *};
use hip_sys::hiprt::{
    hipHostMallocMapped, hipHostMallocPortable, hipHostRegisterMapped, hipHostRegisterPortable,
    hipMemAttachGlobal,
};
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType};
use uct::{Error, ErrorKind, Result, Span};
use uct_gpu::driver::{Memory, Stream};

use crate::api::PointerAttributes;
use crate::arena::is_arena;
use crate::generation::Place;
use crate::loader::Hip;

impl Hip {
    /// Reads attributes of a pointer. One that the runtime lacks keeps the default that is given.
    /// Unlike the other queries, this leaves no error behind for a pointer that it does not know.
    fn attributes<const N: usize>(
        &self,
        address: usize,
        asked: [(hipPointer_attribute, u64); N],
    ) -> [u64; N] {
        // Narrower values land in the low bytes: ROCm runs only on little-endian hosts.
        let (mut which, mut values) = (asked.map(|one| one.0), asked.map(|one| one.1));
        let mut outputs = values.each_mut().map(|value| ptr::from_mut(value).cast::<c_void>());
        let (which, outputs) = (which.as_mut_ptr(), outputs.as_mut_ptr());
        // SAFETY: no attribute that we ask for is wider than its output, or follows the address.
        let _ =
            unsafe { self.hipDrvPointerGetAttributes(N as c_uint, which, outputs, address as _) };
        values
    }

    /// The allocation of a device that holds `address`. Of host memory only the length is true.
    pub fn address_range(&self, address: usize) -> Result<Span> {
        let (mut base, mut length) = (ptr::null_mut(), 0);
        // SAFETY: the outputs are valid, and the runtime checks the address.
        unsafe { self.hipMemGetAddressRange(&mut base, &mut length, address as _)? };
        Ok(Span { address: base as usize, length })
    }

    /// Completes the description of pinned memory, which the CPU knows as `on_host`. Registered
    /// memory has a second address for the device, which the CPU cannot use.
    fn describe_pinned(&self, address: usize, on_host: usize, memory: &mut MemoryInfo) {
        let default = (HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, memory.base as u64);
        let [start] = self.attributes(address, [default]);
        memory.base = address.wrapping_sub(on_host.wrapping_sub(start as usize));
        memory.kind = MemoryKind::PINNED;
        memory.flags.set(MemoryFlags::CPU, address == on_host);
    }

    fn look_up(&self, address: usize) -> Option<Found> {
        if address == 0 {
            return None;
        }
        let [ordinal, id, range_size] = self.attributes(
            address,
            [
                (HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, u64::MAX),
                (HIP_POINTER_ATTRIBUTE_BUFFER_ID, 0),
                (HIP_POINTER_ATTRIBUTE_RANGE_SIZE, 0),
            ],
        );
        if (ordinal as i32) < 0 {
            return None;
        }
        // A real allocation can have the arena's `RANGE_SIZE`, so the whole length decides.
        if range_size as u32 == u32::MAX && self.address_range(address).map_or(true, is_arena) {
            return self.describe_in_arena(address).map(Found::InArena);
        }
        Some(Found::Allocation { id })
    }
}

enum Found {
    /// The runtime's own.
    Allocation {
        id: u64,
    },
    InArena(MemoryInfo),
}

// SAFETY: descriptions come from the runtime. Only its host pointers are called the CPU's.
unsafe impl Memory for Hip {
    fn allocation_id(&self, address: usize) -> Option<u64> {
        let (Found::Allocation { id } | Found::InArena(MemoryInfo { id, .. })) =
            self.look_up(address)?;
        Some(id)
    }

    fn describe(&self, address: usize) -> Result<MemoryInfo> {
        let unknown = || Error::new(ErrorKind::Invalid, format!("{address:#x} is not HIP memory"));
        let id = match self.look_up(address).ok_or_else(unknown)? {
            Found::Allocation { id } => id,
            Found::InArena(memory) => return Ok(memory),
        };
        let mut found = PointerAttributes::default();
        // SAFETY: the output is valid, and the runtime checks the address.
        unsafe { self.hipPointerGetAttributes(&mut found, address as _)? };
        let place = self.generation()?.place(found.memory_type).ok_or_else(unknown)?;
        let range = self.address_range(address)?;
        let mut memory = MemoryInfo::new(MemoryType::HIP, range.address, range.length, id);
        memory.device = found.device.max(0) as u32;
        match place {
            // ROCm 5 calls managed memory the host's.
            _ if place == Place::Managed || found.is_managed != 0 => {
                memory.kind = MemoryKind::MANAGED;
                memory.flags |= MemoryFlags::KERNEL;
            }
            Place::Host => self.describe_pinned(address, found.host_pointer, &mut memory),
            // Only an attempt to export it shows whether the runtime refuses.
            _ => memory.flags |= MemoryFlags::KERNEL | MemoryFlags::EXPORTABLE,
        }
        Ok(memory)
    }

    fn allocate(&self, kind: MemoryKind, _: u32, length: usize, _: &Stream) -> Result<Span> {
        let mut address = ptr::null_mut();
        // SAFETY: the output is valid.
        unsafe {
            match kind {
                MemoryKind::PLAIN => self.hipMalloc(&mut address, length)?,
                MemoryKind::MANAGED => {
                    self.hipMallocManaged(&mut address, length, hipMemAttachGlobal)?
                }
                MemoryKind::PINNED => {
                    let flags = hipHostMallocPortable | hipHostMallocMapped;
                    self.hipHostMalloc(&mut address, length, flags)?
                }
                _ => {
                    let reason = format!("hip_copy cannot allocate {kind} memory");
                    return Err(Error::new(ErrorKind::Unsupported, reason));
                }
            }
        }
        Ok(Span { address: address as usize, length })
    }

    unsafe fn free(&self, kind: MemoryKind, span: Span) -> Result<()> {
        // SAFETY: by this function's contract, with the call that matches the allocation.
        Ok(unsafe {
            match kind {
                MemoryKind::PINNED => self.hipHostFree(span.address as _),
                _ => self.hipFree(span.address as _),
            }
        }?)
    }

    unsafe fn pin(&self, span: Span) -> Result<()> {
        let flags = hipHostRegisterPortable | hipHostRegisterMapped;
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipHostRegister(span.address as _, span.length, flags) }?)
    }

    unsafe fn unpin(&self, span: Span) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipHostUnregister(span.address as _) }?)
    }
}
