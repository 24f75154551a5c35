//! When a peer's GPU memory is mapped, and what a failure to map it costs.

use std::thread;

use rustix::process::Resource;
use ucxide::Memory;
use ucxide_tests::cuda::trial::{carry, contents, expose, warnings, zeros};
use ucxide_tests::cuda::{Allocation, CHUNK, DriverContext, Kind, simulator};
use ucxide_tests::usage::{Usage, limit};
use ucxide_tests::{idling, pattern};

use crate::{LONG, over_shm};

const LARGE: usize = 256 << 20;
const INVALID_VALUE: usize = 1;
const OUT_OF_MEMORY: usize = 2;

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_large_allocation_stays_mapped_while_it_is_reused_or_holds_a_region() {
    over_shm().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        let mut buffer = zeros(rank, Memory::CUDA, [LARGE, LONG][rank.index()]);
        buffer.split_off(LONG).unwrap();
        let is_mapped = || simulator::live(c"imports") == 1;
        let reused = (0..1000).any(|seed| {
            carry(rank, 0, seed, &mut buffer);
            rank.gather(&[is_mapped().into()])[1] == [1]
        });
        assert!(reused);
        rank.until(|| !is_mapped());
        rank.barrier();

        let (mut region, key) = expose(rank, buffer);
        if rank.index() == 1 {
            rank.endpoint().get(&mut region, &key).unwrap();
            for _ in 0..7 {
                thread::sleep(idling::window());
                assert!(is_mapped());
            }
        }
        rank.barrier();
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_mapping_that_has_failed_is_tried_again() {
    over_shm().set("UCX_RNDV_SCHEME", "get_zcopy").run(|rank| {
        let mut buffer = zeros(rank, Memory::CUDA, LONG);
        simulator::fail(c"cuIpcOpenMemHandle", OUT_OF_MEMORY, 1);
        assert_ne!(carry(rank, 0, 0, &mut buffer), "mapped get");
        assert!((1..100_000).any(|seed| carry(rank, 0, seed, &mut buffer) == "mapped get"));
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn gpus_without_peer_access_are_tried_once_however_many_allocations_there_are() {
    over_shm().run(|rank| {
        simulator::fail(c"cuDeviceCanAccessPeer", INVALID_VALUE, -1);
        let memory = Memory::CUDA.on_device(rank.index() as u32);
        let mut buffers = [(); 5].map(|()| zeros(rank, memory, LONG));
        carry(rank, 0, 0, &mut buffers[0]);
        let fallbacks = rank.endpoint().counters().fallbacks;
        assert!(rank.index() == 0 || fallbacks > 0);
        (0..).zip(&mut buffers).for_each(|(seed, buffer)| drop(carry(rank, 0, seed, buffer)));
        assert_eq!(rank.endpoint().counters().fallbacks, fallbacks);
    });
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_region_of_many_chunks_takes_few_descriptors() {
    const CHUNKS: usize = 400;
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let memory = Allocation::new(Kind::Vmm, [CHUNKS, 1][rank.index()] * CHUNK);
        let (mut region, key) = expose(rank, memory.adopt(rank.context()));
        limit(Resource::Nofile, Some((Usage::now().descriptors + 64) as u64));
        let ends = [(1, 0), (2, (CHUNKS - 1) * CHUNK)];
        if rank.index() == 0 {
            for (seed, at) in ends {
                region.write(at, &pattern::bytes(seed, CHUNK)).unwrap();
            }
        }
        rank.barrier();
        if rank.index() == 1 {
            for (seed, at) in ends {
                rank.endpoint().get(&mut region, key.at(at)).unwrap();
                pattern::check(seed, &contents(&region));
            }
            assert_eq!(rank.endpoint().counters().fallbacks, 0);
        }
        assert_eq!(warnings(rank), [""; 0]);
    });
}
