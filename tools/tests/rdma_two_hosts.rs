//! `ucxide check HOST` over the rails of the Soft-RoCE guest.

mod check_pair;
#[expect(dead_code, reason = "other suites use the rest")]
mod program;

use std::process::Command;

use check_pair::{check, detail, lines};
use serde_json::json;

/// The emulated guest is slow.
const SMALL: &str = "--max-size 2k";

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn each_rail_is_checked_alone_although_shm_would_be_faster() {
    let side = |devices| [("UCX_NET_DEVICES", devices), ("SIM_CUDA_DEVICES", "1")];
    let results = check(SMALL, &side("rxe0,lo"), &side("rxe0,rxe1,lo"), 0);
    let default = &lines(&results, "default host/host", "passed")[0]["figures"];
    assert_eq!(default["from_here"]["transports"][0], "shm", "{default:#}");
    for port in ["rxe0:1", "rxe1:1"] {
        let [on_host, on_gpu] = ["host/host", "cuda:0/cuda:0"]
            .map(|pair| lines(&results, &format!("rxe0:1/{port} {pair}"), "passed"));
        assert_eq!((on_host.len(), on_gpu.len()), (10, 9), "{results:#}");
        for figures in on_host.iter().map(|line| &line["figures"]) {
            assert_eq!(figures["ports"], json!({ "here": ["rxe0:1"], "there": [port] }));
            for side in ["from_here", "from_there"] {
                assert_eq!(figures[side]["transports"], json!(["rc_verbs"]), "{figures:#}");
            }
        }
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_port_that_is_down_or_on_another_fabric_fails_and_the_others_are_checked() {
    // The first has only an IPv6 address, and by its name takes the place that matches the caller's.
    let script = "ip link add lone type dummy; ip link set lone up; rdma link add far0 type rxe netdev lone
        ip link add dark type dummy; rdma link add off0 type rxe netdev dark
        for try in $(seq 600); do grep -qs ^fe80 /sys/class/infiniband/far0/ports/1/gids/0 && break; sleep 0.1; done";
    let mut shell = Command::new("sh");
    assert!(
        shell.args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin").status().unwrap().success()
    );

    let side = |devices| [("UCX_NET_DEVICES", devices), ("UCX_TLS", "rc"), ("UCX_MODULES", "ib")];
    let results = check(SMALL, &side("rxe0"), &side("far0,off0,rxe1"), 1);
    assert!(detail(&results, "off0:1 there", "failed").contains("is not active"));
    assert!(detail(&results, "rxe0:1/far0:1", "skipped").contains("fabric"), "{results:#}");
    assert!(detail(&results, "far0:1 there", "failed").contains("connects to no port"));
    assert_eq!(lines(&results, "rxe0:1/rxe1:1 host/host", "passed").len(), 10, "{results:#}");
    let default = &lines(&results, "default host/host", "passed")[0];
    assert_eq!(default["figures"]["ports"]["here"], json!(["rxe0:1"]), "{default:#}");
}
