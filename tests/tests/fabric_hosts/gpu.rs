//! Simulated GPU memory, which the NIC reaches by a dma-buf or through staging buffers.

use ucxide::{Access, Blocks, Memory};
use ucxide_tests::cuda::simulator;
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::hosts::{Host, Hosts, Kind};
use ucxide_tests::{Job, pattern};

use crate::costs::{quiet_pair, steady};
use crate::{KIB, MIB, assert_one_warning, cost, devices_used};

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn gets_into_a_gpu_overlap_share_their_flushes_and_are_visible_when_they_end() {
    const GETS: usize = 64;
    quiet_pair(Kind::VirtualFunction).also("cuda_copy").run(|rank| {
        let (endpoint, host) = (rank.endpoint(), Host::current());
        let (_source, key) =
            expose(rank, pattern::buffer(rank.context(), Memory::HOST, 1, GETS * 64 * KIB));
        let region = rank
            .context()
            .register(zeros(rank, Memory::CUDA, GETS * 64 * KIB), Access::Local)
            .unwrap();
        host.hold_writes(true);
        let start = |index: usize| {
            let mut list = Blocks::new();
            list.push(&region, index * 64 * KIB, 64 * KIB).unwrap();
            endpoint.start_get(list, key.at(index * 64 * KIB))
        };
        start(0).wait().unwrap();
        let gets = cost(|| {
            (0..GETS)
                .map(start)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|get| drop(get.wait().unwrap()))
        });
        pattern::check(1, &contents(&region));
        assert_eq!(
            [gets.reads, gets.fences, gets.writes - gets.loopback_requests],
            [GETS as u64, 0, 0]
        );
        assert!(
            gets.loopback_requests <= GETS as u64 / 4 && host.most_reads_in_flight() >= 8,
            "{gets:?}"
        );
        rank.barrier();
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn each_gpu_of_a_dgx_uses_the_nic_on_its_switch() {
    Job::pair().on(Kind::Dgx).also("cuda_copy").run(|rank| {
        let memory = Memory::CUDA.on_device(1);
        assert_eq!(carry(rank, 0, 1, &mut zeros(rank, memory, MIB)), "zero-copy get");
        assert!(rank.index() == 0 || devices_used(MIB) == ["mlx5_1"], "{:?}", devices_used(MIB));
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn without_gpudirect_the_staging_buffers_go_by_rdma_and_keep_their_keys() {
    for memories in [[Memory::CUDA; 2], [Memory::CUDA, Memory::HOST], [Memory::HEAP, Memory::CUDA]]
    {
        let job =
            quiet_pair(Kind::VirtualFunction).also("cuda_copy").set("UCX_IB_GPU_DIRECT_RDMA", "no");
        job.run(|rank| {
            let mut buffer = zeros(rank, memories[rank.index()], 8 * MIB + 5);
            let mut pass = || assert_eq!(carry(rank, 0, 1, &mut buffer), "RDMA staging");
            // Buffers that are idle lose their keys once a second.
            let cheapest =
                (0..4).map(|_| steady(&mut pass)).min_by_key(|cost| cost.registrations).unwrap();
            assert!(cheapest.sends < 40, "{cheapest:?}");
            assert!(
                cheapest.registrations == 0 || memories[rank.index()] == Memory::HEAP,
                "{cheapest:?}"
            );
        });
    }
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn a_gpu_with_no_nic_on_its_socket_is_staged_unless_direct_access_is_asked_for() {
    let job = Job::pair().on(Kind::Dgx).also("cuda_copy").set("UCX_NET_DEVICES", "mlx5_7");
    job.clone().run(|rank| {
        assert_eq!(carry(rank, 0, 1, &mut zeros(rank, Memory::CUDA, MIB)), "RDMA staging");
        assert_one_warning(rank, &["another NUMA node", "UCX_IB_GPU_DIRECT_RDMA=yes"]);
    });
    job.set("UCX_IB_GPU_DIRECT_RDMA", "yes").run(|rank| {
        assert_eq!(carry(rank, 0, 1, &mut zeros(rank, Memory::CUDA, MIB)), "zero-copy get");
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn gpus_on_different_isolated_rails_still_exchange_messages() {
    Job::pair().on(Kind::IsolatedRails).also("cuda_copy").run(|rank| {
        let mut buffer = zeros(rank, Memory::CUDA.on_device(rank.index() as u32), MIB);
        for seed in 1..3 {
            carry(rank, 0, seed, &mut buffer);
        }
    });
}

#[test]
#[ignore = "needs the simulated libibverbs: run cargo xtask test"]
fn neighbours_whose_ipc_fails_go_on_by_the_nic() {
    Job::pair().on(Hosts { is_one: true, ..Kind::Plain.into() }).also("cuda").run(|rank| {
        let mut buffer = zeros(rank, Memory::CUDA, MIB);
        simulator::fail(c"cuIpcOpenMemHandle", 1, -1);
        let protocols = [1, 2, 3].map(|seed| carry(rank, 0, seed, &mut buffer));
        assert_eq!(protocols[1..], ["zero-copy get"; 2]);
    });
}
