//! The cargo workspace: where it is, and what cargo builds in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Workspace {
    pub root: PathBuf,
    /// Cargo's target directory, wherever the user has put it.
    pub target: PathBuf,
}

/// One target that cargo built.
pub struct Artifact {
    /// The name of the target.
    pub name: String,
    /// The directory of its package.
    pub package: PathBuf,
    /// The program or shared library.
    pub path: PathBuf,
    /// Whether it is a test program, of any kind.
    pub is_test: bool,
    pub is_integration_test: bool,
}

impl Workspace {
    pub fn find() -> Result<Self> {
        let output = stdout_of(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_str(&output)?;
        let path = |key| metadata[key].as_str().map(PathBuf::from).context("odd cargo metadata");
        Ok(Self { root: path("workspace_root")?, target: path("target_directory")? })
    }

    /// A cargo command with these arguments, separated by spaces.
    pub fn cargo(&self, arguments: &str) -> Command {
        let mut command = cargo();
        command.current_dir(&self.root).args(arguments.split(' '));
        command
    }

    /// What `cargo metadata` says with these flags.
    pub fn metadata(&self, flags: &str) -> Result<Value> {
        let mut cargo = self.cargo(&format!("metadata --format-version=1 {flags}"));
        Ok(serde_json::from_str(&stdout_of(&mut cargo)?)?)
    }

    /// An empty directory in the target directory.
    pub fn fresh_directory(&self, name: &str) -> Result<PathBuf> {
        let directory = self.target.join(name);
        unless_missing(fs::remove_dir_all(&directory))
            .and_then(|()| fs::create_dir_all(&directory))
            .with_context(|| format!("cannot make {}", directory.display()))?;
        Ok(directory)
    }
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Runs a cargo command that builds, and returns the programs and shared libraries it made.
pub fn compile(command: &mut Command) -> Result<Vec<Artifact>> {
    let messages = stdout_of(command.arg("--message-format=json-render-diagnostics"))?;
    Ok(messages.lines().filter_map(artifact).collect())
}

fn artifact(message: &str) -> Option<Artifact> {
    let message: Value = serde_json::from_str(message).ok()?;
    let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
    let path = message["executable"].as_str().or(files.find(|file| file.ends_with(".so")))?;
    Some(Artifact {
        name: message["target"]["name"].as_str()?.to_owned(),
        package: Path::new(message["manifest_path"].as_str()?).parent()?.to_owned(),
        path: path.into(),
        is_test: message["profile"]["test"].as_bool()?,
        is_integration_test: message["target"]["kind"][0] == "test",
    })
}

/// The program or shared library of the target called `name`.
pub fn product<'a>(artifacts: &'a [Artifact], name: &str) -> Result<&'a Path> {
    let found = artifacts.iter().find(|artifact| artifact.name == name && !artifact.is_test);
    found.map(|artifact| &*artifact.path).with_context(|| format!("cargo did not build {name}"))
}

/// Runs a command to success, and returns what it printed. Its errors go to the user.
pub fn stdout_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Copies a file, making the directories above its new place.
pub fn place(from: &Path, to: &Path) -> Result<()> {
    (to.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::copy(from, to).map(drop))
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// The result of a removal, for which nothing to remove is success.
pub fn unless_missing(removal: io::Result<()>) -> io::Result<()> {
    removal
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
