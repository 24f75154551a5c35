//! What the suites need from the machine: system packages, root, a GPU.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Once;

const INSTALL: &str = "apt-get install --yes --no-install-recommends";

/// As root, installs Debian's `packages` unless `what` is `present`. Otherwise says how to.
pub fn provide(what: &str, packages: &str, present: impl Fn() -> bool) -> Result<(), String> {
    if !present() && is_root() {
        update_lists();
        println!("Installing Debian packages for the tests: {packages}");
        succeeds(command(&format!("{INSTALL} {packages}")));
    }
    present().then_some(()).ok_or_else(|| format!("needs {what}: sudo {INSTALL} {packages}"))
}

/// Updates apt's lists, once. A failure, as of one broken source, need not stop an install.
pub fn update_lists() {
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| _ = succeeds(command("apt-get update")));
}

/// Prepares for the suites that make network namespaces, or says why they cannot run.
pub fn network_namespaces() -> Result<(), String> {
    let present = || succeeds(silent("ip -V")) && succeeds(silent("nft --version"));
    provide("root, ip and nft", "iproute2 nftables", present)?;
    if !is_root() {
        Err("needs root".into())
    } else if !succeeds(silent("unshare --net true")) {
        Err("needs CAP_SYS_ADMIN, to make network namespaces".into())
    } else {
        Ok(())
    }
}

/// Says why the suites cannot run on NVIDIA's own driver, if they cannot.
pub fn real_gpu() -> Result<(), String> {
    // WSL has the driver but not its device file.
    if Path::new("/dev/nvidiactl").exists() || succeeds(silent("nvidia-smi -L")) {
        return Ok(());
    }
    Err("this machine has no NVIDIA GPU".into())
}

pub fn has_library(name: &str) -> bool {
    let cache = command("/sbin/ldconfig --print-cache").output();
    cache.is_ok_and(|cache| String::from_utf8_lossy(&cache.stdout).contains(name))
}

pub fn has_libclang() -> bool {
    std::env::var_os("LIBCLANG_PATH").is_some() || has_library("libclang")
}

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

fn command(line: &str) -> Command {
    let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).env("DEBIAN_FRONTEND", "noninteractive");
    command
}

pub fn silent(line: &str) -> Command {
    let mut command = command(line);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn succeeds(mut command: Command) -> bool {
    command.status().is_ok_and(|status| status.success())
}
