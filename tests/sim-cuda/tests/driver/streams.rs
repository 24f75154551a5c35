//! When work runs, and what it may touch.

use std::ptr::{from_ref, null};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Barrier, OnceLock};

use crate::api::*;
use crate::fixture::*;

#[test]
fn a_pinned_source_is_read_late_but_a_pageable_one_at_once() {
    in_context(|| {
        let (target, pinned, stream) = (device_memory(2), pinned_memory(1), stream(NON_BLOCKING));
        let (event, mut pageable) = (get(|event| cuEventCreate(event, 0)), 1u8);
        let sources = [pinned as *mut u8, &raw mut pageable];
        simCudaHold(1);
        for (offset, source) in sources.into_iter().enumerate() {
            ok(unsafe { cuMemcpyAsync(target + offset, source as usize, 1, stream) });
            unsafe { source.write_volatile(2) };
        }
        ok(cuEventRecord(event, stream));
        assert_eq!([cuStreamQuery(stream), cuEventQuery(event)], [NOT_READY; 2]);
        simCudaHold(0);
        ok(cuStreamSynchronize(stream));
        ok(cuEventQuery(event));
        assert_eq!(download(target, 2), [2, 1]);
    });
}

#[test]
fn a_download_to_pageable_memory_is_done_when_the_call_returns() {
    in_context(|| {
        let (source, stream, mut byte) = (device_memory(1), stream(NON_BLOCKING), 0u8);
        ok(cuMemsetD8Async(source, 7, 1, stream));
        ok(unsafe { cuMemcpyAsync(&raw mut byte as usize, source, 1, stream) });
        assert_eq!(byte, 7);
    });
}

#[test]
fn a_stream_holds_up_only_those_that_are_ordered_after_it() {
    static GATE: Barrier = Barrier::new(2);
    extern "C" fn block(_: usize) {
        GATE.wait();
    }
    in_context(|| {
        let [blocking, waiting, free] = [0, NON_BLOCKING, NON_BLOCKING].map(stream);
        let (address, event) = (device_memory(3), get(|event| cuEventCreate(event, 0)));
        ok(unsafe { cuLaunchHostFunc(0, block, 0) });
        ok(cuMemsetD8Async(address, 1, 3, 0));
        ok(cuEventRecord(event, 0));
        ok(cuStreamWaitEvent(waiting, event, 0));
        ok(cuMemsetD8Async(address, 2, 1, blocking));
        ok(cuMemsetD8Async(address + 1, 3, 1, waiting));
        ok(cuMemsetD8Async(address, 4, 3, free));
        ok(cuStreamSynchronize(free));
        assert_eq!([blocking, waiting].map(|stream| cuStreamQuery(stream)), [NOT_READY; 2]);
        GATE.wait();
        ok(cuCtxSynchronize());
        assert_eq!(download(address, 3), [2, 3, 1]);
    });
}

#[test]
fn a_host_function_may_not_call_the_driver() {
    static STATUS: AtomicI32 = AtomicI32::new(0);
    extern "C" fn query(stream: usize) {
        STATUS.store(cuStreamQuery(stream), Ordering::Relaxed);
    }
    in_context(|| {
        ok(unsafe { cuLaunchHostFunc(0, query, stream(0)) });
        ok(cuCtxSynchronize());
        assert_eq!(STATUS.load(Ordering::Relaxed), NOT_PERMITTED);
    });
}

#[test]
fn pool_memory_must_be_freed_in_stream_order() {
    in_context(|| {
        let (orderly, hasty) = (pool_memory(1), pool_memory(1));
        simCudaHold(1);
        ok(cuMemsetD8Async(orderly, 0, 1, 0));
        ok(cuMemFreeAsync(orderly, 0));
        simCudaHold(0);
        ok(cuCtxSynchronize());
        assert_eq!(live(c"allocations"), 1);

        simCudaHold(1);
        ok(cuMemsetD8Async(hasty, 0, 1, 0));
        ok(cuMemFree_v2(hasty));
        simCudaHold(0);
        assert_eq!(cuCtxSynchronize(), ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_callback_hears_of_a_fault() {
    static STATUS: OnceLock<i32> = OnceLock::new();
    extern "C" fn report(_: usize, status: i32, _: usize) {
        STATUS.get_or_init(|| status);
    }
    in_context(|| {
        let address = pool_memory(1);
        simCudaHold(1);
        ok(cuMemsetD8Async(address, 0, 1, 0));
        ok(unsafe { cuStreamAddCallback(0, report, 0, 0) });
        ok(cuMemFree_v2(address));
        simCudaHold(0);
        assert_eq!(*STATUS.wait(), ILLEGAL_ADDRESS);
    });
}

/// Runs the kernel in the current context, and gives the status of waiting for it.
fn gather(pieces: &[[usize; 3]]) -> i32 {
    let ptx = c".version 7.0\n.visible .entry gather(.param .u64 pieces, .param .u32 count) {}";
    let module = get(|module| unsafe { cuModuleLoadData(module, ptx.as_ptr()) });
    let kernel = get(|kernel| unsafe { cuModuleGetFunction(kernel, module, c"gather".as_ptr()) });
    let (table, count) = (pinned_memory(size_of_val(pieces)), pieces.len() as u32);
    unsafe { (table as *mut [usize; 3]).copy_from(pieces.as_ptr(), pieces.len()) };
    let parameters = [from_ref(&table).cast(), from_ref(&count).cast()];
    ok(unsafe {
        cuLaunchKernel(kernel, count, 1, 1, 256, 1, 1, 0, 0, parameters.as_ptr(), null())
    });
    cuCtxSynchronize()
}

#[test]
fn the_kernel_moves_its_pieces_and_nothing_else() {
    in_context(|| {
        let (source, target) = (device_memory(9), managed_memory(6));
        upload(source, &pattern(9));
        ok(gather(&[[target, source + 7, 2], [target + 3, source + 1, 3]]));
        assert_eq!(download(target, 6), [7, 8, 0, 1, 2, 3]);
    });
}

#[test]
fn a_kernel_that_reads_pageable_memory_ruins_its_context() {
    in_context(|| {
        assert_eq!(gather(&[[device_memory(1), c"host".as_ptr() as usize, 1]]), ILLEGAL_ADDRESS);
        assert_eq!(cuMemAlloc_v2(&mut 0, 1), ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_kernel_reaches_another_device_only_with_peer_access() {
    in_context(|| {
        let (owner, source) = (get(|context| cuCtxGetCurrent(context)), device_memory(1));
        context(1);
        assert_eq!(gather(&[[device_memory(1), source, 1]]), ILLEGAL_ADDRESS);
        ok(cuCtxPopCurrent_v2(&mut 0));
        context(1);
        ok(cuCtxEnablePeerAccess(owner, 0));
        ok(gather(&[[device_memory(1), source, 1]]));
    });
}
