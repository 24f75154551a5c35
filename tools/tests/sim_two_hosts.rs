//! `ucxide check HOST` with simulated GPUs.

mod check_pair;
#[expect(dead_code, reason = "other suites use the rest")]
mod program;

use check_pair::{check, detail, lines};

const CUDA: (&str, &str) = ("UCX_MODULES", "cuda");

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn each_gpu_meets_its_namesake_or_else_host_memory() {
    let results = check("--max-size 300k", &[CUDA, ("SIM_CUDA_DEVICES", "1")], &[CUDA], 0);
    let counts = ["host/host", "cuda:0/cuda:0", "host/cuda:1"]
        .map(|pair| lines(&results, &format!("default {pair}"), "passed").len());
    assert_eq!(counts, [10, 9, 9], "{results:#}");
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_host_without_a_gpu_module_checks_the_gpus_of_the_other() {
    let (bare, gpu) = ([("UCX_MODULES", "^*"), ("UCX_TLS", "tcp")], [CUDA]);
    let results = check("--max-size 300k", &bare, &gpu, 0);
    assert_eq!(lines(&results, "default host/cuda:1", "passed").len(), 9, "{results:#}");
    assert!(detail(&results, "GPUs here", "skipped").contains("no GPU"));
    let results = check("--max-size 300k", &gpu, &bare, 0);
    assert_eq!(lines(&results, "default cuda:1/host", "passed").len(), 9, "{results:#}");
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_line_that_fails_on_either_side_names_its_cause_and_the_run_goes_on() {
    let (sound, broken) = ([CUDA], [CUDA, ("SIM_CUDA_FAIL", "cuMemAlloc_v2=2")]);
    for (here, there) in [(&sound[..], &broken[..]), (&broken, &sound)] {
        let results = check("--max-size 1k", here, there, 1);
        assert_eq!(lines(&results, "default host/host", "passed").len(), 10, "{results:#}");
        let failed = lines(&results, "default cuda:1/cuda:1", "failed");
        assert_eq!(failed.len(), 9, "{results:#}");
        let cause = failed[8]["detail"].as_str().unwrap();
        assert!(cause.contains("cuMemAlloc"), "{cause}");
        assert_eq!(cause.contains("the listener failed"), there == broken, "{cause}");
    }
}
