//! The commands on the simulated HIP runtime.

mod perftest_pair;
mod program;

use perftest_pair::run_briefly;
use program::{having, json, text, ucxide};

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn info_shows_the_whole_architecture_and_the_wavefront_size() {
    let printed = text(&mut ucxide("info -d -t hip_copy"));
    for fact in ["Device: hip1", "architecture: gfx90a:sramecc+:xnack-", "warp size: 64"] {
        assert!(printed.lines().any(|line| line.ends_with(fact)), "no {fact} in {printed}");
    }
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn check_passes_both_transports_and_every_pair_with_ipc_on_and_off() {
    let report = json(ucxide("check").env("UCX_MODULES", "hip").env("UCX_TLS", "mm,hip"));
    let passed =
        |subject| having(&report["results"], &[("subject", subject), ("outcome", "passed")]);
    assert_eq!((passed("hip_copy").len(), passed("hip_ipc").len()), (1, 1), "{report:#}");
    for route in ["shm,hip_copy,hip_ipc", "shm,hip_copy"] {
        assert_eq!(passed(route).len(), 10, "{report:#}");
        assert!(passed(route)[0]["detail"].as_str().unwrap().contains("25 memory pairs"));
    }
    for pair in ["hip:0/hip:0", "hip:0/hip:1", "hip:1/hip:0", "hip:1/hip:1"] {
        assert_eq!(passed(pair).len(), 2, "{report:#}");
    }
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn perftest_verifies_hip_memory_by_either_name_with_and_without_ipc() {
    for (transports, memory) in [("sm,hip", "hip"), ("tcp,rocm_copy", "host,rocm")] {
        run_briefly(transports, &format!("-t tag_bw -s 300001 -O 4 -V -m {memory}"));
    }
}
