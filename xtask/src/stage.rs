//! What the suites run against: the program, its libucp, its modules and the simulated drivers.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::build::{LIBUCP_PLACE, LIBUCP_TARGET};
use crate::modules::MODULES;
use crate::rdma;
use crate::workspace::{Artifact, Workspace, place, product};

/// The program and its modules, laid out as when installed. In cargo's own directory the program
/// would also find the built-in plugins as modules, and any stale module.
pub struct Stage {
    program: PathBuf,
    library: PathBuf,
    modules: PathBuf,
    /// Holds the simulated `libcuda.so.1` alone, away from every path that a linker searches.
    simulated_driver: PathBuf,
    /// Likewise for the simulated `libamdhip64` and `libibverbs`.
    simulated_hip: PathBuf,
    simulated_verbs: PathBuf,
}

impl Stage {
    pub fn new(workspace: &Workspace, artifacts: &[Artifact]) -> Result<Self> {
        let root = workspace.fresh_directory("test-stage")?;
        let stage = Self {
            program: root.join("bin/ucxide"),
            library: root.join(LIBUCP_PLACE),
            modules: root.join("lib/ucxide"),
            simulated_driver: root.join("sim-cuda"),
            simulated_hip: root.join("sim-hip"),
            simulated_verbs: root.join("sim-verbs"),
        };
        place(product(artifacts, "ucxide")?, &stage.program)?;
        place(product(artifacts, LIBUCP_TARGET)?, &stage.library)?;
        for module in
            MODULES.iter().filter(|module| module.name != rdma::MODULE || rdma::probe().is_ok())
        {
            place(product(artifacts, &module.library())?, &stage.modules.join(module.file_name()))?;
        }
        place(product(artifacts, "sim_cuda")?, &stage.simulated_driver.join("libcuda.so.1"))?;
        place(product(artifacts, "sim_hip")?, &stage.simulated_hip.join("libamdhip64.so.7"))?;
        place(product(artifacts, "sim_verbs")?, &stage.simulated_verbs.join("libibverbs.so.1"))?;
        Ok(stage)
    }

    /// The `ucxide` command. Suites find it in `UCXIDE_BIN`.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// The `libucp.so.0` that `ucxide run` preloads. Suites find it in `UCXIDE_LIBUCP`.
    pub fn library(&self) -> &Path {
        &self.library
    }

    /// Keeps the user's own settings out, apart from those for logging.
    pub fn isolated(&self, mut command: Command) -> Command {
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("UCX_") && !name.starts_with("UCX_LOG_") {
                command.env_remove(name);
            }
        }
        command.env("UCXIDE_BIN", self.program()).env("UCXIDE_LIBUCP", self.library());
        command.env_remove("UCXIDE_SIM_CUDA");
        command
    }

    pub fn on_loopback(&self, command: Command) -> Command {
        let mut command = self.isolated(command);
        command.env("UCX_NET_DEVICES", "lo");
        command
    }

    pub fn with_modules(&self, command: Command) -> Command {
        let mut command = self.on_loopback(command);
        command.env("UCX_PLUGIN_PATH", &self.modules);
        command
    }

    /// Both simulators, with the GPU under test an AMD one. Length makes no difference to a vendor.
    pub fn with_simulated_hip(&self, command: Command, release: &str) -> Result<Command> {
        let mut command = self.with_simulated_driver(command)?;
        command
            .env("LD_LIBRARY_PATH", library_path(&[&self.simulated_hip, &self.simulated_driver])?);
        command.env("SIM_HIP_ROCM", release).env("UCXIDE_TEST_GPU", "hip");
        command.env("UCXIDE_TEST_MAX_SIZE", (4 << 20).to_string());
        Ok(command)
    }

    pub fn with_simulated_verbs(&self, command: Command) -> Result<Command> {
        let mut command = self.with_simulated_driver(command)?;
        command.env(
            "LD_LIBRARY_PATH",
            library_path(&[&self.simulated_verbs, &self.simulated_driver])?,
        );
        Ok(command)
    }

    pub fn with_simulated_driver(&self, command: Command) -> Result<Command> {
        let path = library_path(&[&self.simulated_driver])?;
        let mut command = self.with_modules(command);
        command.env("LD_LIBRARY_PATH", path).env("UCXIDE_SIM_CUDA", &self.simulated_driver);
        Ok(command)
    }
}

/// `LD_LIBRARY_PATH`, with `folders` in front.
fn library_path(folders: &[&PathBuf]) -> Result<OsString> {
    let inherited = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let inherited = inherited.iter().flat_map(env::split_paths);
    Ok(env::join_paths(folders.iter().copied().cloned().chain(inherited))?)
}
