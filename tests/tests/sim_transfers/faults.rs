//! A driver call that fails causes a fallback or one error, and the worker carries on.

use std::ffi::CStr;

use ucxide::{Blocks, Memory, MemoryKind, Tags};
use ucxide_tests::cuda::simulator::{calls, fail};
use ucxide_tests::cuda::trial::{carry, contents, expose, warnings, zeros};
use ucxide_tests::{Rank, pattern};

use crate::{LONG, over_shm, pair};

const OUT_OF_MEMORY: usize = 2;
const UNKNOWN: usize = 999;
const VMM: Memory = Memory::CUDA.with_kind(MemoryKind::VMM);
const POOL: Memory = Memory::CUDA.with_kind(MemoryKind::POOL);

/// Sends, puts and gets between new buffers.
fn move_in_every_way(rank: &Rank, memory: Memory) -> String {
    let mut buffer = zeros(rank, memory, 4 * LONG);
    let protocol = carry(rank, 0, 1, &mut buffer);
    let (mut region, key) = expose(rank, buffer);
    if rank.index() == 0 {
        region.write(0, &pattern::bytes(2, region.len())).unwrap();
        rank.endpoint().put(&region, &key).unwrap();
        region.write(0, &vec![0; region.len()]).unwrap();
        rank.endpoint().get(&mut region, &key).unwrap();
    }
    rank.barrier();
    pattern::check(2, &contents(&region));
    protocol
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn memory_that_cannot_be_exported_or_imported_is_staged_with_one_warning() {
    let cases: [(&CStr, Memory); 4] = [
        (c"cuIpcOpenMemHandle", Memory::CUDA),
        (c"cuIpcGetMemHandle", Memory::CUDA),
        (c"cuMemImportFromShareableHandle", VMM),
        (c"cuMemExportToShareableHandle", VMM),
    ];
    for (function, memory) in cases {
        over_shm().set("UCX_LOG_LEVEL", "warn").run(|rank| {
            fail(function, UNKNOWN, -1);
            assert_eq!(move_in_every_way(rank, memory), "shared staging");
            let warnings = warnings(rank);
            // The get is received by the other rank, which warns for itself.
            assert!(matches!(warnings.len(), 1 | 2), "{warnings:?}");
            assert!(rank.log().matches("ucxide WARN").count() <= 1, "{warnings:?}");

            fail(function, 0, 0);
            rank.barrier();
            assert!(move_in_every_way(rank, memory).starts_with("mapped"));
        });
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn host_memory_that_cannot_be_pinned_is_copied_all_the_same() {
    pair().run(|rank| {
        fail(c"cuMemHostRegister", OUT_OF_MEMORY, -1);
        for memories in [[Memory::HOST, Memory::CUDA], [Memory::CUDA, Memory::HOST], [POOL; 2]] {
            move_in_every_way(rank, memories[rank.index()]);
            carry(rank, 0, 3, &mut zeros(rank, memories[rank.index()], 8));
        }
        assert!(calls(c"cuMemHostRegister") > 0);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_copy_that_fails_once_is_made_up_for_by_another_protocol() {
    over_shm().run(|rank| {
        for (memory, failing) in [(Memory::CUDA, None), (POOL, Some(0)), (POOL, Some(1))] {
            let mut buffer =
                pattern::buffer(rank.context(), memory, rank.index() as u64, 20 * LONG);
            let before = rank.endpoint().counters().fallbacks;
            if failing.is_none_or(|failing| failing == rank.index()) {
                fail(c"cuMemcpyAsync", UNKNOWN, 1);
            }
            rank.barrier();
            match rank.index() {
                0 => rank.endpoint().send(0, &buffer).unwrap(),
                _ => buffer = rank.endpoint().start_recv(0, buffer).wait().unwrap().0,
            }
            fail(c"cuMemcpyAsync", 0, 0);
            pattern::check_buffer(0, &buffer);
            assert_eq!(rank.endpoint().counters().fallbacks > before, rank.index() == 1);
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn copies_that_keep_failing_give_one_error_and_the_worker_carries_on() {
    pair().run(|rank| {
        let endpoint = rank.endpoint();
        for (length, failing) in [(8, 0), (8, 1), (20 * LONG, 0), (20 * LONG, 1)] {
            eprintln!("{length} bytes, failing on rank {failing}");
            let buffer = zeros(rank, POOL, length);
            fail(c"cuMemcpyAsync", UNKNOWN, if rank.index() == failing { -1 } else { 0 });
            rank.barrier();
            // A short message that fails to leave is never announced, and one that left is complete.
            let involved = length > 8 || rank.index() == failing;
            let failure = match rank.index() {
                0 => endpoint.start_send(0, buffer).wait().err(),
                _ if involved => endpoint.start_recv(0, buffer).wait().err(),
                _ => None,
            };
            assert_eq!(failure.is_some(), involved);
            if let Some(failure) = failure {
                assert!(failure.to_string().contains("cuMemcpyAsync"), "{failure}");
                assert!(failure.into_buffer().is_some());
            }
            fail(c"cuMemcpyAsync", 0, 0);
            endpoint.flush().unwrap();
            rank.barrier();
            assert!(endpoint.probe(Tags::ANY).unwrap().is_none());
            rank.barrier();
            move_in_every_way(rank, POOL);
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn an_access_whose_copies_fail_on_either_side_gives_one_error_and_no_notification() {
    pair().run(|rank| {
        let endpoint = rank.endpoint();
        for (length, failing) in [(8, 0), (8, 1), (20 * LONG, 0), (20 * LONG, 1)] {
            eprintln!("{length} bytes, failing on rank {failing}");
            let (mut region, key) = expose(rank, zeros(rank, POOL, length));
            fail(c"cuMemcpyAsync", UNKNOWN, if rank.index() == failing { -1 } else { 0 });
            rank.barrier();
            if rank.index() == 0 {
                let target = key.at(0).notify(1, &[]);
                for error in [endpoint.put(&region, target), endpoint.get(&mut region, target)] {
                    let error = error.unwrap_err();
                    assert!(error.to_string().contains("cuMemcpyAsync"), "{error}");
                }
                endpoint.flush().unwrap();
            }
            rank.barrier();
            fail(c"cuMemcpyAsync", 0, 0);
            assert!(!endpoint.start_recv_active(1).test());
            move_in_every_way(rank, POOL);
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_transfer_survives_one_failure_of_any_driver_call() {
    let functions = [
        c"cuStreamCreate",
        c"cuEventCreate",
        c"cuEventRecord",
        c"cuStreamAddCallback",
        c"cuStreamWaitEvent",
        c"cuPointerGetAttributes",
        c"cuCtxPushCurrent",
        c"cuMemMap",
        c"cuMemSetAccess",
    ];
    over_shm().run(|rank| {
        for function in functions {
            for (memory, failing) in
                [Memory::CUDA, VMM, POOL].into_iter().flat_map(|memory| [(memory, 0), (memory, 1)])
            {
                eprintln!("{function:?} fails for {memory} on rank {failing}");
                let buffer = pattern::buffer(rank.context(), memory, rank.index() as u64, 4 * LONG);
                fail(function, UNKNOWN, (rank.index() == failing).into());
                rank.barrier();
                let buffer = match rank.index() {
                    0 => rank.endpoint().start_send(0, buffer).wait().unwrap(),
                    _ => rank.endpoint().start_recv(0, buffer).wait().unwrap().0,
                };
                fail(function, 0, 0);
                pattern::check_buffer(0, &buffer);
            }
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_list_arrives_though_the_gather_kernel_does_not_load_or_a_launch_fails() {
    const PAGES: usize = 256;
    for (at_loading, function) in [(true, c"cuModuleLoadData"), (false, c"cuLaunchKernel")] {
        over_shm().run(|rank| {
            fail(function, UNKNOWN, at_loading.into());
            let buffer = pattern::buffer(rank.context(), Memory::CUDA, rank.index() as u64, LONG);
            let (region, key) = expose(rank, buffer);
            if rank.index() == 0 {
                let (mut local, mut remote) = (Blocks::new(), Blocks::new());
                local.push_pages(&region, LONG / PAGES, (0..PAGES).rev()).unwrap();
                remote.push_pages(&key, LONG / PAGES, (0..PAGES).rev()).unwrap();
                ucxide_tests::cuda::driver::await_gather_kernel();
                let before = calls(c"cuLaunchKernel");
                fail(function, UNKNOWN, 1);
                rank.endpoint().put(&local, &remote).unwrap();
                assert_eq!(calls(c"cuLaunchKernel") == before, at_loading);
            }
            rank.barrier();
            pattern::check(0, &contents(&region));
        });
    }
}
