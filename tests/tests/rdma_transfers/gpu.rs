//! Simulated GPU memory, which the NIC can register only where a test opens it as peer memory.

use ucxide::Memory;
use ucxide_tests::cuda::simulator;
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::pattern;

use crate::{MIB, is_zero_copy, pair, transfer};

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn gpu_memory_is_staged_with_at_most_one_warning_and_none_if_that_was_asked_for() {
    for (setting, expected) in [("try", 1..=2), ("no", 0..=0)] {
        pair().also("cuda_copy").set("UCX_IB_GPU_DIRECT_RDMA", setting).run(|rank| {
            for _ in 0..3 {
                let protocol = transfer(rank, Memory::CUDA, MIB).unwrap();
                assert!(protocol.is_none() || !is_zero_copy(protocol));
            }
            let log = rank.log();
            let warnings = log.lines().filter(|line| line.contains("nvidia_peermem")).count() as u8;
            assert!(warnings <= 1, "{log}");
            assert!(expected.contains(&(warnings + rank.exchange(&[warnings])[0])), "{log}");
        });
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn gpu_memory_is_refused_if_staging_is_forbidden_and_the_endpoint_carries_on() {
    pair().also("cuda_copy").set("UCX_IB_GPU_DIRECT_RDMA", "yes").run(|rank| {
        let refused = |memory| {
            let error = transfer(rank, memory, MIB).unwrap_err().to_string();
            assert!(error.contains("UCX_IB_GPU_DIRECT_RDMA"), "{error}");
        };
        // A send from the GPU fails before the peer hears of it. A receive into it fails both sides.
        if rank.index() == 0 {
            refused(Memory::CUDA);
        }
        refused([Memory::HOST, Memory::CUDA][rank.index()]);
        transfer(rank, Memory::HOST, MIB).unwrap();
    });
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn peer_memory_is_sent_put_and_got_with_no_copy_by_the_gpu() {
    pair().also("cuda_copy").set("UCX_IB_GPU_DIRECT_RDMA", "yes").run(|rank| {
        let [mut buffer, exposed] = [(); 2].map(|()| {
            let buffer = zeros(rank, Memory::CUDA, MIB);
            simulator::open_to_peers(buffer.as_ptr());
            buffer
        });
        assert!(is_zero_copy(Some(&carry(rank, 0, 1, &mut buffer))));

        let (endpoint, (region, key)) = (rank.endpoint(), expose(rank, exposed));
        let copies = simulator::calls(c"cuMemcpyAsync");
        endpoint.put(&buffer, &key).unwrap();
        buffer.split_off(MIB / 2).unwrap();
        endpoint.get(&mut buffer, key.at(MIB / 2)).unwrap();
        rank.barrier();
        assert_eq!(simulator::calls(c"cuMemcpyAsync"), copies);
        pattern::check(1, &contents(&region));
        pattern::check_at(1, MIB / 2, &buffer.to_vec().unwrap());
        assert_eq!(endpoint.counters().fallbacks, 0);
    });
}
