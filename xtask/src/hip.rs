//! The suites that need a HIP runtime.

use std::path::Path;

use anyhow::Result;

use crate::packages;
use crate::prerequisites::{has_library, provide};
use crate::stage::Stage;
use crate::suite::{Needs, Suite, run};
use crate::tally::Tally;
use crate::workspace::Workspace;

/// The word for the long test.
pub const GROUP: &str = "rocm";

/// The GPU transfer tests that need nothing that is CUDA's alone.
const ANY_VENDOR: &[&str] = &[
    "busy::",
    "cancelling::",
    "capture::",
    "empty::",
    "lists::",
    "matrix::",
    "memcpy::",
    "mixes::",
    "one_process::",
    "ordering::",
    "release::",
    "settings::",
];

/// Runs them as each release that the simulator plays, then on AMD's own.
pub fn run_all(tally: &mut Tally, stage: &Stage, suites: &[Suite]) -> Result<()> {
    for suite in suites {
        let (releases, filters) = match suite.needs {
            Needs::SimulatedHip => (&["5", "6", "7"][..], &[][..]),
            _ if suite.name == "tests/gpu_transfers" => (&["5", "6", "7"][..], ANY_VENDOR),
            _ if suite.name == "tests/ucp" => (&["5", "6"][..], &["--skip", "particular::"][..]),
            _ => continue,
        };
        for release in releases {
            // For transfers, ROCm 7 differs from 6 in graph capture alone.
            let filters =
                if *release == "7" && filters == ANY_VENDOR { &["capture::"] } else { filters };
            let mut command = stage.with_simulated_hip(suite.command(), release)?;
            if suite.name == "tests/ucp" {
                // One release maps the memory, and the other stages it.
                let transports = if *release == "5" { "sm,hip" } else { "tcp,hip_copy" };
                command
                    .env("UCXIDE_TEST_TRANSPORTS", transports)
                    .env("UCXIDE_TEST_MEMORIES", "hip:0;hip:1");
                command.env("UCXIDE_TEST_MAX_SIZE", "262144").env("UCXIDE_TEST_MAX_COUNT", "50");
            }
            run(
                tally,
                &format!("{} on simulated ROCm {release}", suite.name),
                command.args(filters),
            )?;
        }
    }
    for suite in suites.iter().filter(|suite| suite.needs == Needs::RealHip) {
        match prepare() {
            Ok(()) => run(tally, &suite.name, &mut stage.with_modules(suite.command()))?,
            Err(reason) => tally.skipped(&suite.name, suite.size()?, &reason),
        }
    }
    Ok(())
}

/// Runs the suites for AMD's own runtime on ROCm 6, whose compiler knows more GPUs than Debian's. It
/// takes 450 MB.
pub fn run_long(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    suites: &[Suite],
) -> Result<()> {
    for suite in suites.iter().filter(|suite| suite.needs == Needs::RealHip) {
        let name = format!("{} on ROCm 6.3", suite.name);
        match packages::conda(workspace, "rocm", "hip-runtime-amd=6.3") {
            Ok(prefix) => {
                let mut command = stage.with_modules(suite.command());
                command.env("LD_LIBRARY_PATH", prefix.join("lib"));
                run(tally, &name, command.env("UCXIDE_TEST_GFX", "gfx90a,gfx942,gfx1100"))?;
            }
            Err(reason) => tally.skipped(&name, suite.size()?, &reason),
        }
    }
    Ok(())
}

/// Prepares for the suites that load AMD's own runtime, or says why they cannot run.
fn prepare() -> Result<(), String> {
    provide("a HIP runtime", "libamdhip64-5", || {
        has_library("libamdhip64.so") || Path::new("/opt/rocm/lib/libamdhip64.so").exists()
    })
}
