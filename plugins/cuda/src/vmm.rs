//! Virtual memory management: chunks that are created, shared and mapped in separate steps.

use std::ffi::{c_int, c_uint};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use cuda_driver_sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
use cuda_driver_sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
use cuda_driver_sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
use cuda_driver_sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
use cuda_driver_sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
use cuda_driver_sys::CUresult::CUDA_ERROR_NOT_PERMITTED;
use cuda_driver_sys::{
    CUmemAccessDesc, CUmemAllocationProp, CUmemGenericAllocationHandle, CUmemLocation,
};
use uct::{Error, ErrorKind, Result, Span};
use uct_gpu::driver::IpcHandle;

use crate::api::{Cuda, RawProperties};

/// The kinds of handle by which chunks travel between processes.
pub const DESCRIPTOR: c_uint = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as c_uint;
pub const FABRIC: c_uint = 8;

// These are newer than the CUDA 10.2 that `cuda-driver-sys` describes.
const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: c_uint = 110;
/// `CU_MEM_LOCATION_TYPE_HOST`, `_HOST_NUMA` and `_HOST_NUMA_CURRENT`.
const HOST_LOCATIONS: [c_uint; 3] = [2, 3, 4];
/// `allocFlags.gpuDirectRDMACapable`, the second byte of what was reserved then.
const RDMA_CAPABLE: u64 = 1 << 8;

/// A reference to physical memory. A mapping or a descriptor holds one of its own.
struct Chunk<'a> {
    cuda: &'a Cuda,
    handle: CUmemGenericAllocationHandle,
}

impl Chunk<'_> {
    /// Maps it for one device. The driver refuses a length beyond the chunk's.
    fn map(&self, ordinal: u32, length: usize) -> Result<Span> {
        let Self { cuda, handle } = *self;
        let mut address = 0;
        // SAFETY: the handle and the pointers are valid, and the range is new, so nothing uses it.
        unsafe {
            cuda.cuMemAddressReserve(&mut address, length, 0, 0, 0)?;
            let span = Span { address: address as usize, length };
            cuda.cuMemMap(address, length, 0, handle, 0)
                .inspect_err(|_| _ = cuda.cuMemAddressFree(address, length))?;
            cuda.grant_access(ordinal, span).inspect_err(|_| _ = cuda.unmap_chunk(span))?;
            Ok(span)
        }
    }
}

impl Drop for Chunk<'_> {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and is not used again.
        let _ = unsafe { self.cuda.cuMemRelease(self.handle) };
    }
}

impl Cuda {
    /// Creates and maps a chunk that other processes can import.
    pub fn allocate_chunk(&self, ordinal: u32, length: usize) -> Result<Span> {
        let rdma =
            self.supports(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
        let properties = CUmemAllocationProp {
            type_: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            location: location(ordinal),
            win32HandleMetaData: std::ptr::null_mut(),
            reserved: if rdma { RDMA_CAPABLE } else { 0 },
        };
        let (mut unit, mut handle) = (0, 0);
        // SAFETY: the pointers are valid.
        unsafe {
            self.cuMemGetAllocationGranularity(
                &mut unit,
                &properties,
                CU_MEM_ALLOC_GRANULARITY_MINIMUM,
            )?
        };
        let length = length.checked_next_multiple_of(unit).ok_or_else(|| {
            Error::new(ErrorKind::Exhausted, format!("cannot allocate {length} bytes"))
        })?;
        // SAFETY: the pointers are valid.
        unsafe { self.cuMemCreate(&mut handle, length, &properties, 0)? };
        Chunk { cuda: self, handle }.map(ordinal, length)
    }

    pub fn import_chunk(
        &self,
        descriptor: BorrowedFd<'_>,
        ordinal: u32,
        length: usize,
    ) -> Result<Span> {
        // The driver takes the number as a pointer, and refuses descriptor 0 as a null one.
        let descriptor = rustix::io::fcntl_dupfd_cloexec(descriptor, 1)
            .map_err(|cause| Error::system("duplicate a descriptor", cause))?;
        let mut handle = 0;
        // SAFETY: the output is valid. The descriptor goes by value, and the driver checks it.
        unsafe {
            self.cuMemImportFromShareableHandle(
                &mut handle,
                descriptor.as_raw_fd() as usize as _,
                DESCRIPTOR,
            )?
        };
        Chunk { cuda: self, handle }.map(ordinal, length)
    }

    pub fn import_fabric_chunk(
        &self,
        shared: &IpcHandle,
        ordinal: u32,
        length: usize,
    ) -> Result<Span> {
        let (mut handle, mut shared) = (0, *shared);
        // SAFETY: the pointers are valid, a fabric handle has this size, and the driver checks it.
        match unsafe {
            self.cuMemImportFromShareableHandle(&mut handle, shared.as_mut_ptr().cast(), FABRIC)
        } {
            Ok(()) => Chunk { cuda: self, handle }.map(ordinal, length),
            // The peer is not unreachable: its other memory can still be mapped.
            Err(failure) if failure.is(CUDA_ERROR_NOT_PERMITTED) => Err(Error::new(
                ErrorKind::Unsupported,
                "fabric memory needs both processes to have the same IMEX channel in \
                 /dev/nvidia-caps-imex-channels",
            )),
            Err(failure) => Err(failure.into()),
        }
    }

    fn chunk_at(&self, base: usize) -> Result<Chunk<'_>> {
        let mut handle = 0;
        // SAFETY: the output is valid, and the driver checks the address.
        unsafe { self.cuMemRetainAllocationHandle(&mut handle, base as _)? };
        Ok(Chunk { cuda: self, handle })
    }

