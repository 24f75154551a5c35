//! The runtime's functions that we call. ROCm 5.2 has all that are not optional.

use std::ffi::{c_char, c_int, c_uint, c_void};

use hip_sys::hiprt::{
    hipDevice_t, hipEvent_t, hipFunction_t, hipIpcMemHandle_t, hipMemcpyKind, hipModule_t,
    hipPointer_attribute, hipStream_t, hipUUID,
};

use crate::status::{Failure, Status, unless_exiting};

/// `hipPointerAttribute_t`, with an integer for its enum, whose values ROCm 6 changed.
#[repr(C)]
#[derive(Default)]
pub struct PointerAttributes {
    pub memory_type: c_uint,
    pub device: c_int,
    pub device_pointer: usize,
    pub host_pointer: usize,
    pub is_managed: c_int,
    pub allocation_flags: c_uint,
}

const _: () =
    assert!(size_of::<PointerAttributes>() == size_of::<hip_sys::hiprt::hipPointerAttribute_t>());

/// `hsa_amd_pointer_info_t`, as far as every release has it.
#[repr(C)]
#[derive(Default)]
pub struct RocrPointerInfo {
    pub size: u32,
    pub kind: c_uint,
    pub agent_base: usize,
    pub host_base: usize,
    pub length: usize,
    pub user_data: usize,
    pub owner: u64,
}

type StreamCallback = unsafe extern "C" fn(hipStream_t, Status, *mut c_void);

uct_gpu::functions! {
    /// The functions of the loaded runtime.
    Api through unless_exiting
    required {
        hipInit(flags: c_uint);
        hipRuntimeGetVersion(version: *mut c_int);

        hipGetDeviceCount(count: *mut c_int);
        hipGetDevice(ordinal: *mut c_int);
        hipSetDevice(ordinal: c_int);
        hipDeviceGetPCIBusId(address: *mut c_char, room: c_int, ordinal: c_int);
        hipDeviceCanAccessPeer(can: *mut c_int, ordinal: c_int, peer: c_int);
        hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);

        hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
        hipStreamDestroy(stream: hipStream_t);
        hipStreamIsCapturing(stream: hipStream_t, status: *mut c_uint);
        hipStreamQuery(stream: hipStream_t);
        hipStreamSynchronize(stream: hipStream_t);
        hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
        hipStreamAddCallback(stream: hipStream_t, callback: StreamCallback, data: *mut c_void, flags: c_uint);
        hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
        hipEventDestroy(event: hipEvent_t);
        hipEventRecord(event: hipEvent_t, stream: hipStream_t);
        hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, stop: hipEvent_t);

        hipMemcpyAsync(to: *mut c_void, from: *const c_void, length: usize, kind: hipMemcpyKind, stream: hipStream_t);
        hipMemsetAsync(to: *mut c_void, byte: c_int, length: usize, stream: hipStream_t);
        hipModuleLoadData(module: *mut hipModule_t, image: *const c_void);
        hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char);
        hipModuleUnload(module: hipModule_t);
        hipModuleLaunchKernel(
            function: hipFunction_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: hipStream_t, arguments: *mut *mut c_void, extra: *mut *mut c_void
        );

        hipPointerGetAttributes(attributes: *mut PointerAttributes, address: *const c_void);
        hipDrvPointerGetAttributes(count: c_uint, which: *mut hipPointer_attribute, values: *mut *mut c_void, address: *mut c_void);
        hipMemGetAddressRange(base: *mut *mut c_void, length: *mut usize, address: *mut c_void);
        hipMalloc(address: *mut *mut c_void, length: usize);
        hipMallocManaged(address: *mut *mut c_void, length: usize, flags: c_uint);
        hipFree(address: *mut c_void);
        hipHostMalloc(address: *mut *mut c_void, length: usize, flags: c_uint);
        hipHostFree(address: *mut c_void);
        hipHostRegister(address: *mut c_void, length: usize, flags: c_uint);
        hipHostUnregister(address: *mut c_void);

        hipIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, address: *mut c_void);
        hipIpcOpenMemHandle(address: *mut *mut c_void, handle: hipIpcMemHandle_t, flags: c_uint);
        hipIpcCloseMemHandle(address: *mut c_void);
    }
    optional {
        hipGetDeviceProperties(properties: *mut c_void, ordinal: c_int);
        hipGetDevicePropertiesR0600(properties: *mut c_void, ordinal: c_int);
        hipDevicePrimaryCtxGetState(device: hipDevice_t, flags: *mut c_uint, active: *mut c_int);
        hipThreadExchangeStreamCaptureMode(mode: *mut c_uint);
        hipDeviceGetUuid(uuid: *mut hipUUID, device: hipDevice_t);
        hipMemGetHandleForAddressRange(handle: *mut c_void, address: *mut c_void, length: usize, kind: c_uint, flags: u64);

        // These are ROCr's, which the runtime depends on.
        hsa_amd_pointer_info(
            address: *const c_void, info: *mut RocrPointerInfo,
            allocate: *const c_void, count: *mut u32, agents: *mut c_void
        );
        hsa_agent_get_info(agent: u64, attribute: c_uint, value: *mut u32);
    }
    plain {
        hipGetErrorName: unsafe extern "C" fn(Status) -> *const c_char;
        hipGetLastError: unsafe extern "C" fn() -> Status;
        hipGetStreamDeviceId: unsafe extern "C" fn(hipStream_t) -> c_int;
    }
}
