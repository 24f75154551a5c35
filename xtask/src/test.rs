//! `cargo xtask test`: every suite, each with what it needs.

use std::env;

use anyhow::{Result, ensure};

use crate::stage::Stage;
use crate::suite::{Needs, Suite, run, size, watch};
use crate::tally::Tally;
use crate::workspace::{Workspace, compile};
use crate::{
    build, clients, examples, hip, jobs, libucp, made_up_hosts, prerequisites, python, rdma,
    valgrind,
};

const DOC_TESTS: &str = "doc tests";

/// Runs the suites that have `word` in their name.
pub fn test(workspace: &Workspace, word: &str) -> Result<Tally> {
    let namespaces = prerequisites::network_namespaces();
    let (guest, packages) = (rdma::prepare(), rdma::buildable_packages());
    let artifacts = if word.starts_with(clients::GROUP) || word == python::GROUP {
        // These need only what is staged.
        let staged = format!("build {packages} --profile test --lib --bins --example sim_hip");
        compile(&mut workspace.cargo(&staged))?
    } else {
        build::for_tests(workspace)?.into_iter().chain(build::loom_models(workspace)?).collect()
    };
    let stage = Stage::new(workspace, &artifacts)?;
    let mut suites = Suite::all(workspace, &artifacts);
    suites.retain(|suite| suite.name.contains(word));
    let groups = [DOC_TESTS, examples::GROUP, libucp::GROUP, python::GROUP];
    let named = groups.iter().any(|group| group.contains(word)) || clients::has(word);
    ensure!(!suites.is_empty() || named, "no suite has {word} in its name");
    let needing = |needs| suites.iter().filter(move |suite| suite.needs == needs);
    let mut tally = Tally::new(env::var("CI").is_ok_and(|ci| ci == "true"));

    for suite in needing(Needs::Nothing) {
        run(&mut tally, &suite.name, &mut stage.on_loopback(suite.command()))?;
    }
    if DOC_TESTS.contains(word) {
        println!("\n== {DOC_TESTS}");
        let cargo = workspace.cargo(&format!("test {packages} --doc --no-fail-fast"));
        tally.ran(DOC_TESTS, watch(&mut stage.on_loopback(cargo))?);
    }
    if examples::GROUP.contains(word) {
        examples::run_all(&mut tally, &stage, &artifacts)?;
    }
    for suite in needing(Needs::AnyDriver).chain(needing(Needs::SimulatedDriver)) {
        let name = format!("{} on the simulated driver", suite.name);
        run(&mut tally, &name, &mut stage.with_simulated_driver(suite.command())?)?;
    }
    hip::run_all(&mut tally, &stage, &suites)?;
    made_up_hosts::run_all(&mut tally, &stage, &suites)?;
    valgrind::run_all(&mut tally, workspace, &stage, &suites, false)?;
    for suite in needing(Needs::Root) {
        match &namespaces {
            Ok(()) => run(&mut tally, &suite.name, &mut stage.isolated(suite.command()))?,
            Err(reason) => tally.skipped(&suite.name, suite.size()?, reason),
        }
    }
    if let Some(suite) = suites.iter().find(|suite| suite.name == jobs::SUITE) {
        let mut runs = jobs::Runs { workspace, stage: &stage, tally: &mut tally };
        runs.all(suite, (packages, &artifacts), &namespaces)?;
    }
    for suite in &suites {
        let Some(arguments) = rdma::arguments(suite) else { continue };
        let name = format!("{} on Soft-RoCE", suite.name);
        let mut command = stage.with_simulated_driver(suite.command())?;
        command.args(arguments).env("UCX_NET_DEVICES", "rxe0,rxe1");
        match &guest {
            Ok(()) => run(&mut tally, &name, &mut rdma::in_guest(&workspace.root, &command))?,
            Err(reason) => tally.skipped(&name, size(&mut command)?, reason),
        }
    }
    libucp::run_all(&mut tally, workspace, &stage, &artifacts, word)?;
    if python::GROUP.contains(word) {
        python::run_all(&mut tally, workspace, &stage, &artifacts, false)?;
    }
    clients::run_all(&mut tally, workspace, &stage, word, false)?;
    if let Err(reason) = rdma::probe() {
        tally.skipped("plugins/rc_verbs", 1, reason);
    }
    for suite in needing(Needs::Patience) {
        tally.excused(&suite.name, suite.size()?, "they run under `cargo xtask test --long`");
    }
    let gpu = prerequisites::real_gpu();
    for suite in needing(Needs::AnyDriver) {
        let name = format!("{} on the real driver", suite.name);
        match &gpu {
            Ok(()) => run(&mut tally, &name, &mut stage.with_modules(suite.command()))?,
            Err(reason) => tally.excused(&name, suite.size()?, reason),
        }
    }
    Ok(tally)
}
