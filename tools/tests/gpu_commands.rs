//! The commands with an NVIDIA GPU, real or simulated.

mod program;

use program::{having, json, text};

/// The program with no module but CUDA's.
fn ucxide(arguments: &str) -> std::process::Command {
    let mut command = program::ucxide(arguments);
    command.env("UCX_MODULES", "cuda");
    command
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn info_shows_the_gpu() {
    let info = json(&mut ucxide("info -dT"));
    let copier = having(&info["devices"]["transports"], &[("name", "cuda_copy")])[0];
    assert_eq!(copier["devices"][0]["name"], "cuda0");
    assert_eq!(info["topology"]["gpus"][0]["pci"], copier["devices"][0]["pci"]);
    let itself = [("from", "cuda0"), ("to", "cuda0"), ("distance", "same device")];
    assert_eq!(having(&info["topology"]["distances"], &itself).len(), 1);

    let details = &copier["devices"][0]["details"];
    let detail = |name| having(details, &[("name", name)])[0]["value"].as_str().unwrap();
    let capability: u32 = detail("architecture").strip_prefix("sm_").unwrap().parse().unwrap();
    let multiprocessors: u32 = detail("multiprocessors").parse().unwrap();
    assert_eq!(detail("warp size"), "32");
    assert!(capability >= 50 && (1..1024).contains(&multiprocessors), "{details}");
    if std::env::var_os("UCXIDE_SIM_CUDA").is_some() {
        assert_eq!((capability, multiprocessors), (90, 132));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn info_says_why_a_hidden_gpu_is_missing() {
    let hidden = text(ucxide("info -t cuda_copy").env("CUDA_VISIBLE_DEVICES", ""));
    assert!(hidden.contains("No device: the NVIDIA driver did not start"), "{hidden}");
    assert!(!hidden.contains("Transport:"), "{hidden}");
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn explain_shows_ipc_or_why_it_is_not_open() {
    assert!(text(&mut ucxide("explain -m cuda")).contains("cuda_ipc"));
    let staged = text(ucxide("explain -m cuda").env("UCX_TLS", "sm,cuda_copy"));
    assert!(staged.contains("UCX_TLS leaves out cuda_ipc"), "{staged}");
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn explain_says_when_the_gpu_is_not_there() {
    let hidden = text(ucxide("explain -m cuda").env("CUDA_VISIBLE_DEVICES", ""));
    assert_eq!(hidden.matches("this machine has no usable cuda GPU").count(), 1, "{hidden}");
    let beyond = text(&mut ucxide("explain -m host,cuda-pool:999"));
    assert!(beyond.contains("no GPU cuda:999 (present: cuda:0"), "{beyond}");
    assert_eq!(json(&mut ucxide("explain -m cuda:0"))["absent_hardware"], serde_json::json!([]));
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_demo_moves_bytes_through_all_49_pairs() {
    for length in [0, 5_000_001] {
        let report = json(&mut ucxide(&format!("demo --size {length}")));
        assert_eq!(having(&report["pairs"], &[]).len(), 49);
        let on_gpu = having(&report["pairs"], &[("from", "cuda"), ("to", "cuda")])[0];
        assert!(
            length == 0 || on_gpu["protocols"][0].as_str().unwrap().starts_with("mapped"),
            "{on_gpu}"
        );
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn the_demo_says_when_a_setting_hides_the_gpu() {
    let printed = text(ucxide("demo --size 1").env("UCX_TLS", "sm"));
    assert!(printed.contains("UCX_TLS leaves out cuda_copy"), "{printed}");
}
