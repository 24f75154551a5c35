//! How much is asked of the driver.

use ucxide::{Blocks, Memory};
use ucxide_tests::cuda::driver::await_gather_kernel;
use ucxide_tests::cuda::simulator::{calls, hold, live};
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::cuda::{Allocation, DriverContext, Kind};
use ucxide_tests::pattern;

use crate::{LONG, over_shm};

const BLOCK: usize = 4096;

/// The kernel launches and the copy calls that `work` makes.
fn count(work: impl FnOnce()) -> [usize; 2] {
    await_gather_kernel();
    let so_far = || [calls(c"cuLaunchKernel"), calls(c"cuMemcpyAsync")];
    let before = so_far();
    work();
    [0, 1].map(|index| so_far()[index] - before[index])
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_list_is_one_launch_unless_the_kernel_is_turned_off() {
    const BLOCKS: usize = 4096;
    for (kernel, expected) in [("y", [1, 0]), ("n", [0, BLOCKS])] {
        over_shm().set("UCX_CUDA_COPY_KERNEL", kernel).run(|rank| {
            let buffer =
                pattern::buffer(rank.context(), Memory::CUDA, rank.index() as u64, BLOCKS * BLOCK);
            let (region, key) = expose(rank, buffer);
            if rank.index() == 0 {
                let (mut local, mut remote) = (Blocks::new(), Blocks::new());
                local.push_pages(&region, BLOCK, (0..BLOCKS).rev()).unwrap();
                remote.push_pages(&key, BLOCK, (0..BLOCKS).rev()).unwrap();
                assert_eq!(count(|| rank.endpoint().put(&local, &remote).unwrap()), expected);
                assert_eq!(count(|| rank.endpoint().get(&mut local, &remote).unwrap()), expected);
            }
            rank.barrier();
            pattern::check(0, &contents(&region));
        });
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn small_transfers_that_are_queued_together_share_a_launch() {
    const PUTS: usize = 200;
    over_shm().run(|rank| {
        let (region, key) = expose(rank, zeros(rank, Memory::CUDA, PUTS * BLOCK));
        if rank.index() == 0 {
            let endpoint = rank.endpoint();
            endpoint.put(&region, &key).unwrap();
            let mut rest = pattern::buffer(rank.context(), Memory::CUDA, 1, PUTS * BLOCK);
            let [launches, copies] = count(|| {
                hold(true);
                let put = |at| endpoint.start_put(rest.split_off(at).unwrap(), key.at(at));
                let puts: Vec<_> = (0..PUTS).rev().map(|index| index * BLOCK).map(put).collect();
                hold(false);
                puts.into_iter().for_each(|put| drop(put.wait().unwrap()));
            });
            assert!(
                launches >= 1 && launches + copies <= 4,
                "{launches} launches, {copies} copies"
            );
        }
        rank.barrier();
        if rank.index() == 1 {
            pattern::check(1, &contents(&region));
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn an_allocation_is_mapped_once_and_unmapped_when_released_though_it_lives() {
    over_shm().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        DriverContext::primary(0);
        for (kind, import) in
            [(Kind::Device, c"cuIpcOpenMemHandle"), (Kind::Vmm, c"cuMemImportFromShareableHandle")]
        {
            let allocation = Allocation::new(kind, LONG);
            for releases in 0..2 {
                for seed in 0..3 {
                    // SAFETY: the buffer goes first, and no request keeps it.
                    carry(rank, 0, 10 * releases as u64 + seed, &mut unsafe {
                        allocation.lend(rank.context())
                    });
                }
                assert_eq!(
                    (calls(import), live(c"imports")),
                    [(0, 0), (releases + 1, 1)][rank.index()]
                );
                rank.barrier();
                rank.context().release(allocation.pointer(), allocation.length());
                rank.until(|| live(c"imports") == 0);
                rank.barrier();
            }
        }
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn nothing_is_left_in_the_driver_once_the_context_has_gone() {
    over_shm().unconnected().run(|rank| {
        let context = ucxide::Context::new().unwrap();
        let worker = context.worker().unwrap();
        let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
        for memory in context.memories().unwrap() {
            let send = endpoint.start_send(0, pattern::buffer(&context, memory, 1, 4 * LONG));
            let receive = endpoint.start_recv(0, context.allocate(Memory::CUDA, 4 * LONG).unwrap());
            pattern::check_buffer(1, &receive.wait().unwrap().0);
            send.wait().unwrap();
        }
        rank.barrier();
        drop((endpoint, worker, context));
        for what in [c"allocations", c"imports", c"pins", c"streams", c"events"] {
            assert_eq!(live(what), 0, "{what:?}");
        }
    });
}
