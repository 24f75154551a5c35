//! `cargo xtask bench --mpi` and `--lists`: Open MPI, NIXL and Mooncake against Ucxide.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Error, Result};

use super::install::{self, Package};
use crate::python;
use crate::workspace::Workspace;

/// The comparison that `arguments` ask for, if it is one of these. `program` is `ucxide`.
pub fn comparison(
    workspace: &Workspace,
    program: &Path,
    arguments: &[OsString],
) -> Result<Option<Command>> {
    let Some(flag) = arguments.iter().find(|it| *it == "--mpi" || *it == "--lists") else {
        return Ok(None);
    };
    let mut command = Command::new(workspace.root.join("tests/clients/isolated"));
    command.arg(install::python(workspace).map_err(Error::msg)?);
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    let scripts = workspace.root.join("benches/clients");
    if flag == "--mpi" {
        command.arg(scripts.join("compare_mpi.py"));
        command.arg("--open-mpi").arg(workspace.target.join("open-mpi"));
    } else {
        let (mooncake, folder) = match arguments.iter().any(|it| it == "--gpu") {
            true => (Package::MooncakeCuda, "mooncake-cuda"),
            false => (Package::Mooncake, "mooncake"),
        };
        Package::Nixl.provide(workspace).and(mooncake.provide(workspace)).map_err(Error::msg)?;
        let [nixl, mooncake] = ["nixl", folder].map(|folder| workspace.target.join(folder));
        let path = env::join_paths([python::for_benchmarks(workspace)?.0, nixl, mooncake])?;
        command.arg(scripts.join("compare_lists.py")).env("PYTHONPATH", path);
        command.env("UCX_PLUGIN_PATH", program.with_file_name(""));
    }
    command.arg("--ucxide").arg(program).args(arguments.iter().filter(|it| *it != flag));
    Ok(Some(command))
}
