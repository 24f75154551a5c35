//! A peer's VMM chunks: used from two GPUs, and exported as fabric handles.

use ucxide::{Access, Blocks, Memory};
use ucxide_tests::cuda::driver::await_gather_kernel;
use ucxide_tests::cuda::simulator::{calls, fail, live};
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::cuda::{Allocation, CHUNK, DefaultStream, DriverContext, Kind};
use ucxide_tests::pattern;

use crate::{LONG, over_shm};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn one_mapping_of_each_chunk_serves_the_kernels_of_two_gpus() {
    const BLOCK: usize = 64 << 10;
    const LENGTH: usize = 2 * CHUNK;
    over_shm().run(|rank| {
        DriverContext::primary(0);
        // Otherwise the region's owner would do the copying.
        DefaultStream::set_sync_memops(true);
        for kind in [Kind::Vmm, Kind::FabricVmm] {
            let memory = Allocation::holding(kind, &pattern::bytes(1, LENGTH));
            let (region, key) = expose(rank, memory.adopt(rank.context()));
            for device in [[].as_slice(), &[1, 0, 1]][rank.index()] {
                let sink = zeros(rank, Memory::CUDA.on_device(*device), LENGTH);
                let sink = rank.context().register(sink, Access::Local).unwrap();
                let (mut local, mut remote) = (Blocks::new(), Blocks::new());
                local.push_pages(&sink, BLOCK, (0..LENGTH / BLOCK).rev()).unwrap();
                remote.push_pages(&key, BLOCK, (0..LENGTH / BLOCK).rev()).unwrap();
                await_gather_kernel();
                let copies = calls(c"cuMemcpyAsync");
                rank.endpoint().get(&mut local, &remote).unwrap();
                assert_eq!((calls(c"cuMemcpyAsync"), live(c"imports")), (copies, 2));
                pattern::check(1, &contents(&sink));
            }
            rank.barrier();
            drop(region);
            rank.until(|| live(c"imports") == 0);
            rank.barrier();
        }
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn fabric_memory_is_mapped_unless_the_importer_has_no_imex_channel() {
    const NOT_PERMITTED: usize = 800;
    for is_permitted in [true, false] {
        over_shm().run(|rank| {
            DriverContext::primary(0);
            fail(c"cuMemImportFromShareableHandle", NOT_PERMITTED, -isize::from(!is_permitted));
            for seed in 0..2 {
                let mut buffer = Allocation::new(Kind::FabricVmm, LONG).adopt(rank.context());
                let protocol = carry(rank, 0, seed, &mut buffer);
                assert_eq!(protocol.starts_with("mapped"), is_permitted, "by {protocol}");
            }
            let protocol = carry(rank, 0, 3, &mut zeros(rank, Memory::CUDA, LONG));
            assert!(protocol.starts_with("mapped"), "by {protocol}");
        });
    }
}
