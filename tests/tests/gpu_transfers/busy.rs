//! Transfers beside a kernel of the application that runs until they are done, with all streams in
//! as few hardware queues as the driver allows.

use std::thread;
use std::time::Duration;

use ucxide::{Blocks, Memory, Region, RemoteKey};
use ucxide_tests::cuda::driver::is_hip;
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::cuda::{Allocation, DriverContext, Kind, LongKernel, Stream, simulator};
use ucxide_tests::{Job, Rank, pattern};

use crate::{LONG, over_shm};

const BLOCK: usize = 4096;

fn with_one_queue() -> Job {
    over_shm().set(if is_hip() { "GPU_MAX_HW_QUEUES" } else { "CUDA_DEVICE_MAX_CONNECTIONS" }, 1)
}

/// Registers memory of the application that holds the pattern of the rank's index.
fn expose_own_memory(rank: &Rank) -> (Region, RemoteKey) {
    DriverContext::primary(0);
    let bytes = pattern::bytes(rank.index() as u64, LONG);
    expose(rank, Allocation::holding(Kind::Device, &bytes).adopt(rank.context()))
}

/// Gets all of rank 0's region as one list, the last block first.
fn get_as_list(rank: &Rank, region: &Region, key: &RemoteKey) {
    let (mut local, mut remote) = (Blocks::new(), Blocks::new());
    for offset in (0..LONG).step_by(BLOCK).rev() {
        local.push(region, offset, BLOCK).unwrap();
        remote.push(key, offset, BLOCK).unwrap();
    }
    rank.endpoint().get(&mut local, &remote).unwrap();
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn the_first_list_of_a_region_does_not_wait_for_a_running_kernel() {
    with_one_queue().run(|rank| {
        let (region, key) = expose_own_memory(rank);
        if rank.index() == 1 {
            let stream = Stream::create();
            let kernel = LongKernel::start(&stream);
            get_as_list(rank, &region, &key);
            pattern::check(0, &contents(&region));
            kernel.end();
        }
        rank.barrier();
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn registering_a_region_loads_the_gather_kernel() {
    if !simulator::is_in_use() {
        return eprintln!("only the simulated driver counts calls");
    }
    over_shm().run(|rank| {
        let _region = expose_own_memory(rank);
        // Registering stops waiting for it at some point, which a slow machine may reach.
        rank.until(|| simulator::calls(c"cuLaunchKernel") > 0);
        assert_eq!(simulator::calls(c"cuModuleLoadData"), 1);
        rank.barrier();
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_transfer_that_follows_a_running_kernel_holds_up_no_other() {
    with_one_queue().run(|rank| {
        let (region, key) = expose_own_memory(rank);
        let buffer = pattern::buffer(rank.context(), ucxide_tests::machine::gpu(), 2, LONG);
        if rank.index() == 0 {
            rank.barrier();
            return rank.endpoint().send(0, &buffer).unwrap();
        }
        let stream = Stream::create();
        let kernel = LongKernel::start(&stream);
        // SAFETY: the stream outlives the call.
        let mut gated = rank.endpoint().start_recv(0, unsafe { stream.then(false, buffer) });
        // The worker goes to sleep, for which it must have itself woken at the kernel's end.
        assert!(!gated.wait_for(Duration::from_millis(50)));
        get_as_list(rank, &region, &key);
        pattern::check(0, &contents(&region));
        rank.barrier();
        kernel.end();
        // The application may destroy its stream before the transfer has looked at it again.
        drop(stream);
        pattern::check_buffer(2, &gated.wait().unwrap().0.into_inner());
    });
}

/// While NVIDIA's driver waits to close it, that holds up every copy of the context, so the
/// messages here are in host memory.
#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_worker_goes_on_while_closing_a_mapping_waits_for_a_running_kernel() {
    with_one_queue().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        DriverContext::primary(0);
        let on_gpu = || zeros(rank, ucxide_tests::machine::gpu(), LONG);
        let (mut mapped, stream) = (on_gpu(), Stream::create());
        carry(rank, 0, 0, &mut mapped);
        let kernel = (rank.index() == 1).then(|| LongKernel::start(&stream));
        rank.barrier();
        // Rank 0 frees its buffer, which rank 1 hears of within a second.
        let _kept = kernel.is_some().then_some(mapped);
        for seed in 1..5 {
            thread::sleep(Duration::from_millis(300));
            carry(rank, 0, seed, &mut zeros(rank, Memory::HEAP, LONG));
        }
        if let Some(kernel) = kernel {
            rank.until(|| !simulator::is_in_use() || simulator::calls(c"cuIpcCloseMemHandle") > 0);
            kernel.end();
        }
        carry(rank, 0, 5, &mut on_gpu());
    });
}