    pub fn export_chunk(&self, base: usize) -> Result<OwnedFd> {
        let (chunk, mut descriptor): (_, c_int) = (self.chunk_at(base)?, -1);
        // SAFETY: the handle and the output are valid, and the descriptor is new.
        unsafe {
            self.cuMemExportToShareableHandle(
                (&raw mut descriptor).cast(),
                chunk.handle,
                DESCRIPTOR,
                0,
            )?;
            Ok(OwnedFd::from_raw_fd(descriptor))
        }
    }

    pub fn export_fabric_chunk(&self, base: usize) -> Result<IpcHandle> {
        let (chunk, mut shared): (_, IpcHandle) = (self.chunk_at(base)?, [0; _]);
        // SAFETY: the handle is valid, and the output has the size of a fabric handle.
        unsafe {
            self.cuMemExportToShareableHandle(shared.as_mut_ptr().cast(), chunk.handle, FABRIC, 0)?
        };
        Ok(shared)
    }

    /// Whether the chunk at `base` is known to lie in the host's memory.
    pub fn is_host_chunk(&self, base: usize) -> bool {
        let mut properties = RawProperties::default();
        self.chunk_at(base).is_ok_and(|chunk| {
            // SAFETY: the handle and the output are valid.
            unsafe { self.cuMemGetAllocationPropertiesFromHandle(&mut properties, chunk.handle) }
                .is_ok()
        }) && HOST_LOCATIONS.contains(&properties.location_type)
    }

    /// Lets one more device read and write a mapped chunk.
    pub fn grant_access(&self, ordinal: u32, span: Span) -> Result<()> {
        let access = CUmemAccessDesc {
            location: location(ordinal),
            flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the pointer is valid, the driver checks the range, and nobody loses access.
        Ok(unsafe { self.cuMemSetAccess(span.address as _, span.length, &access, 1) }?)
    }

    /// # Safety
    /// The span came from allocating or importing a chunk, and is no longer used.
    pub unsafe fn unmap_chunk(&self, span: Span) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe {
            self.cuMemUnmap(span.address as _, span.length)?;
            Ok(self.cuMemAddressFree(span.address as _, span.length)?)
        }
    }

    /// Whether a device may both read and write the chunk at `base`.
    pub fn has_access(&self, ordinal: u32, base: usize) -> bool {
        let mut access = 0;
        // SAFETY: the pointers are valid, and the driver checks the address.
        unsafe { self.cuMemGetAccess(&mut access, &location(ordinal), base as _) }.is_ok()
            && access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE as u64
    }
}

fn location(ordinal: u32) -> CUmemLocation {
    CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal as c_int }
}
