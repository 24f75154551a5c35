//! What the rc_verbs module needs in order to be built, and the guest in which it is tested.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::prerequisites::{has_libclang, is_root, provide, silent, succeeds, update_lists};
use crate::suite::{Needs, Suite};

pub const MODULE: &str = "rc_verbs";

/// `ibverbs-sys` builds rdma-core, and makes its bindings with libclang.
const BUILD_PACKAGES: &str =
    "cmake make pkg-config python3 libclang1-14 libclang-common-14-dev libibverbs-dev";
const GUEST_PACKAGES: &str = "qemu-system-x86 busybox-static ibverbs-providers iproute2";

/// The harness's variables for the guest, whose processor and network are emulated.
const GUEST_VARIABLES: &[&str] = &[
    "UCXIDE_TEST_TRANSPORTS=rc_verbs",
    "UCXIDE_TEST_DEVICES=rxe0:1;rxe1:1",
    "UCXIDE_TEST_MAX_SIZE=262144",
    "UCXIDE_TEST_MAX_COUNT=200",
    "UCXIDE_TEST_SLOWDOWN=5",
    "UCX_RC_RX_QUEUE_LEN=64",
    // The guest loses no packet, but on a busy host it can take a second to answer one.
    "UCX_RC_TIMEOUT=4s",
    // Soft-RoCE cannot register GPU memory, and the matrix allows no path to fail before staging.
    "UCX_IB_GPU_DIRECT_RDMA=no",
];

/// The parts of the protocol layer's suite in which a real NIC can differ from the simulated one. Emulation
/// is slow, so the guest runs the others only with the long tests.
const DATA_PATHS: &[&str] = &[
    "active::",
    "atomics::",
    "blocks::",
    "cancelling::",
    "closing::",
    "credit::",
    "empty::",
    "forking::",
    "one_sided::",
    "protocols::",
    "read_only::",
    "refusals::",
    "streams::",
    "tags::",
];

/// Why this machine can build the module, or why it cannot.
pub fn probe() -> Result<&'static str, &'static str> {
    let tools =
        ["cmake --version", "make -v", "python3 -V", "pkg-config libibverbs libnl-route-3.0"];
    if has_libclang() && tools.into_iter().all(|tool| succeeds(silent(tool))) {
        return Ok("cmake, libclang and libibverbs are installed");
    }
    Err("it needs cmake, libclang and libibverbs-dev: see docs/rdma.md")
}

/// The cargo arguments for every package that this machine can build.
pub fn buildable_packages() -> &'static str {
    if probe().is_ok() { "--workspace" } else { "--workspace --exclude ucxide-rc-verbs" }
}

/// Prepares for building the module and running the guest, or says why that cannot be done.
pub fn prepare() -> Result<(), String> {
    let packages = format!("{BUILD_PACKAGES} {GUEST_PACKAGES}");
    let ready = || probe().is_ok() && GUEST_PACKAGES.split(' ').all(is_installed);
    provide("Debian packages", &packages, ready)?;
    if std::env::consts::ARCH != "x86_64" {
        return Err("the Soft-RoCE guest runs x86-64 programs only".into());
    }
    // The first boot downloads a kernel, which lists that are absent or old cannot name.
    if is_root() && !kernel_is_cached() {
        update_lists();
    }
    Ok(())
}

/// Whether `tests/with-soft-roce` has unpacked a kernel. A folder with an extension is unfinished.
fn kernel_is_cached() -> bool {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let cache = cache.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let images = cache.and_then(|cache| cache.join("soft-roce").read_dir().ok());
    let mut images = images.into_iter().flatten().flatten().map(|entry| entry.path());
    images.any(|image| image.extension().is_none() && image.join("vmlinuz").exists())
}

fn is_installed(package: &str) -> bool {
    let query = Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
    query.is_ok_and(|query| query.stdout == b"installed")
}

/// The arguments with which `suite` runs in the guest, if it does.
pub fn arguments(suite: &Suite) -> Option<&'static [&'static str]> {
    match (suite.needs, &*suite.name) {
        // Its tests read packet counters that all processes share.
        (_, "tests/rdma_transfers") => Some(&["--test-threads=1"]),
        (Needs::SoftRoce, _) => Some(&[]),
        (_, "tests/ucp") => Some(DATA_PATHS),
        (_, "tests/gpu_transfers") => {
            Some(&["matrix::every_pair_moves_every_threshold_at_any_alignment_without_ipc"])
        }
        _ => None,
    }
}

/// `command`, run in the guest. The script passes few variables on, so `env` sets them inside.
pub fn in_guest(root: &Path, command: &Command) -> Command {
    let mut guest = Command::new(root.join("tests/with-soft-roce"));
    guest.current_dir(command.get_current_dir().unwrap_or(root)).arg("env");
    // A busy host must not look like a hang. The tests have watchdogs of their own.
    guest.env("SOFT_ROCE_TIMEOUT", "1800");
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => guest.arg([name, value].join("=".as_ref())),
            None => guest.env_remove(name),
        };
    }
    guest.args(GUEST_VARIABLES).arg(command.get_program()).args(command.get_args());
    guest
}
