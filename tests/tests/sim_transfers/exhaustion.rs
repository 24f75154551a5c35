//! A GPU whose memory has run out.

use ucxide::{Blocks, ErrorKind, Memory};
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::pattern;

use crate::{LONG, pair};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_full_gpu_refuses_new_buffers_and_still_moves_those_that_it_has() {
    pair().set("SIM_CUDA_MEMORY", 64 << 20).run(|rank| {
        let mut buffer = zeros(rank, Memory::CUDA, 4 * LONG);
        let (region, key) = expose(rank, zeros(rank, Memory::CUDA, LONG));
        let (allocate, mut hoard) =
            (|size| rank.context().allocate(Memory::CUDA, size), Vec::new());
        for size in [4 * LONG, LONG / 16, 256] {
            hoard.extend(std::iter::from_fn(|| allocate(size).ok()));
        }
        assert_eq!(allocate(256).unwrap_err().kind(), ErrorKind::Exhausted);
        rank.barrier();

        carry(rank, 0, 1, &mut buffer);
        // A long list is one that a kernel would gather.
        let pages = || (0..LONG / 256).map(|page| page ^ 1);
        if rank.index() == 0 {
            let (mut local, mut remote) = (Blocks::new(), Blocks::new());
            local.push_pages(&region, 256, pages()).unwrap();
            remote.push_pages(&key, 256, pages()).unwrap();
            region.write(0, &pattern::bytes(2, LONG)).unwrap();
            rank.endpoint().put(&local, &remote).unwrap();
        }
        rank.barrier();
        pattern::check(2, &contents(&region));

        drop(hoard);
        rank.until(|| allocate(4 * LONG).is_ok());
    });
}
