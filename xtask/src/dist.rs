//! `cargo xtask dist` and `cargo xtask package`: what a release hands out.

use std::env::consts::{ARCH, OS};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};

use crate::build::RELEASE;
use crate::install::install;
use crate::workspace::{Workspace, stdout_of};

/// Makes a tarball of an installation, and returns its path.
pub fn dist(workspace: &Workspace, profile: &str) -> Result<PathBuf> {
    let suffix = if profile == RELEASE { String::new() } else { format!("-{profile}") };
    let name = format!("ucxide-{}-{ARCH}-{OS}{suffix}", env!("CARGO_PKG_VERSION"));
    let stage = workspace.fresh_directory("dist/stage")?;
    install(workspace, profile, &stage.join(&name))?;

    let file = format!("{name}.tar.gz");
    let mut tar = Command::new("tar");
    // The builder's account and umask mean nothing where the tarball is unpacked.
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=rX"]);
    stdout_of(tar.current_dir(&stage).args(["--create", "--gzip", "--file", &file, &name]))?;

    let tarball = stage.with_file_name(&file);
    fs::rename(stage.join(&file), &tarball)
        .and_then(|()| fs::remove_dir_all(&stage))
        .with_context(|| format!("cannot write {}", tarball.display()))?;
    Ok(tarball)
}

/// Runs `cargo package --workspace` on the crates that are published. Left to itself, cargo takes
/// the others too, and then looks on crates.io for those of them that depend on each other.
/// Returns the folder that holds the packages.
pub fn package(workspace: &Workspace, arguments: &[OsString]) -> Result<PathBuf> {
    // Cargo serves the packages to each other as a registry in the target directory, and trusts what
    // it once unpacked from there. Under a name used before, it would verify an earlier run's code.
    let run = UNIX_EPOCH.elapsed()?.as_millis().to_string();
    let target = workspace.fresh_directory("packaging")?.join(run);
    let metadata = workspace.metadata("--no-deps")?;
    let mut cargo = workspace.cargo("package --workspace --target-dir");
    cargo.arg(&target);
    for member in metadata["packages"].as_array().into_iter().flatten() {
        if member["publish"].as_array().is_some_and(Vec::is_empty) {
            cargo.arg("--exclude").args(member["name"].as_str());
        }
    }
    let status = cargo.args(arguments).status().context("cannot run cargo")?;
    ensure!(status.success(), "cargo package failed ({status})");
    Ok(target.join("package"))
}
