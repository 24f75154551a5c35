//! Finding or installing the UCX that `cargo xtask bench` compares with.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail};

use crate::prerequisites::succeeds;
use crate::workspace::Workspace;

const VERSION: &str = "1.22";

/// The arguments of the comparison, with `--ucx` added if they need it.
pub fn complete(workspace: &Workspace, arguments: &[OsString]) -> Result<Vec<OsString>> {
    let has = |flag: &str| {
        arguments.iter().any(|argument| argument.to_string_lossy().split('=').next() == Some(flag))
    };
    let mut complete = arguments.to_vec();
    if !["--ucx", "--help", "-h"].into_iter().any(has) {
        complete.splice(..0, ["--ucx".into(), perftest(workspace, has("--gpu"))?.into()]);
    }
    Ok(complete)
}

/// The makers' wheel has CUDA and no verbs. conda-forge's build has verbs, and needs a CUDA runtime
/// from elsewhere.
fn perftest(workspace: &Workspace, gpu: bool) -> Result<PathBuf> {
    let (conda, wheel) = (workspace.target.join("ucx-conda"), workspace.target.join("ucx-wheel"));
    let mut installers = Vec::new();
    for tool in ["micromamba", "mamba", "conda"].into_iter().filter(|_| !gpu) {
        let mut create = Command::new(tool);
        create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
        create.arg("--prefix").arg(&conda).arg(format!("ucx={VERSION}"));
        installers.push((create, conda.join("bin")));
    }
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target"]).arg(&wheel);
    pip.arg(format!("libucx-cu13=={VERSION}.0"));
    installers.push((pip, wheel.join("libucx/bin")));

    let path = env::var_os("PATH").unwrap_or_default();
    let installed = installers.iter().map(|(_, folder)| folder.clone());
    if let Some(found) = env::split_paths(&path).chain(installed).find_map(|folder| within(&folder))
    {
        return Ok(found);
    }
    eprintln!("installing UCX {VERSION} in {}", workspace.target.display());
    for (mut installer, folder) in installers {
        installer.stdout(std::io::stderr());
        if succeeds(installer) {
            // A wheel need not mark its programs as such.
            for program in ["ucx_info", "ucx_perftest"] {
                fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o755))?;
            }
            if let Some(found) = within(&folder) {
                return Ok(found);
            }
        }
    }
    bail!("UCX {VERSION} cannot be installed by micromamba, conda or pip: name one with --ucx")
}

/// The perftest in `folder`, if that holds the right version of UCX.
fn within(folder: &Path) -> Option<PathBuf> {
    let mut info = Command::new(folder.join("ucx_info"));
    let output = info.arg("-v").env("LD_LIBRARY_PATH", folder.join("../lib")).output().ok()?;
    let right =
        String::from_utf8_lossy(&output.stdout).contains(&format!("Library version: {VERSION}."));
    Some(folder.join("ucx_perftest")).filter(|perftest| right && perftest.exists())
}
