//! One test program: what it needs, and how it is run.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::libucp;
use crate::tally::{Counts, Outcome, Tally};
use crate::workspace::{Artifact, Workspace, stdout_of};

/// How much of a failed suite's output is repeated at the end of the run.
const LAST_LINES: usize = 16;

/// What a suite needs, which the start of its name tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// `gpu_*`: a CUDA driver, real or simulated.
    AnyDriver,
    /// `sim_*`: the simulated driver.
    SimulatedDriver,
    /// `hip_*`: the simulated HIP runtime, beside the simulated CUDA driver.
    SimulatedHip,
    /// `rocm_*`: AMD's own HIP runtime, with or without a GPU.
    RealHip,
    /// `root_*`: the right to make network namespaces.
    Root,
    /// `rdma_*`: the Soft-RoCE guest.
    SoftRoce,
    /// `fabric_*`: the simulated libibverbs, beside the simulated CUDA driver.
    SimulatedVerbs,
    /// `long_*`: to be asked for with `--long`, and then root and the simulated driver.
    Patience,
    /// Any suite of `bindings/c`: the prefix of UCX's headers, in `UCXIDE_TEST_UCX`.
    UcxHeaders,
}

pub struct Suite {
    /// The package's directory and the target, as in `plugins/cuda/gpu_ipc`.
    pub name: String,
    pub needs: Needs,
    pub program: PathBuf,
    package: PathBuf,
}

impl Suite {
    /// The suites among `artifacts`, by name.
    pub fn all(workspace: &Workspace, artifacts: &[Artifact]) -> Vec<Self> {
        let suite = |artifact: &Artifact| {
            let package = artifact.package.strip_prefix(&workspace.root);
            let prefix = artifact.name.split_once('_').filter(|_| artifact.is_integration_test);
            Self {
                name: package
                    .unwrap_or(&artifact.package)
                    .join(&artifact.name)
                    .display()
                    .to_string(),
                needs: match prefix {
                    Some(("gpu", _)) => Needs::AnyDriver,
                    Some(("sim", _)) => Needs::SimulatedDriver,
                    Some(("hip", _)) => Needs::SimulatedHip,
                    Some(("rocm", _)) => Needs::RealHip,
                    Some(("root", _)) => Needs::Root,
                    Some(("rdma", _)) => Needs::SoftRoce,
                    Some(("fabric", _)) => Needs::SimulatedVerbs,
                    Some(("long", _)) => Needs::Patience,
                    _ if artifact.package.ends_with(libucp::PACKAGE) => Needs::UcxHeaders,
                    _ => Needs::Nothing,
                },
                program: artifact.path.clone(),
                package: artifact.package.clone(),
            }
        };
        let mut suites: Vec<_> =
            artifacts.iter().filter(|built| built.is_test).map(suite).collect();
        suites.sort_by(|first, second| first.name.cmp(&second.name));
        suites
    }

    /// A file name that no suite of another package has.
    pub fn file_name(&self) -> String {
        self.name.replace('/', "-")
    }

    /// The command that runs the suite, from where `cargo test` would.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.package).env("CARGO_MANIFEST_DIR", &self.package);
        if self.needs != Needs::Nothing {
            command.arg("--include-ignored");
        }
        command
    }

    /// How many tests the suite holds.
    pub fn size(&self) -> Result<usize> {
        size(&mut self.command())
    }
}

/// How many tests a suite's command selects.
pub fn size(command: &mut Command) -> Result<usize> {
    let list = stdout_of(command.arg("--list"))?;
    Ok(list.lines().filter(|line| line.ends_with(": test")).count())
}

/// Runs one suite under the heading `name`, and records its results.
pub fn run(tally: &mut Tally, name: &str, command: &mut Command) -> Result<()> {
    println!("\n== {name}");
    let mut outcome = watch(command)?;
    // Earlier summaries come from copies of the program that its tests start as peers.
    outcome.summaries = outcome.summaries.pop().into_iter().collect();
    tally.ran(name, outcome);
    Ok(())
}

/// Runs tests with their output shown.
pub fn watch(command: &mut Command) -> Result<Outcome> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut child =
        child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let output = BufReader::new(child.stdout.take().context("the child has no output")?);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        output.split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
    });

    let (mut outcome, mut exited) = (Outcome::default(), false);
    loop {
        match lines.recv_timeout(Duration::from_secs(2)) {
            Ok(line) => {
                let line = String::from_utf8_lossy(&line);
                println!("{line}");
                outcome.summaries.extend(Counts::from_summary(&line));
                outcome.last_lines.extend((!line.is_empty()).then(|| line.into_owned()));
                if outcome.last_lines.len() > LAST_LINES {
                    outcome.last_lines.pop_front();
                }
            }
            Err(RecvTimeoutError::Timeout) if !exited => exited = child.try_wait()?.is_some(),
            // The pipe never ends if a process that a test left behind holds it open.
            Err(_) => return Ok(Outcome { succeeded: child.wait()?.success(), ..outcome }),
        }
    }
}
