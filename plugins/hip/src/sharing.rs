//! Sharing memory with other processes and devices.

use std::ffi::{c_char, c_int, c_uint};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use hip_sys::hiprt::hipError_t::{hipErrorInvalidValue, hipErrorPeerAccessAlreadyEnabled};
use hip_sys::hiprt::{hipIpcMemHandle_t, hipIpcMemLazyEnablePeerAccess};
use rustix::fs::{SeekFrom, seek};
use uct::{Dmabuf, Error, ErrorKind, Result, Span};
use uct_gpu::driver::{ContextHandle, IpcHandle, Process, Sharing};

use crate::arena::is_arena;
use crate::loader::Hip;

// These are newer than the ROCm 5.4 that `hip-sys` describes.
const HANDLE_TYPE_DMA_BUF: c_uint = 1;
const LATER_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// The runtime carves small allocations out of aligned blocks of this size.
const BLOCK: usize = 2 << 20;

/// Whether a dma-buf of `size` bytes that holds `allocation` must begin with it.
fn starts_dmabuf(allocation: Span, size: usize, page: usize) -> bool {
    let Span { address, length } = allocation;
    size == length.next_multiple_of(page)
        || (address.is_multiple_of(BLOCK) && size == length.next_multiple_of(BLOCK))
}

// SAFETY: the runtime keeps imported memory until it is closed, and maps it for the current device.
unsafe impl Sharing for Hip {
    /// The runtime exports the whole block of the kernel driver that holds the address, and does not
    /// say where in it that is. So this serves only allocations that provably start their block.
    fn export_dmabuf(&self, _: u32, pages: Span) -> Result<Dmabuf> {
        let whole = self.address_range(pages.address)?;
        if is_arena(whole) {
            return Err(Error::new(ErrorKind::Unsupported, "HIP did not allocate this memory"));
        }
        let mut raw: c_int = -1;
        let (output, base) = ((&raw mut raw).cast(), whole.address as _);
        // SAFETY: the output is valid, the runtime checks the range, and the descriptor is new.
        let descriptor = unsafe {
            self.hipMemGetHandleForAddressRange(
                output,
                base,
                whole.length,
                HANDLE_TYPE_DMA_BUF,
                0,
            )?;
            OwnedFd::from_raw_fd(raw)
        };
        let size = seek(&descriptor, SeekFrom::End(0))
            .map_err(|cause| Error::system("measure a dma-buf", cause))?;
        if !starts_dmabuf(whole, size as usize, rustix::param::page_size()) {
            let reason =
                "the allocation shares its dma-buf with others; one of 2 MiB or more does not";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        Ok(Dmabuf { descriptor, offset: (pages.address - whole.address) as u64 })
    }

    fn export_handle(&self, base: usize) -> Result<IpcHandle> {
        let mut handle = hipIpcMemHandle_t { reserved: [0; 64] };
        // SAFETY: the output is valid, and the runtime checks the address.
        unsafe { self.hipIpcGetMemHandle(&mut handle, base as _)? };
        Ok(handle.reserved.map(|byte| byte as u8))
    }

    fn check_exporter(&self, exporter: &Process, handle: &IpcHandle) -> Result<()> {
        let own = Process::current();
        // ROCr has two modes, and which is the default depends on the release. Only in the dma-buf
        // mode does a handle name the exporter's abstract socket, by the pid in its third word.
        let by_socket = handle[8..12] == (exporter.pid as u32).to_ne_bytes();
        let networks = [exporter.network, own.network];
        let reason = if exporter.pid == own.pid {
            "HIP takes a process with the same pid for this one: give both one pid namespace"
        } else if by_socket && networks[0] != networks[1] && !networks.contains(&0) {
            "HIP's dma-buf IPC does not leave a network namespace: give both processes one, or set \
             HSA_ENABLE_IPC_MODE_LEGACY=1"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unreachable, reason))
    }

    fn open_handle(&self, handle: &IpcHandle) -> Result<usize> {
        let handle = hipIpcMemHandle_t { reserved: handle.map(|byte| byte as c_char) };
        let mut base = ptr::null_mut();
        // SAFETY: the output is valid, and the runtime checks the handle.
        let mut open = |flags| unsafe { self.hipIpcOpenMemHandle(&mut base, handle, flags) };
        // The flag's value changed after ROCm 5.4, and each release takes only its own.
        match open(LATER_LAZY_ENABLE_PEER_ACCESS) {
            Err(failure) if failure.is(hipErrorInvalidValue) => open(hipIpcMemLazyEnablePeerAccess),
            outcome => outcome,
        }?;
        Ok(base as usize)
    }

    unsafe fn close_handle(&self, base: usize) -> Result<()> {
        // SAFETY: by this function's contract.
        Ok(unsafe { self.hipIpcCloseMemHandle(base as _) }?)
    }

    fn can_reach(&self, ordinal: u32, peer: u32) -> bool {
        let mut can = 0;
        // SAFETY: the output is valid, and the runtime checks the ordinals.
        unsafe { self.hipDeviceCanAccessPeer(&mut can, ordinal as c_int, peer as c_int) }.is_ok()
            && can != 0
    }

    fn enable_peer(&self, peer: &ContextHandle) -> Result<()> {
        // SAFETY: the runtime checks the ordinal.
        match unsafe { self.hipDeviceEnablePeerAccess(peer.raw() as c_int, 0) } {
            Err(failure) if !failure.is(hipErrorPeerAccessAlreadyEnabled) => Err(failure.into()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_allocation_that_starts_its_block_has_a_known_offset() {
        let starts = |address, length, size| starts_dmabuf(Span { address, length }, size, 4096);
        assert!(starts(BLOCK, 5000, BLOCK) && starts(4096, 3 * BLOCK + 1, 3 * BLOCK + 4096));
        assert!(!starts(BLOCK + 4096, 5000, BLOCK) && !starts(BLOCK, BLOCK, 2 * BLOCK));
    }
}
