//! `cargo xtask build`: the program and its modules, as configure.toml asks.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::configure::Configuration;
use crate::modules::{MODULES, Module};
use crate::workspace::{Workspace, compile, product, unless_missing};

pub struct Built {
    pub program: PathBuf,
    pub modules: Vec<(&'static Module, PathBuf)>,
}

/// Reports on stderr, so that the output of `cargo xtask run` is the program's alone.
pub fn build(workspace: &Workspace) -> Result<Built> {
    let configuration = Configuration::read(&workspace.root)?;
    let mut decisions = Vec::new();
    eprintln!("host, tcp: yes (always built in)");
    for module in MODULES {
        let (wanted, reason) = module.decide(configuration.wish(module.name))?;
        eprintln!("{}: {} ({reason})", module.name, if wanted { "yes" } else { "no" });
        decisions.push((module, wanted));
    }
    for (name, value) in &configuration.defaults {
        eprintln!("site default: {name}={value}");
    }

    let release = |arguments: &str, target: &str| -> Result<PathBuf> {
        let mut cargo = workspace.cargo(arguments);
        // Left unset when empty, so that a plain `cargo build --release` shares what is compiled.
        if !configuration.defaults.is_empty() {
            cargo.env("UCXIDE_SITE_DEFAULTS", configuration.site_defaults());
        }
        Ok(product(&compile(cargo.arg("--release"))?, target)?.to_owned())
    };
    let program = release("build --package ucxide-cli", "ucxide")?;
    eprintln!("built {}", program.display());

    let mut modules = Vec::new();
    for (module, wanted) in decisions {
        if wanted {
            // A library that is also built as an rlib gets no link-time optimisation.
            let arguments = format!("rustc --package {} --crate-type cdylib", module.package());
            let library = release(&arguments, &module.library())?;
            eprintln!("built {}", library.display());
            modules.push((module, library));
        } else {
            // The program would load what an earlier build left beside it.
            let stale = program.with_file_name(module.file_name());
            unless_missing(fs::remove_file(&stale))
                .with_context(|| format!("cannot remove {}", stale.display()))?;
        }
    }
    Ok(Built { program, modules })
}

/// Builds the comparison with UCX, beside the program that it runs.
pub fn comparison(workspace: &Workspace) -> Result<PathBuf> {
    let built =
        compile(&mut workspace.cargo("build --release --package ucxide-benches --bin compare"))?;
    Ok(product(&built, "compare")?.to_owned())
}
