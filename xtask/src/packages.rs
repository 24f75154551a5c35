//! Packages from conda-forge and PyPI, installed in the target directory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::prerequisites::{silent, succeeds};
use crate::workspace::Workspace;

/// The folder `name` in the target directory, which `install` fills unless it already holds
/// `contents`. An installation that was interrupted, or is of other versions, starts afresh.
pub fn folder(
    workspace: &Workspace,
    name: &str,
    contents: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf, String> {
    let folder = workspace.target.join(name);
    let stamp = folder.join("installed-by-xtask");
    let provide = || -> Result<()> {
        fs::create_dir_all(&workspace.target)?;
        let lock = File::create(folder.with_extension("lock"))?;
        lock.lock()?;
        if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == contents) {
            eprintln!("installing {contents} in {}", folder.display());
            // conda refuses a folder that exists.
            fs::remove_dir(workspace.fresh_directory(name)?)?;
            install(&folder)?;
            fs::write(&stamp, contents)?;
        }
        Ok(())
    };
    provide().map_err(|error| format!("needs {contents}: {error:#}"))?;
    Ok(folder)
}

/// The prefix of an environment with conda-forge's `packages`, which spaces separate.
pub fn conda(workspace: &Workspace, name: &str, packages: &str) -> Result<PathBuf, String> {
    folder(workspace, name, packages, |prefix| {
        let mut tools = ["micromamba", "mamba", "conda"].into_iter();
        let tool = tools.find(|tool| succeeds(silent(&format!("{tool} --version"))));
        let mut create = Command::new(tool.context("none of micromamba, mamba and conda is here")?);
        create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
        run(create.arg("--prefix").arg(prefix).args(packages.split(' ')))
    })
}

/// Has `python` install PyPI's `packages` in `folder`, without what they depend on.
pub fn pip(python: &Path, folder: &Path, packages: &str) -> Result<()> {
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "install", "--no-deps", "--no-compile", "--target"]).arg(folder);
    run(pip.args(packages.split(' ')))
}

/// Runs a step of an installation, and shows its output only if it fails.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        eprint!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(())
}
