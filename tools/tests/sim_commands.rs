//! What needs the simulated driver or the source tree: failures on request, and the settings page.
//! The whole of `check` is here too, since the bundle runs it by itself on a real GPU.

mod program;

use std::collections::BTreeMap;

use program::{having, json, run, text, ucxide};

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn check_covers_every_pair_with_ipc_on_and_off() {
    // Of four cards it sees three, in another order, and may use two: the third and the first.
    let choice = [
        ("SIM_CUDA_DEVICES", "4"),
        ("CUDA_VISIBLE_DEVICES", "2,3,0"),
        ("UCX_CUDA_COPY_DEVICES", "0,2"),
    ];
    let report = json(ucxide("check").env("UCX_MODULES", "cuda").envs(choice));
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

    for view in ["all visible", "one visible"] {
        let lines = having(&report["results"], &[("check", view), ("outcome", "passed")]);
        let pairs: Vec<_> = lines.iter().map(|line| &line["subject"]).collect();
        assert_eq!(pairs, ["cuda:0/cuda:0", "cuda:0/cuda:2", "cuda:2/cuda:0", "cuda:2/cuda:2"]);
        for figures in ["send", "get_list"].map(|name| &lines[3]["figures"][name]) {
            assert!(figures["protocol"].as_str().unwrap().starts_with("mapped"), "{figures}");
            assert_eq!(figures["bytes"], 4 << 20);
        }
    }
    let machine = &report["machine"];
    assert!(machine["versions"]["cuda driver"].as_str().unwrap().starts_with("libcuda.so"));
    assert_eq!(machine["gpus"]["cuda:2"], "Simulated CUDA device, sm_90, 8192 MiB");
    assert!(
        !having(&machine["topology"]["distances"], &[("from", "cuda0"), ("to", "cuda2")])
            .is_empty()
    );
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
fn a_pair_of_gpus_that_fails_gives_its_cause_and_the_others_are_still_checked() {
    let mut command = ucxide("check --json");
    command.env("SIM_CUDA_FAIL", "cuMemAlloc=2").env("UCX_TLS", "mm,cuda_copy");
    let run = run(command.env("UCX_MODULES", "cuda"));
    let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    for view in ["all visible", "one visible"] {
        let failed = having(&report["results"], &[("check", view), ("outcome", "failed")]);
        assert_eq!((run.code, failed.len()), (Some(1), 4), "{report:#}");
        assert!(failed[1]["detail"].as_str().unwrap().contains("out of memory"), "{report:#}");
    }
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
