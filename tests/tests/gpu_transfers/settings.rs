//! Turning a cache, the gather kernel or shared memory off changes no result.

use ucxide::Memory;
use ucxide_tests::Rank;
use ucxide_tests::cuda::trial::{carry, mappable, zeros};
use ucxide_tests::cuda::{Allocation, DriverContext, Kind};
use ucxide_tests::machine::gpu;
use ucxide_tests::model::Game;

use crate::lists::hand_over_a_cache;
use crate::{LONG, over_shm, pair};

/// `GPU` in `setting` stands for the vendor.
fn without(setting: &str, check: impl Fn(&Rank)) {
    let vendor = gpu().memory_type().to_string().to_uppercase();
    over_shm().set(&setting.replace("GPU", &vendor), "n").run(|rank| {
        DriverContext::primary(0);
        check(rank);
        let memories = [vec![Memory::HOST], mappable()].concat();
        Game { memories, longest: LONG, rounds: 10 }.play(rank, 300);
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}

/// Each transfer of foreign memory maps it anew.
fn map_each_time(rank: &Rank) {
    for kind in [Kind::Device, Kind::Vmm].into_iter().take(mappable().len()) {
        let mut buffer = Allocation::new(kind, LONG).adopt(rank.context());
        for seed in 0..4 {
            let before = rank.endpoint().counters().mapping_misses;
            rank.barrier();
            assert!(carry(rank, 0, seed, &mut buffer).starts_with("mapped"));
            let missed = rank.endpoint().counters().mapping_misses > before;
            assert!(rank.gather(&[missed.into()]).contains(&vec![1]));
        }
    }
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn transfers_work_without_the_memtype_cache() {
    without("UCX_MEMTYPE_CACHE", map_each_time);
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn transfers_work_without_the_ipc_cache() {
    without("UCX_GPU_IPC_CACHE", map_each_time);
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn host_buffers_are_staged_without_the_registration_cache() {
    without("UCX_RCACHE_ENABLE", |rank| {
        let mut buffer = zeros(rank, [Memory::HOST, gpu()][rank.index()], 4 * LONG);
        for from in 0..2 {
            assert_eq!(carry(rank, from, from as u64, &mut buffer), "shared staging");
        }
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn lists_move_without_the_gather_kernel() {
    without("UCX_GPU_COPY_KERNEL", |rank| hand_over_a_cache(rank, [gpu(); 2]));
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn peers_on_one_host_that_talk_by_tcp_still_use_ipc() {
    pair(true).over("tcp").run(|rank| {
        let protocol = carry(rank, 0, 1, &mut zeros(rank, gpu(), LONG));
        assert!(protocol.starts_with("mapped"), "{protocol}");
    });
}
