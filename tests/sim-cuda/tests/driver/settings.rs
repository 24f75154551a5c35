//! The environment and the control functions.

use std::ffi::CStr;

use crate::api::*;
use crate::fixture::*;

fn text(call: unsafe extern "C" fn(*mut u8, i32, i32) -> i32, device: i32) -> String {
    let bytes = get::<[u8; 32]>(|bytes| unsafe { call(bytes.as_mut_ptr(), 32, device) });
    CStr::from_bytes_until_nul(&bytes).unwrap().to_str().unwrap().into()
}

#[test]
fn two_distinct_devices_appear_after_initialization() {
    in_process(&[("SIM_CUDA_NAME", "Tesla T4")], || {
        assert_eq!(cuDeviceGetCount(&mut 0), NOT_INITIALIZED);
        ok(cuInit(0));
        assert_eq!(get(|count| cuDeviceGetCount(count)), 2);
        assert_eq!(text(cuDeviceGetName, 1), "Tesla T4");
        assert_ne!(text(cuDeviceGetPCIBusId, 0), text(cuDeviceGetPCIBusId, 1));
        assert_ne!(get(|id| cuDeviceGetUuid_v2(id, 0)), get(|id| cuDeviceGetUuid_v2(id, 1)));
    });
}

#[test]
fn visible_devices_are_renumbered_up_to_the_first_unknown_one() {
    in_process(&[("CUDA_VISIBLE_DEVICES", "1,7,0")], || {
        ok(cuInit(0));
        assert_eq!(get(|count| cuDeviceGetCount(count)), 1);
        assert_eq!(text(cuDeviceGetPCIBusId, 0), "0000:1B:00.0");
    });
}

#[test]
fn initialization_fails_without_devices() {
    in_process(&[("SIM_CUDA_DEVICES", "0")], || assert_eq!(cuInit(0), NO_DEVICE));
}

#[test]
fn memory_runs_out_and_comes_back() {
    in_process(&[("SIM_CUDA_MEMORY", "4194304")], || {
        ok(cuInit(0));
        context(0);
        let (_, handle) = (device_memory(CHUNK), create_chunk(0));
        assert_eq!(cuMemAlloc_v2(&mut 0, 1), OUT_OF_MEMORY);
        ok(cuMemRelease(handle));
        pool_memory(CHUNK);
    });
}

#[test]
fn calls_fail_on_request_and_are_counted() {
    in_process(&[("SIM_CUDA_FAIL", "cuStreamCreate=801")], || {
        ok(cuInit(0));
        context(0);
        assert_eq!(cuStreamCreate(&mut 0, 0), NOT_SUPPORTED);
        unsafe { simCudaFail(c"cuMemAlloc_v2".as_ptr(), OUT_OF_MEMORY, 2) };
        assert_eq!([(); 3].map(|()| cuMemAlloc_v2(&mut 0, 1)), [OUT_OF_MEMORY, OUT_OF_MEMORY, 0]);
        assert_eq!(unsafe { simCudaCalls(c"cuMemAlloc".as_ptr()) }, 3);
        assert_eq!(live(c"allocations"), 1);
    });
}
