//! A process and a context for each test, and shorthands for the calls that must succeed.

use std::ffi::CStr;
use std::process::Command;

use crate::api::*;

pub const CHUNK: usize = 2 << 20;

/// A command that runs the calling test again.
pub fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command
}

#[track_caller]
pub fn expect_success(command: &mut Command) {
    let output = command.output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
    assert!(passed && output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Runs `body` in a process of its own, since the driver's state and controls are process-wide.
pub fn in_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    if std::env::var_os("SIM_TEST_CHILD").is_some() {
        return body();
    }
    let mut command = this_test();
    command.env("SIM_TEST_CHILD", "1").env_remove("CUDA_VISIBLE_DEVICES");
    expect_success(command.envs(variables.iter().copied()));
}

/// Runs `body` in its own process, with a context on device 0.
pub fn in_context(body: impl FnOnce()) {
    in_process(&[], || {
        ok(cuInit(0));
        context(0);
        body();
    });
}

#[track_caller]
pub fn ok(status: i32) {
    assert_eq!(status, 0);
}

/// The value that a successful call writes.
#[track_caller]
pub fn get<T: Default>(call: impl FnOnce(&mut T) -> i32) -> T {
    let mut value = T::default();
    ok(call(&mut value));
    value
}

pub fn context(device: i32) -> usize {
    get(|context| cuCtxCreate_v2(context, 0, device))
}

pub fn stream(flags: u32) -> usize {
    get(|stream| cuStreamCreate(stream, flags))
}

pub fn device_memory(length: usize) -> usize {
    get(|address| cuMemAlloc_v2(address, length))
}

pub fn managed_memory(length: usize) -> usize {
    get(|address| cuMemAllocManaged(address, length, 1))
}

pub fn pool_memory(length: usize) -> usize {
    get(|address| cuMemAllocAsync(address, length, 0))
}

pub fn pinned_memory(length: usize) -> usize {
    get(|address| cuMemAllocHost_v2(address, length))
}

pub fn reserve(length: usize) -> usize {
    get(|address| cuMemAddressReserve(address, length, 0, 0, 0))
}

pub fn create_chunk(handle_types: i32) -> usize {
    get(|handle| cuMemCreate(handle, CHUNK, &Properties([1, handle_types, 1, 0, 0, 0, 0, 0]), 0))
}

/// Maps a chunk for device 0 to read and write, and releases its handle.
pub fn map_chunk(address: usize, handle: usize) {
    ok(cuMemMap(address, CHUNK, 0, handle, 0));
    ok(unsafe { cuMemSetAccess(address, CHUNK, &[1, 0, 3], 1) });
    ok(cuMemRelease(handle));
}

pub fn upload(address: usize, bytes: &[u8]) {
    ok(unsafe { cuMemcpy(address, bytes.as_ptr() as usize, bytes.len()) });
    ok(cuCtxSynchronize());
}

pub fn download(address: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    ok(unsafe { cuMemcpy(bytes.as_mut_ptr() as usize, address, length) });
    bytes
}

pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

pub fn attribute(address: usize, which: i32) -> usize {
    get(|value| unsafe { cuPointerGetAttributes(1, &which, &std::ptr::from_mut(value), address) })
}

pub fn live(what: &CStr) -> u64 {
    unsafe { simCudaLive(what.as_ptr()) }
}
