//! What the suites need from the machine: system packages, root, a GPU.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Once;

/// Debian's packages for the suites that need root, each with a command that proves it present.
const PACKAGES: &[(&str, &str)] = &[("iproute2", "ip -V"), ("nftables", "nft --version")];

pub const INSTALL: &str = "apt-get install --yes --no-install-recommends";

/// Prepares for the suites that make network namespaces, or says why they cannot run.
pub fn network_namespaces() -> Result<(), String> {
    let packages = missing_packages();
    if !packages.is_empty() && is_root() {
        install(&packages);
    }
    let packages = missing_packages();
    if !packages.is_empty() {
        println!("Some tests need more packages: sudo {INSTALL} {packages}");
        Err(format!("needs root and {packages}"))
    } else if !is_root() {
        Err("needs root".into())
    } else if !succeeds(silent("unshare --net true")) {
        Err("needs CAP_SYS_ADMIN, to make network namespaces".into())
    } else {
        Ok(())
    }
}

/// Prepares for the suites that load AMD's own runtime, or says why they cannot run.
pub fn hip_runtime() -> Result<(), String> {
    const PACKAGE: &str = "libamdhip64-5";
    let present =
        || has_library("libamdhip64.so") || Path::new("/opt/rocm/lib/libamdhip64.so").exists();
    if !present() && is_root() {
        install(PACKAGE);
    }
    present().then_some(()).ok_or_else(|| format!("needs a HIP runtime: sudo {INSTALL} {PACKAGE}"))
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

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

pub fn install(packages: &str) {
    println!("Installing Debian packages for the tests: {packages}");
    // Lists that are out of date, or one broken source, need not stop the install.
    static UPDATE: Once = Once::new();
    UPDATE.call_once(|| _ = succeeds(command("apt-get update")));
    succeeds(command(&format!("{INSTALL} {packages}")));
}

fn missing_packages() -> String {
    let missing = PACKAGES.iter().filter(|(_, proof)| !succeeds(silent(proof)));
    missing.map(|&(package, _)| package).collect::<Vec<_>>().join(" ")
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
