//! `cargo xtask build`: the program, its libucp and its modules, as configure.toml asks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::configure::Configuration;
use crate::modules::{MODULES, Module};
use crate::rdma;
use crate::workspace::{Artifact, Workspace, compile, product, unless_missing};

pub const RELEASE: &str = "release";
/// With this profile, the products are the very files that the tests run.
pub const TEST: &str = "test";

pub const LIBUCP_PACKAGE: &str = "ucxide-libucp";
pub const LIBUCP_TARGET: &str = "ucxide_libucp";
/// Its place under a prefix. Neither the linker nor the loader searches that folder, and no
/// `libucp.so` leads to it, so a program gets it only by asking.
pub const LIBUCP_PLACE: &str = "lib/ucxide/libucp.so.0";

pub struct Built {
    pub program: PathBuf,
    /// What `ucxide run` preloads.
    pub libucp: PathBuf,
    pub modules: Vec<(&'static Module, PathBuf)>,
}

pub fn build(workspace: &Workspace) -> Result<Built> {
    build_with(workspace, RELEASE)
}

/// Reports on stderr, so that the output of `cargo xtask run` is the program's alone.
pub fn build_with(workspace: &Workspace, profile: &str) -> Result<Built> {
    let configuration = Configuration::read(&workspace.root)?;
    let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
    eprintln!("host, tcp: yes (always built in)");
    for module in MODULES {
        let (yes, reason) = module.decide(configuration.wish(module.name))?;
        eprintln!("{}: {} ({reason})", module.name, if yes { "yes" } else { "no" });
        if yes { &mut wanted } else { &mut unwanted }.push(module);
    }
    let tested = (profile == TEST).then(|| for_tests(workspace)).transpose()?;
    for (name, value) in &configuration.defaults {
        let remark = if tested.is_some() { " (left out of the test profile)" } else { "" };
        eprintln!("site default: {name}={value}{remark}");
    }

    let make = |arguments: &str, target: &str| -> Result<PathBuf> {
        let mut cargo = configured_cargo(workspace, &configuration, arguments);
        let path = match &tested {
            Some(artifacts) => product(artifacts, target)?.to_owned(),
            None => product(&compile(cargo.args(["--profile", profile]))?, target)?.to_owned(),
        };
        eprintln!("built {}", path.display());
        Ok(path)
    };
    let program = make("build --package ucxide-cli", "ucxide")?;
    let libucp = make(&format!("build --package {LIBUCP_PACKAGE}"), LIBUCP_TARGET)?;
    let mut modules = Vec::new();
    for module in wanted {
        // A library that is also built as an rlib gets no link-time optimisation.
        let arguments = format!("rustc --package {} --crate-type cdylib", module.package());
        modules.push((module, make(&arguments, &module.library())?));
    }
    remove_stale(&program, &unwanted)?;
    Ok(Built { program, libucp, modules })
}

/// Builds only what `ucxide demo` uses here, since a newcomer would wait minutes for a release build.
/// The demo's time goes to long copies, so only the crate that makes those is fully optimised.
pub fn for_demo(workspace: &Workspace) -> Result<PathBuf> {
    let configuration = Configuration::read(&workspace.root)?;
    let (mut arguments, mut unwanted) = ("build --package ucxide-cli".to_owned(), Vec::new());
    for module in MODULES {
        if !module.decide(configuration.wish(module.name))?.0 {
            unwanted.push(module);
        } else if module.has_gpu() {
            arguments += &format!(" --package {}", module.package());
        }
    }
    eprintln!("building for the demo alone, with modules only for the GPUs that are here");
    let mut cargo = configured_cargo(workspace, &configuration, &arguments);
    for setting in ["opt-level=3", "debug-assertions=false"] {
        cargo.arg(format!("--config=profile.dev.package.ucxide-ucs.{setting}"));
    }
    let program = product(&compile(cargo.env("CARGO_INCREMENTAL", "0"))?, "ucxide")?.to_owned();
    remove_stale(&program, &unwanted)?;
    Ok(program)
}

fn configured_cargo(
    workspace: &Workspace,
    configuration: &Configuration,
    arguments: &str,
) -> Command {
    let mut cargo = workspace.cargo(arguments);
    // Left unset when empty, so that a plain `cargo build --release` shares what is compiled.
    if !configuration.defaults.is_empty() {
        cargo.env("UCXIDE_SITE_DEFAULTS", configuration.site_defaults());
    }
    cargo
}

/// Removes the `unwanted` modules from beside `program`, which loads any that it finds there.
fn remove_stale(program: &Path, unwanted: &[&Module]) -> Result<()> {
    unwanted.iter().try_for_each(|module| {
        let stale = program.with_file_name(module.file_name());
        unless_missing(fs::remove_file(&stale))
            .with_context(|| format!("cannot remove {}", stale.display()))
    })
}

/// Builds all that the tests need. A smaller selection would turn on other features of the
/// dependencies, and so compile them again.
pub fn for_tests(workspace: &Workspace) -> Result<Vec<Artifact>> {
    let packages = rdma::buildable_packages();
    let everything = format!("build {packages} --profile {TEST} --lib --bins --tests --examples");
    compile(&mut workspace.cargo(&everything))
}

/// Builds the loom models, which are a workspace of their own.
pub fn loom_models(workspace: &Workspace) -> Result<Vec<Artifact>> {
    let mut cargo = workspace.cargo("test --no-run --manifest-path tests/loom/Cargo.toml");
    compile(cargo.arg("--target-dir").arg(&workspace.target))
}

/// Builds the comparison with UCX, beside the program that it runs.
pub fn comparison(workspace: &Workspace) -> Result<PathBuf> {
    let built =
        compile(&mut workspace.cargo("build --release --package ucxide-benches --bin compare"))?;
    Ok(product(&built, "compare")?.to_owned())
}
