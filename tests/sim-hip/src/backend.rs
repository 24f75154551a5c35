//! The simulated CUDA driver, which holds the memory and runs the work.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cubecl_hip_sys::*;

use crate::entry::Result;

type Pointer = *mut c_void;

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As CUDA documents for the function of this name.
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($argument: $type),*) -> Result {
            unsafe extern "C" {
                fn $name($($argument: $type),*) -> c_uint;
            }
            // SAFETY: by this function's contract.
            translate(unsafe { $name($($argument),*) })
        }
    )*};
}

functions! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDeviceGetPCIBusId(address: *mut c_char, room: c_int, device: c_int);
    cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int);
    cuDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, active: *mut c_int);
    cuCtxSetCurrent(context: usize);
    cuCtxGetDevice(device: *mut c_int);
    cuCtxEnablePeerAccess(peer: usize, flags: c_uint);

    cuStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: hipStream_t);
    cuStreamGetCtx(stream: hipStream_t, context: *mut usize);
    cuStreamQuery(stream: hipStream_t);
    cuStreamSynchronize(stream: hipStream_t);
    cuStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    cuStreamAddCallback(stream: hipStream_t, callback: hipStreamCallback_t, data: Pointer, flags: c_uint);
    cuLaunchHostFunc(stream: hipStream_t, function: hipHostFn_t, data: Pointer);
    cuEventCreate(event: *mut hipEvent_t, flags: c_uint);
    cuEventDestroy_v2(event: hipEvent_t);
    cuEventRecord(event: hipEvent_t, stream: hipStream_t);
    cuEventQuery(event: hipEvent_t);
    cuEventSynchronize(event: hipEvent_t);
    cuThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode);
    cuStreamBeginCapture_v2(stream: hipStream_t, mode: hipStreamCaptureMode);
    cuStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t);
    cuStreamIsCapturing(stream: hipStream_t, status: *mut hipStreamCaptureStatus);
    cuMemcpyAsync(to: Pointer, from: *const c_void, length: usize, stream: hipStream_t);
    cuMemsetD8Async(to: Pointer, byte: u8, length: usize, stream: hipStream_t);
    cuModuleLoadData(module: *mut hipModule_t, image: *const c_char);
    cuModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char);
    cuModuleUnload(module: hipModule_t);
    cuLaunchKernel(
        function: hipFunction_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: hipStream_t, arguments: *mut Pointer, extra: *mut Pointer
    );

    cuPointerGetAttributes(count: c_uint, which: *const c_int, values: *mut *mut u64, address: *const c_void);
    cuMemAlloc_v2(address: *mut Pointer, length: usize);
    cuMemAllocManaged(address: *mut Pointer, length: usize, flags: c_uint);
    cuMemAllocAsync(address: *mut Pointer, length: usize, stream: hipStream_t);
    cuMemFree_v2(address: Pointer);
    cuMemAllocHost_v2(address: *mut Pointer, length: usize);
    cuMemFreeHost(address: Pointer);
    cuMemHostRegister_v2(address: Pointer, length: usize, flags: c_uint);
    cuMemHostUnregister(address: Pointer);
    cuMemGetHandleForAddressRange(handle: Pointer, address: usize, length: usize, kind: c_int, flags: u64);
    cuIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, address: Pointer);
    cuIpcOpenMemHandle_v2(address: *mut Pointer, handle: hipIpcMemHandle_t, flags: c_uint);
    cuIpcCloseMemHandle(address: Pointer);
}

/// From a `CUresult`.
fn translate(status: c_uint) -> Result {
    Err(match status {
        0 => return Ok(()),
        1 => hipError_t_hipErrorInvalidValue,
        2 => hipError_t_hipErrorOutOfMemory,
        3 => hipError_t_hipErrorNotInitialized,
        4 => hipError_t_hipErrorDeinitialized,
        100 => hipError_t_hipErrorNoDevice,
        101 => hipError_t_hipErrorInvalidDevice,
        201 => hipError_t_hipErrorInvalidContext,
        205 => hipError_t_hipErrorMapFailed,
        208 => hipError_t_hipErrorAlreadyMapped,
        217 => hipError_t_hipErrorPeerAccessUnsupported,
        400 => hipError_t_hipErrorInvalidHandle,
        600 => hipError_t_hipErrorNotReady,
        700 => hipError_t_hipErrorIllegalAddress,
        704 => hipError_t_hipErrorPeerAccessAlreadyEnabled,
        712 => hipError_t_hipErrorHostMemoryAlreadyRegistered,
        713 => hipError_t_hipErrorHostMemoryNotRegistered,
        801 => hipError_t_hipErrorNotSupported,
        900 => hipError_t_hipErrorStreamCaptureUnsupported,
        901 => hipError_t_hipErrorStreamCaptureInvalidated,
        904 => hipError_t_hipErrorStreamCaptureUnjoined,
        906 => hipError_t_hipErrorStreamCaptureImplicit,
        907 => hipError_t_hipErrorCapturedEvent,
        _ => hipError_t_hipErrorUnknown,
    })
}
