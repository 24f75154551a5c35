//! GPU memory that the NIC cannot register, as is so for the simulated driver's.

use ucxide::Memory;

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
