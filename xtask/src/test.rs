//! `cargo xtask test`: every suite, each with what it needs.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::modules::MODULES;
use crate::prerequisites;
use crate::suite::{Needs, Suite, watch};
use crate::tally::Tally;
use crate::workspace::{Artifact, Workspace, compile, place, product};

const DOC_TESTS: &str = "doc tests";

/// Runs the suites that have `word` in their name.
pub fn test(workspace: &Workspace, word: &str) -> Result<ExitCode> {
    let namespaces = prerequisites::network_namespaces();
    let everything = "build --workspace --profile test --lib --bins --tests --examples";
    let artifacts = compile(&mut workspace.cargo(everything))?;
    let stage = Stage::new(workspace, &artifacts)?;
    let mut suites = Suite::all(workspace, &artifacts);
    suites.retain(|suite| suite.name.contains(word));
    ensure!(!suites.is_empty() || DOC_TESTS.contains(word), "no suite has {word} in its name");
    let needing = |needs| suites.iter().filter(move |suite| suite.needs == needs);
    let mut tally = Tally::new(env::var("CI").is_ok_and(|ci| ci == "true"));

    for suite in needing(Needs::Nothing) {
        run(&mut tally, &suite.name, &mut stage.on_loopback(suite.command()))?;
    }
    if DOC_TESTS.contains(word) {
        println!("\n== {DOC_TESTS}");
        let cargo = workspace.cargo("test --workspace --doc --no-fail-fast");
        let (succeeded, summaries) = watch(&mut stage.on_loopback(cargo))?;
        tally.ran(DOC_TESTS, succeeded, &summaries);
    }
    for suite in needing(Needs::AnyDriver).chain(needing(Needs::SimulatedDriver)) {
        let name = format!("{} on the simulated driver", suite.name);
        run(&mut tally, &name, &mut stage.with_simulated_driver(suite.command())?)?;
    }
    for suite in needing(Needs::Root) {
        match &namespaces {
            Ok(()) => run(&mut tally, &suite.name, &mut stage.isolated(suite.command()))?,
            Err(reason) => tally.skipped(&suite.name, suite.size()?, reason),
        }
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

fn run(tally: &mut Tally, name: &str, command: &mut Command) -> Result<()> {
    println!("\n== {name}");
    let (succeeded, summaries) = watch(command)?;
    // Earlier summaries come from copies of the program that its tests start as peers.
    tally.ran(name, succeeded, &summaries[summaries.len().saturating_sub(1)..]);
    Ok(())
}

/// The program and its modules, laid out as when installed. In cargo's own directory the program
/// would also find the built-in plugins as modules, and whatever earlier builds left.
struct Stage {
    program: PathBuf,
    modules: PathBuf,
    /// Holds the simulated `libcuda.so.1` alone, away from every path that a linker searches.
    simulated_driver: PathBuf,
}

impl Stage {
    fn new(workspace: &Workspace, artifacts: &[Artifact]) -> Result<Self> {
        let root = workspace.fresh_directory("test-stage")?;
        let stage = Self {
            program: root.join("bin/ucxide"),
            modules: root.join("lib/ucxide"),
            simulated_driver: root.join("sim-cuda"),
        };
        place(product(artifacts, "ucxide")?, &stage.program)?;
        for module in MODULES {
            place(product(artifacts, &module.library())?, &stage.modules.join(module.file_name()))?;
        }
        place(product(artifacts, "sim_cuda")?, &stage.simulated_driver.join("libcuda.so.1"))?;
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

    fn on_loopback(&self, command: Command) -> Command {
        let mut command = self.isolated(command);
        command.env("UCX_NET_DEVICES", "lo");
        command
    }

    fn with_modules(&self, command: Command) -> Command {
        let mut command = self.on_loopback(command);
        command.env("UCX_PLUGIN_PATH", &self.modules);
        command
    }

    fn with_simulated_driver(&self, command: Command) -> Result<Command> {
        let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let inherited = inherited.iter().flat_map(env::split_paths);
        let path = env::join_paths([self.simulated_driver.clone()].into_iter().chain(inherited))?;
        let mut command = self.with_modules(command);
        command.env("LD_LIBRARY_PATH", path).env("UCXIDE_SIM_CUDA", &self.simulated_driver);
        Ok(command)
    }
}
