//! What `ucxide info` says with and without a working verbs stack.

use std::process::Command;
use std::{env, fs};

/// Runs `script`, in which `$0` is the program, with mounts of its own.
fn output(script: &str) -> String {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script, &env::var("UCXIDE_BIN").unwrap()]);
    let output = command.env("UCX_NET_DEVICES", "rxe0,rxe1,lo").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn the_ports_and_the_choice_among_them_are_shown() {
    // The first simulated GPU is put on the bus.
    let shown = output(
        "mount -t tmpfs none /sys/bus/pci/devices; gpu=/sys/bus/pci/devices/0000:1a:00.0
        mkdir $gpu; echo 0x030200 >$gpu/class; echo 0x10de >$gpu/vendor; $0 info -d -T",
    );
    let rows = ["host memory  rxe0:1, rxe1:1", "cuda0        rxe0:1, rxe1:1"];
    for words in ["Transport: rc_verbs", "Device: rxe1:1"].into_iter().chain(rows) {
        assert!(shown.contains(words), "{words:?} is missing from {shown}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_missing_library_or_device_is_named_and_the_other_transports_remain() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let broken_library = format!("export LD_LIBRARY_PATH={}", folder.path().display());
    for (setup, reason) in [
        (&*broken_library, "cannot load libibverbs.so.1"),
        ("mount -t tmpfs none /sys/class/infiniband", "there is no RDMA device"),
        ("mount -t tmpfs none /dev/infiniband", "no file in /dev/infiniband"),
    ] {
        let shown = output(&format!("{setup}; $0 info -d"));
        assert!(shown.contains(reason) && shown.contains("Transport: tcp"), "{shown}");
        assert!(!shown.contains("Transport: rc_verbs"), "{shown}");
    }
}
