//! The host suites under valgrind's memcheck, with every process that they start.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::prerequisites::{provide, silent, succeeds};
use crate::stage::Stage;
use crate::suite::{Suite, run, size};
use crate::tally::Tally;
use crate::workspace::Workspace;

/// The name that selects these runs among the long tests.
pub const GROUP: &str = "valgrind";

/// Each process takes half a second to start, so a short run has few tests, which do much.
const SHORT: &[&str] =
    &["active::the_receiver_sees", "atomics::every_operation", "credit::every_operation"];

const SKIPPED: &[&str] = &[
    // These measure time, which valgrind stretches.
    "allocations::",
    "idling::a_sender_sleeps",
    // These leak on purpose: a forgotten request, what the parent's other threads held at a fork,
    // a panic's payload, and a buffer that a frozen peer may still write.
    "cancelling::dropped_and_forgotten",
    "forking::",
    "mishaps::a_logger_that_panics",
    "streams::cancelling_a_read_after_an_abort",
    // This hands the kernel a wild pointer to check.
    "refusals::bytes_and_pointers",
];

const MEMCHECK: &str = "--quiet --trace-children=yes --error-exitcode=99 --fair-sched=yes \
    --read-inline-info=no --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite";

/// Runs a few tests of the host suites under memcheck, or the `whole` of them.
pub fn run_all(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    suites: &[Suite],
    whole: bool,
) -> Result<()> {
    for suite in suites {
        let Some(arguments) = arguments(suite, whole) else { continue };
        run_one(tally, workspace, &suite.name, stage.on_loopback(suite.command()), &arguments)?;
    }
    Ok(())
}

/// Runs the test program of `plain` under memcheck, with its environment and these arguments.
pub fn run_one(
    tally: &mut Tally,
    workspace: &Workspace,
    suite: &str,
    mut plain: Command,
    arguments: &[&str],
) -> Result<()> {
    let name = format!("{suite} under {GROUP}");
    if let Err(reason) = provide("valgrind", "valgrind", || succeeds(silent("valgrind --version")))
    {
        tally.skipped(&name, size(plain.args(arguments))?, &reason);
        return Ok(());
    }
    let logs = workspace.fresh_directory("valgrind-logs")?;
    run(tally, &name, command(&plain, &logs).args(arguments))?;
    tally.judged(&format!("{name}: its reports"), is_clean(&logs)?);
    Ok(())
}

/// The tests of `suite` to run, if any: a few, or the `whole` of it.
fn arguments(suite: &Suite, whole: bool) -> Option<Vec<&'static str>> {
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
fn command(plain: &Command, logs: &Path) -> Command {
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
fn is_clean(logs: &Path) -> Result<bool> {
    let mut reports = String::new();
    for log in fs::read_dir(logs)? {
        reports += &String::from_utf8_lossy(&fs::read(log?.path())?);
    }
    print!("{reports}");
    Ok(reports.is_empty())
}
