//! `cargo xtask test`: every suite, each with what it needs.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::examples::{self, EXAMPLES};
use crate::modules::MODULES;
use crate::suite::{Needs, Suite, size, watch};
use crate::tally::Tally;
use crate::workspace::{Artifact, Workspace, place, product};
use crate::{build, jobs, prerequisites, rdma, valgrind};

const DOC_TESTS: &str = "doc tests";
pub const VALGRIND: &str = "valgrind";
const EXAMPLE_RUNS: &str = "examples";
/// The GPU transfer tests that need nothing that is CUDA's alone.
const ANY_VENDOR: &[&str] = &[
    "cancelling::",
    "empty::",
    "lists::",
    "matrix::",
    "mixes::",
    "one_process::",
    "ordering::",
    "release::",
    "settings::",
];

/// Runs the suites that have `word` in their name.
pub fn test(workspace: &Workspace, word: &str) -> Result<ExitCode> {
    let namespaces = prerequisites::network_namespaces();
    let (guest, packages) = (rdma::prepare(), rdma::buildable_packages());
    let artifacts = build::for_tests(workspace)?;
    let stage = Stage::new(workspace, &artifacts)?;
    let mut suites = Suite::all(workspace, &artifacts);
    suites.retain(|suite| suite.name.contains(word));
    let named = DOC_TESTS.contains(word) || EXAMPLE_RUNS.contains(word);
    ensure!(!suites.is_empty() || named, "no suite has {word} in its name");
    let needing = |needs| suites.iter().filter(move |suite| suite.needs == needs);
    let mut tally = Tally::new(env::var("CI").is_ok_and(|ci| ci == "true"));

    for suite in needing(Needs::Nothing) {
        run(&mut tally, &suite.name, &mut stage.on_loopback(suite.command()))?;
    }
    if DOC_TESTS.contains(word) {
        println!("\n== {DOC_TESTS}");
        let cargo = workspace.cargo(&format!("test {packages} --doc --no-fail-fast"));
        let (succeeded, summaries) = watch(&mut stage.on_loopback(cargo))?;
        tally.ran(DOC_TESTS, succeeded, &summaries);
    }
    if EXAMPLE_RUNS.contains(word) {
        run_examples(&mut tally, &stage, &artifacts)?;
    }
    for suite in needing(Needs::AnyDriver).chain(needing(Needs::SimulatedDriver)) {
        let name = format!("{} on the simulated driver", suite.name);
        run(&mut tally, &name, &mut stage.with_simulated_driver(suite.command())?)?;
    }
    on_hip(&mut tally, &stage, &suites)?;
    under_valgrind(&mut tally, workspace, &stage, &suites, false)?;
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

    println!("\n{tally}");
    Ok(if tally.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a few tests of the host suites under memcheck, or the `whole` of them.
pub fn under_valgrind(
    tally: &mut Tally,
    workspace: &Workspace,
    stage: &Stage,
    suites: &[Suite],
    whole: bool,
) -> Result<()> {
    for suite in suites {
        let Some(arguments) = valgrind::arguments(suite, whole) else { continue };
        let name = format!("{} under {VALGRIND}", suite.name);
        if let Err(reason) = valgrind::prepare() {
            tally.skipped(&name, size(suite.command().args(arguments))?, &reason);
            continue;
        }
        let logs = workspace.fresh_directory("valgrind-logs")?;
        run(
            tally,
            &name,
            valgrind::command(&stage.on_loopback(suite.command()), &logs).args(arguments),
        )?;
        tally.judged(&format!("{name}: its reports"), valgrind::is_clean(&logs)?);
    }
    Ok(())
}

/// Runs what needs a HIP runtime: as each release that the simulator plays, then on AMD's own.
fn on_hip(tally: &mut Tally, stage: &Stage, suites: &[Suite]) -> Result<()> {
    for suite in suites {
        let (releases, filters) = match suite.needs {
            Needs::SimulatedHip => (&["5", "6", "7"][..], &[][..]),
            _ if suite.name == "tests/gpu_transfers" => (&["5", "6"][..], ANY_VENDOR),
            _ if suite.name == "tests/ucp" => (&["5", "6"][..], &["--skip", "particular::"][..]),
            _ => continue,
        };
        for release in releases {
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
        match prerequisites::hip_runtime() {
            Ok(()) => run(tally, &suite.name, &mut stage.with_modules(suite.command()))?,
            Err(reason) => tally.skipped(&suite.name, suite.size()?, &reason),
        }
    }
    Ok(())
}

/// Runs each example with host memory alone, on the simulated driver, or both.
fn run_examples(tally: &mut Tally, stage: &Stage, artifacts: &[Artifact]) -> Result<()> {
    for example in EXAMPLES {
        let program = product(artifacts, example.name)?;
        let mut on_host = stage.on_loopback(examples::command(program));
        on_host.env("UCX_MODULES", "^*");
        let on_gpu = stage.with_simulated_driver(examples::command(program))?;
        let runs =
            [("", on_host, example.on_host), (" on the simulated driver", on_gpu, example.on_gpu)];
        for (place, mut command, expected) in runs {
            let Some(expected) = expected else { continue };
            let name = format!("{EXAMPLE_RUNS}/{}{place}", example.name);
            println!("\n== {name}");
            tally.judged(&name, examples::prints(&mut command, expected)?);
        }
    }
    Ok(())
}

pub fn run(tally: &mut Tally, name: &str, command: &mut Command) -> Result<()> {
    println!("\n== {name}");
    let (succeeded, summaries) = watch(command)?;
    // Earlier summaries come from copies of the program that its tests start as peers.
    tally.ran(name, succeeded, &summaries[summaries.len().saturating_sub(1)..]);
    Ok(())
}

/// `LD_LIBRARY_PATH`, with `folders` in front.
fn library_path(folders: &[&PathBuf]) -> Result<OsString> {
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let inherited = inherited.iter().flat_map(env::split_paths);
    Ok(env::join_paths(folders.iter().copied().cloned().chain(inherited))?)
}

/// The program and its modules, laid out as when installed. In cargo's own directory the program
/// would also find the built-in plugins as modules, and whatever earlier builds left.
pub struct Stage {
    program: PathBuf,
    modules: PathBuf,
    /// Holds the simulated `libcuda.so.1` alone, away from every path that a linker searches.
    simulated_driver: PathBuf,
    /// Likewise for the simulated `libamdhip64`.
    simulated_hip: PathBuf,
}

impl Stage {
    pub fn new(workspace: &Workspace, artifacts: &[Artifact]) -> Result<Self> {
        let root = workspace.fresh_directory("test-stage")?;
        let stage = Self {
            program: root.join("bin/ucxide"),
            modules: root.join("lib/ucxide"),
            simulated_driver: root.join("sim-cuda"),
            simulated_hip: root.join("sim-hip"),
        };
        place(product(artifacts, "ucxide")?, &stage.program)?;
        for module in
            MODULES.iter().filter(|module| module.name != rdma::MODULE || rdma::probe().is_ok())
        {
            place(product(artifacts, &module.library())?, &stage.modules.join(module.file_name()))?;
        }
        place(product(artifacts, "sim_cuda")?, &stage.simulated_driver.join("libcuda.so.1"))?;
        place(product(artifacts, "sim_hip")?, &stage.simulated_hip.join("libamdhip64.so.7"))?;
        Ok(stage)
    }

    /// Keeps the user's own settings out, apart from those for logging.
    fn isolated(&self, mut command: Command) -> Command {
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("UCX_") && !name.starts_with("UCX_LOG_") {
                command.env_remove(name);
            }
        }
        command.env("UCXIDE_BIN", &self.program).env_remove("UCXIDE_SIM_CUDA");
        command
    }

    pub fn on_loopback(&self, command: Command) -> Command {
        let mut command = self.isolated(command);
        command.env("UCX_NET_DEVICES", "lo");
        command
    }

    fn with_modules(&self, command: Command) -> Command {
        let mut command = self.on_loopback(command);
        command.env("UCX_PLUGIN_PATH", &self.modules);
        command
    }

    /// Both simulators, with the GPU under test an AMD one. Length makes no difference to a vendor.
    fn with_simulated_hip(&self, command: Command, release: &str) -> Result<Command> {
        let mut command = self.with_simulated_driver(command)?;
        command
            .env("LD_LIBRARY_PATH", library_path(&[&self.simulated_hip, &self.simulated_driver])?);
        command.env("SIM_HIP_ROCM", release).env("UCXIDE_TEST_GPU", "hip");
        command.env("UCXIDE_TEST_MAX_SIZE", (4 << 20).to_string());
        Ok(command)
    }

    pub fn with_simulated_driver(&self, command: Command) -> Result<Command> {
        let path = library_path(&[&self.simulated_driver])?;
        let mut command = self.with_modules(command);
        command.env("LD_LIBRARY_PATH", path).env("UCXIDE_SIM_CUDA", &self.simulated_driver);
        Ok(command)
    }
}
