//! `cargo xtask test --long`: the tests that take minutes or gibibytes.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::stage::Stage;
use crate::suite::{Needs, Suite, run, size};
use crate::tally::Tally;
use crate::workspace::{Workspace, compile};
use crate::{clients, hip, prerequisites, python, rdma, valgrind};

/// The word for all that runs in the guest, and the module of the long tests that run only there.
const SOFT_ROCE: &str = "soft_roce";

/// The suites that run in the guest, each without the tests that are about other transports or
/// that emulation distorts. `rdma_transfers` has the counterparts of the one on locked memory.
const IN_GUEST: &[(&str, &[&str])] = &[
    (
        "tests/faults",
        &[
            "idling::",
            "seccomp::",
            "_puts_",
            "freezes_in_mid_copy",
            "locked_memory",
            "connect_over_",
        ],
    ),
    (
        "tests/limits",
        &[
            "bounds::",
            "scaling::",
            "a_thousand",
            "a_recorded",
            "a_handshake",
            "rogue::",
            "to_a_relay",
        ],
    ),
    ("tests/ucp", &["particular::"]),
    ("tests/long_runs", &["sizes::", "times::", "volumes::"]),
];

/// Runs the long tests that have `word` in their name, one at a time: they take gibibytes.
pub fn long(workspace: &Workspace, word: &str) -> Result<Tally> {
    let is_for = |group| word.is_empty() || word == group;
    let (guest, packages) = (rdma::prepare(), rdma::buildable_packages());
    let tests = if is_for(valgrind::GROUP) {
        "--tests"
    } else {
        "--test long_* --test faults --test limits --test ucp --test rocm_runtime"
    };
    let arguments =
        format!("build {packages} --profile test --lib --bins --example sim_hip {tests}");
    let artifacts = compile(&mut workspace.cargo(&arguments))?;
    let (stage, mut tally) = (Stage::new(workspace, &artifacts)?, Tally::new(false));
    let suites = Suite::all(workspace, &artifacts);
    let mut found = is_for(valgrind::GROUP);
    if found {
        valgrind::run_all(&mut tally, workspace, &stage, &suites, true)?;
    }
    for suite in suites.iter().filter(|suite| suite.needs == Needs::Patience) {
        found |= on_host(&mut tally, &stage, suite, word)?;
    }
    if is_for(python::GROUP) {
        found = true;
        python::run_all(&mut tally, workspace, &stage, &artifacts, true)?;
    }
    if is_for(hip::GROUP) {
        hip::run_long(&mut tally, workspace, &stage, &suites)?;
        found = true;
    }
    found |= clients::run_all(&mut tally, workspace, &stage, word, true)?;
    for suite in &suites {
        let Some((_, skipped)) = IN_GUEST.iter().find(|(name, _)| *name == suite.name) else {
            continue;
        };
        let word = if is_for(SOFT_ROCE) { "" } else { word };
        let name = format!("{} on Soft-RoCE", suite.name);
        let count = size(&mut select(suite.command(), word, skipped))?;
        found |= count > 0;
        match &guest {
            _ if count == 0 => {}
            Ok(()) => {
                let command = select(stage.with_simulated_driver(suite.command())?, word, skipped);
                run(&mut tally, &name, &mut in_large_guest(workspace, command))?;
            }
            Err(reason) => tally.skipped(&name, count, reason),
        }
    }
    ensure!(found, "no long test has {word} in its name");
    Ok(tally)
}

/// Has `command` run the tests with `word` in their name and none of `skipped`.
fn select(mut command: Command, word: &str, skipped: &[&str]) -> Command {
    command.args([word, "--test-threads=1", "--nocapture"]);
    command.args(skipped.iter().flat_map(|test| ["--skip", test]));
    command
}

/// Says whether any test has `word` in its name.
fn on_host(tally: &mut Tally, stage: &Stage, suite: &Suite, word: &str) -> Result<bool> {
    let count = |skipped: &[&str]| size(&mut select(suite.command(), word, skipped));
    let (mut skipped, all) = (vec![SOFT_ROCE], count(&[SOFT_ROCE])?);
    if all == 0 {
        return Ok(false);
    }
    if let Err(reason) = prerequisites::network_namespaces() {
        skipped.push("cut_link");
        if let left @ 1.. = all - count(&skipped)? {
            tally.skipped(&suite.name, left, &reason);
        }
    }
    let command = stage.with_simulated_driver(suite.command())?;
    run(tally, &suite.name, &mut select(command, word, &skipped)).map(|()| true)
}

/// A guest with the memory to pin over 4 GiB, and the time to move 2 GiB.
fn in_large_guest(workspace: &Workspace, command: Command) -> Command {
    let mut guest = rdma::in_guest(&workspace.root, &command);
    guest.env("SOFT_ROCE_MEM", "6144").env("SOFT_ROCE_TIMEOUT", "7200");
    guest
}
