//! The tests of `bindings/c` that need UCX's headers: its C cases, and its own unit tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::prerequisites::{real_gpu, succeeds};
use crate::stage::Stage;
use crate::suite::{Needs, Suite, run, size};
use crate::tally::Tally;
use crate::workspace::{Artifact, Workspace};
use crate::{ucx, valgrind};

/// The name that selects these runs.
pub const GROUP: &str = "libucp";
pub const PACKAGE: &str = "bindings/c";

const ON_HOST: [&str; 2] = ["--skip", "gpu::"];
const ON_GPU: [&str; 1] = ["gpu::"];
/// Valgrind would translate the library again in each child. The cases of a stopped peer have
/// time-outs of a second, which it stretches. It lacks the `mremap` that maps pages at a fixed address.
const UNDER_VALGRIND: &[&str] =
    &["--one-process", "--skip", "gpu::", "--skip", "a_stopped_peer", "--skip", "fixed_memory"];

/// Runs them all if `word` is in the name of the group, or of the package's suite.
pub fn run_all(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    artifacts: &[Artifact],
    word: &str,
) -> Result<()> {
    let mut suites = Suite::all(workspace, artifacts);
    suites.retain(|suite| suite.needs == Needs::UcxHeaders);
    if !GROUP.contains(word) && !suites.iter().any(|suite| suite.name.contains(word)) {
        return Ok(());
    }
    let prefix = match ucx::prefix(workspace) {
        Ok(prefix) => prefix,
        Err(reason) => {
            tally.skipped(GROUP, 1, &reason);
            return Ok(());
        }
    };
    for suite in &suites {
        run(
            tally,
            &suite.name,
            stage.on_loopback(suite.command()).env("UCXIDE_TEST_UCX", &prefix),
        )?;
    }

    let program = workspace.fresh_directory("libucp-tests")?.join("cases");
    if succeeds(compiler(workspace, &prefix, stage.library(), &program)?) {
        run_cases(tally, workspace, stage, &program)
    } else {
        tally.judged(&format!("{GROUP}: compiling its cases"), false);
        Ok(())
    }
}

fn run_cases(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    program: &Path,
) -> Result<()> {
    let cases = || Command::new(program);
    for (name, transports) in [("shm", "sm,self"), ("tcp", "tcp")] {
        let mut command = stage.on_loopback(cases());
        command.args(ON_HOST).env("UCX_TLS", transports);
        run(tally, &format!("{GROUP} over {name}"), &mut command)?;
    }

    let name = format!("{GROUP} on the simulated driver");
    run(tally, &name, stage.with_simulated_driver(cases())?.args(ON_GPU))?;
    let name = format!("{GROUP} on the real driver");
    match real_gpu() {
        Ok(()) => run(tally, &name, stage.with_modules(cases()).args(ON_GPU))?,
        Err(reason) => tally.excused(&name, size(cases().args(ON_GPU))?, &reason),
    }

    valgrind::run_one(tally, workspace, GROUP, stage.on_loopback(cases()), UNDER_VALGRIND)
}

/// The command that builds the cases with the headers under `prefix`, and links them to `library`.
fn compiler(workspace: &Workspace, prefix: &Path, library: &Path, to: &Path) -> Result<Command> {
    let tests = workspace.root.join(PACKAGE).join("tests");
    let headers = prefix.join("include");
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]);
    cc.arg("-isystem").arg(&headers).arg(format!("-DUCX_INCLUDE=\"{}\"", headers.display()));
    cc.args(sources(&tests)?).args(sources(&tests.join("support"))?);
    // The old kind of run path wins over an LD_LIBRARY_PATH that leads to UCX's own library.
    cc.arg(library).args(["-ldl", "-Wl,--disable-new-dtags,-rpath"]);
    cc.arg("-Xlinker").arg(library.parent().context("the library is in no folder")?);
    cc.arg("-o").arg(to);
    Ok(cc)
}

fn sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?
    {
        sources.push(entry?.path());
    }
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    Ok(sources)
}
