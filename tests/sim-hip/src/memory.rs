//! Allocating, pinning and sharing memory.

use std::collections::BTreeSet;
use std::ffi::{c_uint, c_void};
use std::sync::Mutex;

use cubecl_hip_sys::*;

use crate::backend::*;
use crate::device::enter;
use crate::entry::{ROCM, Result, export, require, since};
use crate::pointer::find;

/// Where the ranges of `hipHostRegister` start.
pub static REGISTERED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

// The backend's flags.
const ATTACH_GLOBAL: c_uint = 1;
const DMA_BUF: i32 = 1;
const LAZY_PEER_ACCESS: c_uint = 1;

/// Where the backend's handle has the exporter's pid, as ROCr's has in its dma-buf mode.
const PID: std::ops::Range<usize> = 8..12;

fn in_dmabuf_mode() -> bool {
    std::env::var_os("HSA_ENABLE_IPC_MODE_LEGACY").is_some_and(|value| value == "0")
}

/// Turns the backend's handle into the runtime's, or back. In the legacy mode that shows no pid.
fn toggle_pid(mut handle: hipIpcMemHandle_t) -> hipIpcMemHandle_t {
    if !in_dmabuf_mode() {
        handle.reserved[PID].iter_mut().for_each(|byte| *byte = !*byte);
    }
    handle
}

/// In the dma-buf mode ROCr tries for ten seconds to connect to an abstract socket of the exporter.
fn reach_exporter(handle: &hipIpcMemHandle_t) -> Result {
    let pid = u32::from_ne_bytes(std::array::from_fn(|at| handle.reserved[PID][at] as u8));
    let network = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let theirs = in_dmabuf_mode().then(|| network(&pid.to_string())).flatten();
    if theirs.is_some() && theirs != network("thread-self") {
        std::thread::sleep(std::time::Duration::from_secs(10));
        return Err(hipError_t_hipErrorInvalidDevicePointer);
    }
    Ok(())
}

export! {
    fn hipMalloc(address: *mut *mut c_void, length: usize) {
        enter()?;
        cuMemAlloc_v2(address, length)
    }

    fn hipMallocManaged(address: *mut *mut c_void, length: usize, flags: c_uint) {
        require([hipMemAttachGlobal, hipMemAttachHost].contains(&flags))?;
        enter()?;
        cuMemAllocManaged(address, length, ATTACH_GLOBAL)
    }

    fn hipMallocAsync(address: *mut *mut c_void, length: usize, stream: hipStream_t) {
        enter()?;
        cuMemAllocAsync(address, length, stream)
    }

    fn hipFree(address: *mut c_void) {
        enter()?;
        cuMemFree_v2(address)
    }

    fn hipHostMalloc(address: *mut *mut c_void, length: usize, flags: c_uint) {
        require(flags & !(hipHostMallocPortable | hipHostMallocMapped) == 0)?;
        enter()?;
        cuMemAllocHost_v2(address, length)
    }

    fn hipHostFree(address: *mut c_void) {
        enter()?;
        cuMemFreeHost(address)
    }

    fn hipHostRegister(address: *mut c_void, length: usize, flags: c_uint) {
        require(flags & !(hipHostRegisterPortable | hipHostRegisterMapped) == 0)?;
        enter()?;
        let mut registered = REGISTERED.lock().unwrap();
        cuMemHostRegister_v2(address, length, 0).map(|()| _ = registered.insert(address as usize))
    }

    fn hipHostUnregister(address: *mut c_void) {
        let mut registered = REGISTERED.lock().unwrap();
        cuMemHostUnregister(address).map(|()| _ = registered.remove(&(address as usize)))
    }

    fn hipMemGetHandleForAddressRange(
        handle: *mut c_void,
        address: hipDeviceptr_t,
        length: usize,
        kind: hipMemRangeHandleType,
        flags: u64,
    ) {
        since(7)?;
        let whole = find(address)?.ok_or(hipError_t_hipErrorInvalidValue)?.range;
        require(kind == hipMemRangeHandleType_hipMemRangeHandleTypeDmaBufFd && flags == 0)?;
        require(length <= whole.end - address as usize)?;
        enter()?;
        let length = whole.len().next_multiple_of(rustix::param::page_size());
        cuMemGetHandleForAddressRange(handle, whole.start, length, DMA_BUF, 0)
    }

    fn hipIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, address: *mut c_void) {
        enter()?;
        cuIpcGetMemHandle(handle, address).map(|()| *handle = toggle_pid(*handle))
    }

    fn hipIpcOpenMemHandle(address: *mut *mut c_void, handle: hipIpcMemHandle_t, flags: c_uint) {
        let five = hip_sys::hiprt::hipIpcMemLazyEnablePeerAccess;
        require(flags == if *ROCM == 5 { five } else { hipIpcMemLazyEnablePeerAccess })?;
        let handle = toggle_pid(handle);
        reach_exporter(&handle)?;
        enter()?;
        cuIpcOpenMemHandle_v2(address, handle, LAZY_PEER_ACCESS)
    }

    fn hipIpcCloseMemHandle(address: *mut c_void) {
        enter()?;
        cuIpcCloseMemHandle(address)
    }
}
