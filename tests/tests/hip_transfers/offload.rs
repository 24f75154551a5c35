//! GPU memory that was allocated below HIP, as OpenMP's offloading does.

use ucxide::{Foreign, Memory};
use ucxide_tests::Job;
use ucxide_tests::cuda::driver::call;
use ucxide_tests::cuda::trial::{carry, contents, expose};
use ucxide_tests::pattern;

use crate::foreign::LONG;

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn memory_that_only_rocr_knows_moves_as_that_of_its_gpu() {
    Job::pair().over("sm").also("hip").run(|rank| {
        let (device, mut base) = (rank.index(), std::ptr::null_mut::<u8>());
        call("hsa_amd_memory_pool_allocate", &[device + 1, 2 * LONG, 0, &raw mut base as usize]);
        // SAFETY: the memory is never freed, and nothing else uses it.
        let adopt =
            |length| unsafe { rank.context().adopt(Foreign::new(base.wrapping_add(9), length)) };
        assert!(adopt(2 * LONG).is_err());
        let mut buffer = adopt(LONG).unwrap();
        assert_eq!(buffer.memory(), Memory::HIP.on_device(device as u32));
        for from in [0, 1] {
            carry(rank, from, 1 + from as u64, &mut buffer);
        }

        let (region, key) = expose(rank, buffer);
        if rank.index() == 0 {
            rank.endpoint().put(&pattern::bytes(3, LONG), &key).unwrap();
        }
        rank.barrier();
        pattern::check(2 + rank.index() as u64, &contents(&region));
        assert_eq!(rank.endpoint().counters().fallbacks, 0);
    });
}
