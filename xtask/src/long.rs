//! `cargo xtask test --long`: the tests that take minutes or gibibytes.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::suite::{Needs, Suite, size};
use crate::tally::Tally;
use crate::test::{Stage, VALGRIND, run, under_valgrind};
use crate::workspace::{Workspace, compile};
use crate::{prerequisites, rdma};

/// Runs the long tests that have `word` in their name, one at a time: they take gibibytes.
pub fn long(workspace: &Workspace, word: &str) -> Result<ExitCode> {
    const ROOTLESS: [&str; 2] = ["--skip", "cut_link"];
    let (namespaces, packages) = (prerequisites::network_namespaces(), rdma::buildable_packages());
    let tests = if word.is_empty() || word == VALGRIND { "--tests" } else { "--test long_*" };
    let arguments = format!("build {packages} --profile test --lib --bins {tests}");
    let artifacts = compile(&mut workspace.cargo(&arguments))?;
    let (stage, mut tally) = (Stage::new(workspace, &artifacts)?, Tally::new(false));
    let suites = Suite::all(workspace, &artifacts);
    if word.is_empty() || word == VALGRIND {
        under_valgrind(&mut tally, workspace, &stage, &suites, true)?;
    }
    for suite in suites.iter().filter(|suite| suite.needs == Needs::Patience && word != VALGRIND) {
        let mut command = stage.with_simulated_driver(suite.command())?;
        command.args([word, "--test-threads=1", "--nocapture"]);
        let count = |skipped: &[&str]| size(suite.command().arg(word).args(skipped));
        ensure!(count(&[])? > 0, "no long test has {word} in its name");
        if let (Err(reason), left @ 1..) = (&namespaces, count(&[])? - count(&ROOTLESS)?) {
            tally.skipped(&suite.name, left, reason);
            command.args(ROOTLESS);
        }
        run(&mut tally, &suite.name, &mut command)?;
    }
    println!("\n{tally}");
    Ok(if tally.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
