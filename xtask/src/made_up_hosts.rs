//! The runs on the simulated libibverbs.

use anyhow::Result;

use crate::prerequisites::is_root;
use crate::rdma;
use crate::stage::Stage;
use crate::suite::{Needs, Suite, run, size};
use crate::tally::Tally;

/// The hosts on which the protocol layer's suite runs, as `UCXIDE_TEST_HOSTS` names them.
const HOSTS: [&str; 7] = [
    "dgx",
    "isolated-rails",
    "virtual-function",
    "tenant",
    "no-shared-receive-queue",
    "pod",
    "flapping",
];

/// A link that goes down gives a warning, and loses what a process sends just before it exits with its worker open.
const NEED_STEADY_LINKS: [&str; 2] = ["in_silence", "leaves_straight_after"];

pub fn run_all(tally: &mut Tally, stage: &Stage, suites: &[Suite]) -> Result<()> {
    let mut runs = Vec::new();
    for suite in suites.iter().filter(|suite| suite.needs == Needs::SimulatedVerbs) {
        runs.push((
            format!("{} on made-up hosts", suite.name),
            stage.with_simulated_verbs(suite.command())?,
        ));
    }
    for (suite, hosts) in suites
        .iter()
        .filter(|suite| suite.name == "tests/ucp")
        .flat_map(|suite| HOSTS.map(|hosts| (suite, hosts)))
    {
        let mut command = stage.with_simulated_verbs(suite.command())?;
        command
            .args(["--skip", "particular::"])
            .env("UCXIDE_TEST_HOSTS", hosts)
            .env("UCXIDE_TEST_TRANSPORTS", "rc_verbs");
        // Two hosts get lengths that reach the pipelines. The others differ mostly in how they connect.
        let (size, count) =
            if matches!(hosts, "dgx" | "flapping") { (5 << 20, 1000) } else { (256 << 10, 200) };
        command
            .env("UCXIDE_TEST_MAX_SIZE", size.to_string())
            .env("UCXIDE_TEST_MAX_COUNT", count.to_string());
        if hosts == "flapping" {
            command.args(NEED_STEADY_LINKS.into_iter().flat_map(|name| ["--skip", name]));
        }
        runs.push((format!("{} on made-up hosts: {hosts}", suite.name), command));
    }
    for (name, mut command) in runs {
        match rdma::probe() {
            Ok(_) if is_root() => run(tally, &name, &mut command)?,
            Ok(_) => tally.skipped(
                &name,
                size(&mut command)?,
                "their processes read each other's memory, which takes root",
            ),
            Err(reason) => tally.skipped(&name, size(&mut command)?, reason),
        }
    }
    Ok(())
}
