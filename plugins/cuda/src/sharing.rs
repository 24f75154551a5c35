//! Sharing memory with other processes and devices.

use std::ffi::{c_char, c_int, c_uint};
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};

use cuda_driver_sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS;
use cuda_driver_sys::CUipcMemHandle;
use cuda_driver_sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
use rustix::io::{FdFlags, fcntl_setfd};
use uct::{Dmabuf, Error, ErrorKind, Result, Span};
use uct_gpu::driver::{ContextHandle, IpcHandle, Sharing};

use crate::api::Cuda;

// These are newer than the CUDA 10.2 that `cuda-driver-sys` describes.
const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_uint = 124;
const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_uint = 1;

// SAFETY: the driver keeps imported memory until it is closed or unmapped, and every import fails
// unless its device gets access.
unsafe impl Sharing for Cuda {
    fn export_dmabuf(&self, ordinal: u32, pages: Span) -> Result<Dmabuf> {
        if !self.supports(ordinal, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) {
            let reason = format!("the driver of GPU {ordinal} does not support dma-buf");
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let (mut descriptor, kind): (c_int, _) = (-1, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        let output = (&raw mut descriptor).cast();
        // SAFETY: the output is valid, the driver checks the range, and the descriptor is new.
        unsafe {
            self.cuMemGetHandleForAddressRange(output, pages.address as _, pages.length, kind, 0)?;
            Ok(Dmabuf { descriptor: OwnedFd::from_raw_fd(descriptor), offset: 0 })
        }
    }

    fn export_handle(&self, base: usize) -> Result<IpcHandle> {
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the output is valid, and the driver checks the address.
        unsafe { self.cuIpcGetMemHandle(&mut handle, base as _)? };
        Ok(handle.reserved.map(|byte| byte as u8))
    }

    fn open_handle(&self, handle: &IpcHandle) -> Result<usize> {
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as c_char) };
        let (mut base, flags) = (0, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as c_uint);
        // SAFETY: the output is valid, and the driver checks the handle.
        unsafe { self.cuIpcOpenMemHandle_v2(&mut base, handle, flags)? };
        Ok(base as usize)
    }

    unsafe fn close_handle(&self, base: usize) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.cuIpcCloseMemHandle(base as _) }?)
    }

    fn export_descriptor(&self, base: usize) -> Result<OwnedFd> {
        close_on_exec(self.export_chunk(base)?)
    }

    fn map_descriptor(
        &self,
        descriptor: BorrowedFd<'_>,
        length: usize,
        ordinal: u32,
    ) -> Result<usize> {
        Ok(self.import_chunk(descriptor, ordinal, length)?.address)
    }

    fn export_fabric_handle(&self, base: usize) -> Result<IpcHandle> {
        self.export_fabric_chunk(base)
    }

    fn map_fabric_handle(&self, handle: &IpcHandle, length: usize, ordinal: u32) -> Result<usize> {
        Ok(self.import_fabric_chunk(handle, ordinal, length)?.address)
    }

    fn share_chunk(&self, span: Span, ordinal: u32) -> Result<()> {
        self.grant_access(ordinal, span)
    }

    unsafe fn unmap(&self, span: Span) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.unmap_chunk(span) }
    }

    fn can_reach(&self, ordinal: u32, peer: u32) -> bool {
        let (Ok(device), Ok(peer)) = (self.device(ordinal), self.device(peer)) else {
            return false;
        };
        let mut can = 0;
        // SAFETY: the output is valid.
        unsafe { self.cuDeviceCanAccessPeer(&mut can, device, peer) }.is_ok() && can != 0
    }

    fn enable_peer(&self, peer: &ContextHandle) -> Result<()> {
        // SAFETY: the handle is valid.
        match unsafe { self.cuCtxEnablePeerAccess(peer.raw() as _, 0) } {
            Err(failure) if !failure.is(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => {
                Err(failure.into())
            }
            _ => Ok(()),
        }
    }
}

/// A descriptor that a child program inherited would keep the GPU memory allocated.
fn close_on_exec(descriptor: OwnedFd) -> Result<OwnedFd> {
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)
        .map_err(|cause| Error::system("mark a descriptor close-on-exec", cause))?;
    Ok(descriptor)
}
