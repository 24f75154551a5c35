//! The driver's functions that we call.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cuda_driver_sys::{
    CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUipcMemHandle, CUmemAccessDesc,
    CUmemAllocationGranularity_flags, CUmemAllocationProp, CUmemGenericAllocationHandle,
    CUmemLocation, CUmodule, CUstream, CUuuid,
};

use crate::status::{Failure, Status};

type StreamCallback = unsafe extern "C" fn(CUstream, Status, *mut c_void);
type HostFunction = unsafe extern "C" fn(*mut c_void);

/// `CUmemAllocationProp`, with integers for its enums, of which newer drivers have more values.
#[repr(C)]
#[derive(Default)]
pub struct RawProperties {
    _kind: c_uint,
    _handle_types: c_uint,
    pub location_type: c_uint,
    _location_id: c_int,
    _rest: [u64; 2],
}

const _: () = assert!(size_of::<RawProperties>() == size_of::<CUmemAllocationProp>());

uct_gpu::functions! {
    /// The loaded driver.
    Cuda
    required {
        cuInit(flags: c_uint);
        cuGetErrorName(status: Status, name: *mut *const c_char);
        cuGetErrorString(status: Status, meaning: *mut *const c_char);

        cuDeviceGetCount(count: *mut c_int);
        cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
        cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
        cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice);
        cuDeviceGetPCIBusId(address: *mut c_char, room: c_int, device: CUdevice);
        cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: CUdevice);
        cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);

        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
        cuCtxPushCurrent_v2(context: CUcontext);
        cuCtxPopCurrent_v2(context: *mut CUcontext);
        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxGetFlags(flags: *mut c_uint);
        cuCtxGetDevice(device: *mut CUdevice);
        cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);

        cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
        cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
        cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
        cuStreamQuery(stream: CUstream);
        cuStreamSynchronize(stream: CUstream);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
        cuLaunchHostFunc(stream: CUstream, function: HostFunction, data: *mut c_void);
        cuEventCreate(event: *mut CUevent, flags: c_uint);
        cuEventDestroy_v2(event: CUevent);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuEventSynchronize(event: CUevent);

        cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, length: usize, stream: CUstream);
        cuMemsetD8Async(to: CUdeviceptr, byte: u8, length: usize, stream: CUstream);
        cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
        cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        cuModuleUnload(module: CUmodule);
        cuLaunchKernel(
            function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
        );

        cuPointerGetAttributes(count: c_uint, which: *const c_uint, values: *mut *mut c_void, address: CUdeviceptr);
        cuPointerSetAttribute(value: *const c_void, attribute: c_uint, address: CUdeviceptr);
        cuMemAlloc_v2(address: *mut CUdeviceptr, length: usize);
        cuMemAllocManaged(address: *mut CUdeviceptr, length: usize, flags: c_uint);
        cuMemFree_v2(address: CUdeviceptr);
        cuMemHostAlloc(address: *mut *mut c_void, length: usize, flags: c_uint);
        cuMemFreeHost(address: *mut c_void);
        cuMemHostRegister_v2(address: *mut c_void, length: usize, flags: c_uint);
        cuMemHostUnregister(address: *mut c_void);

        cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr);
        cuIpcOpenMemHandle_v2(address: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);
        cuIpcCloseMemHandle(address: CUdeviceptr);
    }
    optional {
        cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
        cuCtxGetId(context: CUcontext, id: *mut u64);
        cuStreamAddCallback(stream: CUstream, callback: StreamCallback, data: *mut c_void, flags: c_uint);
        cuMemAllocAsync(address: *mut CUdeviceptr, length: usize, stream: CUstream);
        cuMemGetHandleForAddressRange(handle: *mut c_void, address: CUdeviceptr, length: usize, kind: c_uint, flags: u64);

        cuMemGetAllocationGranularity(
            bytes: *mut usize, properties: *const CUmemAllocationProp,
            which: CUmemAllocationGranularity_flags
        );
        cuMemCreate(
            handle: *mut CUmemGenericAllocationHandle, length: usize,
            properties: *const CUmemAllocationProp, flags: u64
        );
        cuMemRetainAllocationHandle(handle: *mut CUmemGenericAllocationHandle, address: *mut c_void);
        cuMemGetAllocationPropertiesFromHandle(properties: *mut RawProperties, handle: CUmemGenericAllocationHandle);
        cuMemRelease(handle: CUmemGenericAllocationHandle);
        cuMemAddressReserve(address: *mut CUdeviceptr, length: usize, alignment: usize, hint: CUdeviceptr, flags: u64);
        cuMemAddressFree(address: CUdeviceptr, length: usize);
        cuMemMap(address: CUdeviceptr, length: usize, offset: usize, handle: CUmemGenericAllocationHandle, flags: u64);
        cuMemUnmap(address: CUdeviceptr, length: usize);
        cuMemSetAccess(address: CUdeviceptr, length: usize, access: *const CUmemAccessDesc, count: usize);
        cuMemGetAccess(access: *mut u64, location: *const CUmemLocation, address: CUdeviceptr);
        cuMemExportToShareableHandle(
            shared: *mut c_void, handle: CUmemGenericAllocationHandle,
            kind: c_uint, flags: u64
        );
        cuMemImportFromShareableHandle(
            handle: *mut CUmemGenericAllocationHandle, shared: *mut c_void,
            kind: c_uint
        );
    }
}
