//! The host suites under valgrind's memcheck, with every process that they start.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::prerequisites::{INSTALL, install, is_root, silent, succeeds};
use crate::suite::Suite;

/// Each process takes half a second to start, so a short run has few tests, which do much.
const SHORT: &[&str] =
    &["active::the_receiver_sees", "atomics::every_operation", "credit::every_operation"];

/// The first two measure time, which valgrind stretches. The next two leak on purpose: a forked child
/// loses what the parent's other threads held. The last hands the kernel a wild pointer to check.
const SKIPPED: &[&str] = &[
    "allocations::",
    "idling::a_sender_sleeps",
    "cancelling::dropped_and_forgotten",
    "forking::",
    "refusals::bytes_and_pointers",
];

const MEMCHECK: &str = "--quiet --trace-children=yes --error-exitcode=99 --fair-sched=yes \
    --read-inline-info=no --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite";

/// Installs valgrind, or says why the suites cannot run under it.
pub fn prepare() -> Result<(), String> {
    let present = || succeeds(silent("valgrind --version"));
    if !present() && is_root() {
        install("valgrind");
    }
    present().then_some(()).ok_or_else(|| format!("needs valgrind: sudo {INSTALL} valgrind"))
}

/// The tests of `suite` to run, if any: a few, or the `whole` of it.
pub fn arguments(suite: &Suite, whole: bool) -> Option<Vec<&'static str>> {
    match suite.name.as_str() {
        "tests/ucp" if !whole => Some(SHORT.into()),
        "tests/ucp" | "tests/model" | "plugins/host/conformance" | "plugins/tcp/conformance"
            if whole =>
        {
            Some(SKIPPED.iter().flat_map(|test| ["--skip", test]).collect())
        }
        _ => None,
    }
}

/// Runs the program of `plain` under memcheck, which writes a file for each process to `logs`.
pub fn command(plain: &Command, logs: &Path) -> Command {
    let mut command = Command::new("valgrind");
    command.args(MEMCHECK.split(' ')).arg(format!("--log-file={}/%p", logs.display()));
    command.arg(concat!("--suppressions=", env!("CARGO_MANIFEST_DIR"), "/src/valgrind.supp"));
    command.arg(plain.get_program()).current_dir(plain.get_current_dir().unwrap_or(logs));
    for (name, value) in plain.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env("UCX_MODULES", "^*").env("UCXIDE_TEST_SLOWDOWN", "20");
    command.env("UCXIDE_TEST_MAX_SIZE", "262144").env("UCXIDE_TEST_MAX_COUNT", "20");
    command
}

/// Shows what memcheck has written, and says whether that is nothing. A process that a test kills
/// has no exit code to tell.
pub fn is_clean(logs: &Path) -> Result<bool> {
    let mut reports = String::new();
    for log in fs::read_dir(logs)? {
        reports += &String::from_utf8_lossy(&fs::read(log?.path())?);
    }
    print!("{reports}");
    Ok(reports.is_empty())
}
