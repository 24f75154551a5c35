//! `cargo xtask dist`: the tarball and the wheel of a release.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::build::RELEASE;
use crate::install::install;
use crate::prerequisites::succeeds;
use crate::wheel;
use crate::workspace::{Workspace, stdout_of};

/// Makes a tarball of an installation and a wheel beside it, and returns the tarball's path.
pub fn dist(workspace: &Workspace, profile: &str) -> Result<PathBuf> {
    let suffix = if profile == RELEASE { String::new() } else { format!("-{profile}") };
    let name = format!("ucxide-{}-{ARCH}-{OS}{suffix}", env!("CARGO_PKG_VERSION"));
    let stage = workspace.fresh_directory("dist/stage")?;
    install(workspace, profile, &stage.join(&name))?;

    let mut python = Command::new(wheel::interpreter());
    python.args(["-c", "import zlib"]);
    if succeeds(python) {
        let folder = workspace.target.join("dist");
        let wheel = wheel::of_installation(workspace, profile, &stage.join(&name), &folder)?;
        eprintln!("made {}", wheel.display());
    } else {
        eprintln!("made no wheel: that needs python3, or an interpreter named in PYTHON");
    }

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
