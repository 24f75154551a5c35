//! The declarations that the tests need, after `cuda.h`.

use std::ffi::{c_char, c_void};

use sim_cuda as _;

pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
pub const NOT_INITIALIZED: i32 = 3;
pub const NO_DEVICE: i32 = 100;
pub const INVALID_CONTEXT: i32 = 201;
pub const INVALID_HANDLE: i32 = 400;
pub const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const CONTEXT_IS_DESTROYED: i32 = 709;
pub const ALREADY_REGISTERED: i32 = 712;
pub const NOT_PERMITTED: i32 = 800;
pub const NOT_SUPPORTED: i32 = 801;

pub const CONTEXT: i32 = 1;
pub const MEMORY_TYPE: i32 = 2;
pub const SYNC_MEMOPS: i32 = 6;
pub const BUFFER_ID: i32 = 7;
pub const IS_MANAGED: i32 = 8;
pub const LEGACY_IPC: i32 = 10;
pub const RANGE_SIZE: i32 = 12;

pub const NON_BLOCKING: u32 = 1;
pub const POSIX_DESCRIPTOR: i32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u8; 64]);

/// `CUmemAllocationProp`: type, handle types, location type and id, then zeros.
#[repr(C, align(8))]
pub struct Properties(pub [i32; 8]);

unsafe extern "C" {
    pub safe fn simCudaHold(on: i32);
    pub fn simCudaFail(name: *const c_char, status: i32, times: i32);
    pub fn simCudaCalls(name: *const c_char) -> u64;
    pub fn simCudaLive(what: *const c_char) -> u64;

    pub safe fn cuInit(flags: u32) -> i32;
    pub safe fn cuDeviceGetCount(count: &mut i32) -> i32;
    pub fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) -> i32;
    pub fn cuDeviceGetPCIBusId(id: *mut u8, capacity: i32, device: i32) -> i32;
    pub safe fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: i32) -> i32;

    pub safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32;
    pub safe fn cuDevicePrimaryCtxRelease_v2(device: i32) -> i32;
    pub safe fn cuCtxCreate_v2(context: &mut usize, flags: u32, device: i32) -> i32;
    pub safe fn cuCtxDestroy_v2(context: usize) -> i32;
    pub safe fn cuCtxGetCurrent(context: &mut usize) -> i32;
    pub safe fn cuCtxPushCurrent_v2(context: usize) -> i32;
    pub safe fn cuCtxPopCurrent_v2(context: &mut usize) -> i32;
    pub safe fn cuCtxSynchronize() -> i32;
    pub safe fn cuCtxSetFlags(flags: u32) -> i32;
    pub safe fn cuThreadExchangeStreamCaptureMode(mode: &mut i32) -> i32;
    pub safe fn cuStreamBeginCapture_v2(stream: usize, mode: i32) -> i32;
    pub safe fn cuStreamEndCapture(stream: usize, graph: &mut usize) -> i32;
    pub safe fn cuCtxEnablePeerAccess(peer: usize, flags: u32) -> i32;

    pub safe fn cuMemAlloc_v2(address: &mut usize, length: usize) -> i32;
    pub safe fn cuMemAllocManaged(address: &mut usize, length: usize, flags: u32) -> i32;
    pub safe fn cuMemAllocAsync(address: &mut usize, length: usize, stream: usize) -> i32;
    pub safe fn cuMemAllocHost_v2(address: &mut usize, length: usize) -> i32;
    pub safe fn cuMemFree_v2(address: usize) -> i32;
    pub safe fn cuMemFreeAsync(address: usize, stream: usize) -> i32;
    pub fn cuMemHostRegister_v2(address: usize, length: usize, flags: u32) -> i32;
    pub safe fn cuMemHostUnregister(address: usize) -> i32;
    pub fn cuPointerGetAttributes(count: u32, which: &i32, to: &*mut usize, address: usize) -> i32;
    pub safe fn cuPointerGetAttribute(value: &mut usize, which: i32, address: usize) -> i32;
    pub safe fn cuPointerSetAttribute(value: &u32, which: i32, address: usize) -> i32;

    pub safe fn cuMemAddressReserve(
        address: &mut usize,
        length: usize,
        alignment: usize,
        wish: usize,
        flags: u64,
    ) -> i32;
    pub safe fn cuMemAddressFree(address: usize, length: usize) -> i32;
    pub safe fn cuMemCreate(handle: &mut usize, length: usize, how: &Properties, flags: u64)
    -> i32;
    pub safe fn cuMemRelease(handle: usize) -> i32;
    pub safe fn cuMemMap(at: usize, length: usize, offset: usize, handle: usize, flags: u64)
    -> i32;
    pub safe fn cuMemUnmap(address: usize, length: usize) -> i32;
    pub fn cuMemSetAccess(address: usize, length: usize, grant: &[i32; 3], count: usize) -> i32;
    pub safe fn cuMemExportToShareableHandle(to: &mut i32, of: usize, kind: i32, flags: u64)
    -> i32;
    pub safe fn cuMemImportFromShareableHandle(handle: &mut usize, from: usize, kind: i32) -> i32;

    pub safe fn cuIpcGetMemHandle(handle: &mut IpcHandle, address: usize) -> i32;
    pub safe fn cuIpcOpenMemHandle_v2(address: &mut usize, handle: IpcHandle, flags: u32) -> i32;
    pub safe fn cuIpcCloseMemHandle(address: usize) -> i32;

    pub fn cuMemcpy(to: usize, from: usize, length: usize) -> i32;
    pub fn cuMemcpyAsync(to: usize, from: usize, length: usize, stream: usize) -> i32;
    pub safe fn cuMemsetD8_v2(address: usize, value: u8, length: usize) -> i32;
    pub safe fn cuMemsetD8Async(address: usize, value: u8, length: usize, stream: usize) -> i32;

    pub safe fn cuStreamCreate(stream: &mut usize, flags: u32) -> i32;
    pub safe fn cuStreamQuery(stream: usize) -> i32;
    pub safe fn cuStreamSynchronize(stream: usize) -> i32;
    pub safe fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32) -> i32;
    pub safe fn cuEventCreate(event: &mut usize, flags: u32) -> i32;
    pub safe fn cuEventRecord(event: usize, stream: usize) -> i32;
    pub safe fn cuEventQuery(event: usize) -> i32;
    pub fn cuStreamAddCallback(
        stream: usize,
        run: extern "C" fn(usize, i32, usize),
        argument: usize,
        flags: u32,
    ) -> i32;
    pub fn cuLaunchHostFunc(stream: usize, run: extern "C" fn(usize), argument: usize) -> i32;

    pub fn cuModuleLoadData(module: &mut usize, image: *const c_char) -> i32;
    pub fn cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char) -> i32;
    pub fn cuLaunchKernel(
        function: usize,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: usize,
        parameters: *const *const c_void,
        extra: *const c_void,
    ) -> i32;
}
