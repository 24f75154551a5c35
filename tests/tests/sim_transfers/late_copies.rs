//! Copies that have returned and not yet run, in a context with no `SYNC_MEMOPS`.

use ucxide_tests::cuda::trial::{contents, expose};
use ucxide_tests::cuda::{Allocation, DefaultStream, DriverContext, Kind};
use ucxide_tests::pattern;

use crate::{LONG, over_shm};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_peers_get_still_comes_after_a_copy_from_before_or_after_the_memory_was_adopted() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let sources =
            [1, 2].map(|seed| Allocation::holding(Kind::Device, &pattern::bytes(seed, LONG)));
        for kind in [Kind::Device, Kind::Vmm, Kind::Pool] {
            let memory = Allocation::new(kind, LONG);
            let pointer = memory.pointer();
            let write_late = |seed: u64| {
                if rank.index() == 0 {
                    DefaultStream::delay();
                    // SAFETY: both are kept until the peer has read the result.
                    unsafe {
                        DefaultStream::memcpy(pointer, sources[seed as usize - 1].pointer(), LONG)
                    };
                }
            };
            write_late(1);
            let (mut region, key) = expose(rank, memory.adopt(rank.context()));
            for seed in [1, 2] {
                if seed == 2 {
                    write_late(2);
                }
                rank.barrier();
                if rank.index() == 1 {
                    rank.endpoint().get(&mut region, &key).unwrap();
                    pattern::check(seed, &contents(&region));
                }
                rank.barrier();
            }
        }
    });
}
