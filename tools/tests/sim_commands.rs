//! What needs the simulated driver or the source tree: failures on request, and the settings page.
//! The whole of `check` is here too, since the bundle runs it by itself on a real GPU.

mod program;

use std::collections::BTreeMap;

use program::{having, json, run, text, ucxide};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn check_covers_every_pair_with_ipc_on_and_off() {
    let report = json(ucxide("check").env("UCX_MODULES", "cuda"));
    let routes = [
        "shm,cma,cuda_copy,cuda_ipc",
        "shm,cuda_copy",
        "tcp,cma,cuda_copy,cuda_ipc",
        "tcp,cuda_copy",
    ];
    for route in routes {
        let passed = having(&report["results"], &[("subject", route), ("outcome", "passed")]);
        assert_eq!(passed.len(), 10, "{report:#}");
        assert!(passed[0]["detail"].as_str().unwrap().contains("49 memory pairs"));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_failing_driver_fails_check_and_the_demo() {
    let broken = |arguments| {
        let mut command = ucxide(arguments);
        command.env("SIM_CUDA_FAIL", "cuMemAllocManaged=2").env("UCX_TLS", "mm,cuda_copy");
        let run = run(&mut command);
        assert_eq!(run.code, Some(1), "{run:?}");
        run
    };
    let report: serde_json::Value = serde_json::from_str(&broken("check --json").stdout).unwrap();
    let outcomes =
        |outcome| having(&report["results"], &[("subject", "shm,cuda_copy"), ("outcome", outcome)]);
    // The checks go on after a failure, and atomics need no managed memory.
    assert_eq!((outcomes("failed").len(), outcomes("passed").len()), (9, 1), "{report:#}");
    assert!(
        outcomes("failed")[0]["detail"].as_str().unwrap().contains("cuda-managed"),
        "{report:#}"
    );
    assert!(broken("demo --size 1").stderr.contains("cannot allocate cuda-managed memory"));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_settings_page_matches_the_declarations() {
    fn sections(page: &str) -> BTreeMap<&str, &str> {
        page.split("\n## ").filter_map(|section| section.trim().split_once('\n')).collect()
    }
    let generated = text(&mut ucxide("info -cf --markdown"));
    let mut page = sections(include_str!("../../docs/settings.md"));
    // A module that cannot be built here has nothing to be compared with.
    for module in having(&json(&mut ucxide("info -d"))["devices"]["absent_modules"], &[]) {
        page.remove(&*format!("Module {}", module["name"].as_str().unwrap()));
    }
    assert!(
        page == sections(&generated),
        "docs/settings.md is stale. With every module built, run:\n\
         cargo xtask run info -cf --markdown > docs/settings.md"
    );
}
