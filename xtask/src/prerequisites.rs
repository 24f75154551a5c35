//! What the suites need from the machine: system packages, root, a GPU.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Debian's packages for the suites that need root, each with a command that proves it present.
const PACKAGES: &[(&str, &str)] = &[("iproute2", "ip -V")];

const INSTALL: &str = "apt-get install --yes --no-install-recommends";

/// Prepares for the suites that make network namespaces, or says why they cannot run.
pub fn network_namespaces() -> Result<(), String> {
    let is_root = std::fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0);
    let packages = missing_packages();
    if !packages.is_empty() && is_root {
        println!("Installing Debian packages for the tests: {packages}");
        // Lists that are out of date, or one broken source, need not stop the install.
        succeeds(command("apt-get update"));
        succeeds(command(&format!("{INSTALL} {packages}")));
    }
    let packages = missing_packages();
    if !packages.is_empty() {
        println!("Some tests need more packages: sudo {INSTALL} {packages}");
        Err(format!("needs root and {packages}"))
    } else if !is_root {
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

fn silent(line: &str) -> Command {
    let mut command = command(line);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn succeeds(mut command: Command) -> bool {
    command.status().is_ok_and(|status| status.success())
}
