//! Block lists by the gather kernel, and without it where it cannot be trusted.

use ucxide::{Blocks, Memory};
use ucxide_tests::cuda::driver::await_gather_kernel;
use ucxide_tests::cuda::simulator::calls;
use ucxide_tests::cuda::trial::{contents, expose, zeros};
use ucxide_tests::{Job, pattern};

const BLOCK: usize = 4096;
const BLOCKS: usize = 64;

/// Sends a list, and checks its bytes, the launches and copy calls that it took, and the warning.
#[track_caller]
fn send_a_list((name, value): (&str, &str), expected: [usize; 2], warning: Option<&str>) {
    let job = Job::pair().over("sm").also("hip").set("UCX_RNDV_SCHEME", "get_zcopy");
    job.set("UCX_LOG_LEVEL", "warn").set(name, value).run(|rank| {
        let buffer = match rank.index() {
            0 => pattern::buffer(rank.context(), Memory::HIP, 1, BLOCKS * BLOCK),
            _ => zeros(rank, Memory::HIP.on_device(1), BLOCKS * BLOCK),
        };
        let (region, _) = expose(rank, buffer);
        let mut list = Blocks::new();
        // Pairs of neighbours, the last pair first.
        list.push_pages(&region, BLOCK, (0..BLOCKS).rev().map(|page| page ^ 1)).unwrap();
        if rank.index() == 0 {
            return rank.endpoint().send(0, &list).unwrap();
        }
        await_gather_kernel();
        let so_far = || [calls(c"cuLaunchKernel"), calls(c"cuMemcpyAsync")];
        let before = so_far();
        rank.endpoint().recv(0, &mut list).unwrap();
        assert_eq!([0, 1].map(|index| so_far()[index] - before[index]), expected);
        pattern::check(1, &contents(&region));

        let log = rank.log();
        assert_eq!(log.matches("ucxide WARN").count(), warning.iter().count(), "{log}");
        assert!(warning.is_none_or(|warning| log.contains(warning)), "{log}");
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_list_is_one_launch_unless_the_kernel_is_turned_off() {
    send_a_list(("UCX_HIP_COPY_KERNEL", "y"), [1, 0], None);
    send_a_list(("UCX_HIP_COPY_KERNEL", "n"), [0, BLOCKS / 2], None);
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn a_kernel_that_does_not_compile_or_copies_wrongly_gives_way_to_merged_copies() {
    send_a_list(("SIM_HIP_COMPILER", "error"), [0, BLOCKS / 2], Some("invalid target ID"));
    send_a_list(("SIM_HIP_COMPILER", "wrong"), [0, BLOCKS / 2], Some("test pattern wrongly"));
}
