//! Memory that Ucxide allocated, between two processes.

use ucxide::Memory;
use ucxide_tests::Job;
use ucxide_tests::cuda::trial::{carry, zeros};

use crate::foreign::LONG;

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn memory_of_one_device_reaches_another_with_and_without_ipc() {
    for (transports, is_mapped) in [("hip", true), ("hip_copy", false)] {
        Job::pair().over("sm").also(transports).run(|rank| {
            let mut buffer = zeros(rank, Memory::HIP.on_device(rank.index() as u32), LONG);
            for from in [0, 1] {
                let protocol = carry(rank, from, 1 + from as u64, &mut buffer);
                assert_eq!(protocol.starts_with("mapped"), is_mapped, "by {protocol}");
            }
            assert_eq!(rank.endpoint().counters().fallbacks, 0);
        });
    }
}
