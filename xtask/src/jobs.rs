//! The tests and examples of jobs, under launchers.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::examples;
use crate::prerequisites::{has_libclang, provide, silent, succeeds};
use crate::stage::Stage;
use crate::suite::{Suite, run, size};
use crate::tally::Tally;
use crate::workspace::{Artifact, Workspace, compile, product};

pub const SUITE: &str = "job/jobs";

/// The `mpi` crate makes its bindings with libclang.
const PACKAGES: &str = "libopenmpi-dev openmpi-bin libclang1-14 libclang-common-14-dev";
const JACOBI: &str = "200 steps by a job of 4 equal those of one process";
const PEER_STORE: &str = "in a job of 4, each rank read the 1048576 words that a kernel stored";
/// Keeps all ranks but the first from printing, so that their lines do not mix.
const FIRST_RANK_SPEAKS: &str =
    r#"[ "${OMPI_COMM_WORLD_RANK:-$RANK}" = 0 ] || exec >/dev/null; exec "$0" "$@""#;

/// Prepares for building the `mpi` feature and running mpirun, or says why that cannot be done.
pub fn prepare() -> Result<(), String> {
    let tools = ["mpicc --showme:version", "ompi_info --version", "mpirun --version"];
    let ready = || has_libclang() && tools.into_iter().all(|tool| succeeds(silent(tool)));
    provide("Open MPI", PACKAGES, ready)
}

/// What the runs share.
pub struct Runs<'a> {
    pub workspace: &'a Workspace,
    pub stage: &'a Stage,
    pub tally: &'a mut Tally,
}

impl Runs<'_> {
    /// Runs all that `suite` does not run by itself. `packages` are those that `artifacts` came from.
    pub fn all(
        &mut self,
        suite: &Suite,
        (packages, artifacts): (&str, &[Artifact]),
        namespaces: &Result<(), String>,
    ) -> Result<()> {
        let mut on_gpu = self.stage.with_simulated_driver(suite.command())?;
        on_gpu.arg("heap::").env("UCXIDE_TEST_HEAP", "cuda");
        run(self.tally, &format!("{SUITE} on the simulated driver"), &mut on_gpu)?;

        let (heap_tests, jacobi) = (size(&mut on_gpu)?, product(artifacts, "jacobi")?);
        match namespaces {
            Ok(()) => {
                self.heap_tests("across-namespaces", suite, "environment")?;
                self.example("across-namespaces", jacobi, "", JACOBI)?;
            }
            Err(reason) => {
                self.tally.skipped(&format!("{SUITE} across namespaces"), heap_tests + 1, reason)
            }
        }
        if let Err(reason) = prepare() {
            // Three runs of examples, and the three tests of `over_mpi`, which are not built.
            self.tally.skipped(&format!("{SUITE} under mpirun"), heap_tests + 6, &reason);
            return Ok(());
        }
        self.example("under-mpirun", jacobi, "", JACOBI)?;
        self.example("under-mpirun", product(artifacts, "peer_store")?, "", PEER_STORE)?;

        // This replaces the example, so it comes last.
        let build = format!("build {packages} --features mpi --test jobs --example jacobi");
        let artifacts = compile(self.workspace.cargo(&build).args(["--profile", "test"]))?;
        for suite in Suite::all(self.workspace, &artifacts) {
            let mut own = self.stage.on_loopback(suite.command());
            run(self.tally, &format!("{SUITE} with MPI"), own.arg("over_mpi::"))?;
            self.heap_tests("under-mpirun", &suite, "mpi")?;
        }
        self.example("under-mpirun", product(&artifacts, "jacobi")?, " with MPI", JACOBI)
    }

    /// The start of a command that runs four ranks.
    fn launcher(&self, script: &str) -> Result<Command> {
        let mut command = examples::command(&self.workspace.root.join("job/tests").join(script));
        command.arg("4");
        self.stage.with_simulated_driver(command)
    }

    fn heap_tests(&mut self, script: &str, suite: &Suite, bootstrap: &str) -> Result<()> {
        let mut command = self.launcher(script)?;
        command.args(["sh", "-c", FIRST_RANK_SPEAKS]).arg(&suite.program);
        command.args(["heap::", "--test-threads=1", "--nocapture"]);
        command.env("UCXIDE_TEST_LAUNCHED", bootstrap);
        run(self.tally, &format!("{SUITE} {}", script.replace('-', " ")), &mut command)
    }

    fn example(&mut self, script: &str, program: &Path, how: &str, expected: &str) -> Result<()> {
        let example = program.file_name().unwrap_or_default().display();
        let name = format!("examples/{example}{how} {}", script.replace('-', " "));
        println!("\n== {name}");
        let passed = examples::prints(self.launcher(script)?.arg(program), expected)?;
        self.tally.judged(&name, passed);
        Ok(())
    }
}
