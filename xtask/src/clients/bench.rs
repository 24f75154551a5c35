//! `cargo xtask bench --mpi` and `--nixl`: one client, on its own UCX and on Ucxide.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Error, Result};

use super::install::{self, Package};
use crate::workspace::Workspace;

/// The comparison that `arguments` ask for, if it is one of these. `program` is `ucxide`.
pub fn comparison(
    workspace: &Workspace,
    program: &Path,
    arguments: &[OsString],
) -> Result<Option<Command>> {
    let Some(flag) = arguments.iter().find(|it| *it == "--mpi" || *it == "--nixl") else {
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
        Package::Nixl.provide(workspace).map_err(Error::msg)?;
        command.arg(scripts.join("compare_nixl.py"));
        command.env("PYTHONPATH", workspace.target.join("nixl"));
    }
    command.arg("--ucxide").arg(program).args(arguments.iter().filter(|it| *it != flag));
    Ok(Some(command))
}
