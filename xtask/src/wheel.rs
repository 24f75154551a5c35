//! `cargo xtask wheel`: the Python package, with the command, the modules and libucp inside it.

use std::env::{self, consts::ARCH};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use toml::de::DeTable;

use crate::build::{self, LIBUCP_PACKAGE, LIBUCP_PLACE, RELEASE};
use crate::configure::Configuration;
use crate::install::install;
use crate::licences;
use crate::modules::MODULES;
use crate::workspace::{Workspace, compile, place, product, stdout_of};

pub const PACKAGE: &str = "ucxide-python";
pub const TARGET: &str = "ucxide_python";

/// The interpreter that zips a wheel. Any of 3.10 or later makes the same one.
pub fn interpreter() -> OsString {
    env::var_os("PYTHON").unwrap_or("python3".into())
}

/// Makes the wheel alone in target/dist, and returns its path.
pub fn wheel(workspace: &Workspace, profile: &str) -> Result<PathBuf> {
    let prefix = workspace.fresh_directory("dist/wheel-stage")?;
    install(workspace, profile, &prefix)?;
    let wheel = of_installation(workspace, profile, &prefix, &workspace.target.join("dist"))?;
    fs::remove_dir_all(&prefix)?;
    Ok(wheel)
}

/// Builds the extension, and makes a wheel in `folder` of it and of what is installed at `prefix`.
pub fn of_installation(
    workspace: &Workspace,
    profile: &str,
    prefix: &Path,
    folder: &Path,
) -> Result<PathBuf> {
    let artifacts = if profile == build::TEST {
        build::for_tests(workspace)?
    } else {
        let mut cargo = workspace.cargo(&format!("build --package {PACKAGE} --profile {profile}"));
        let configuration = Configuration::read(&workspace.root)?;
        if !configuration.defaults.is_empty() {
            cargo.env("UCXIDE_SITE_DEFAULTS", configuration.site_defaults());
        }
        compile(&mut cargo)?
    };
    let contents = Contents { extension: product(&artifacts, TARGET)?, prefix, profile };
    contents.pack(workspace, Command::new(interpreter()), folder)
}

/// Lays out the importable package `ucxide` in `folder`, without the command and the modules.
pub fn lay_out_package(workspace: &Workspace, extension: &Path, folder: &Path) -> Result<()> {
    for source in fs::read_dir(workspace.root.join("bindings/python/ucxide"))? {
        let source = source?;
        if source.file_type()?.is_file() {
            place(&source.path(), &folder.join("ucxide").join(source.file_name()))?;
        }
    }
    place(extension, &folder.join("ucxide/_native.abi3.so"))
}

/// The files that have been built for a wheel.
pub struct Contents<'a> {
    pub extension: &'a Path,
    /// Holds `bin/ucxide` and `lib/ucxide`.
    pub prefix: &'a Path,
    pub profile: &'a str,
}

impl Contents<'_> {
    /// Has `python` make the wheel in `folder`, and returns its path.
    pub fn pack(
        &self,
        workspace: &Workspace,
        mut python: Command,
        folder: &Path,
    ) -> Result<PathBuf> {
        let (version, level) = match self.profile {
            RELEASE => (env!("CARGO_PKG_VERSION").into(), "9"),
            other => (format!("{}+{}", env!("CARGO_PKG_VERSION"), other.replace('-', ".")), "1"),
        };
        let tag = format!("cp310-abi3-linux_{ARCH}");
        let wheel = folder.join(format!("ucxide-{version}-{tag}.whl"));
        let layout = workspace.fresh_directory(&format!("wheel-{}", std::process::id()))?;

        lay_out_package(workspace, self.extension, &layout)?;
        let mut files = vec!["bin/ucxide".to_owned(), LIBUCP_PLACE.into()];
        let mut packages = vec![PACKAGE.to_owned(), "ucxide-cli".into(), LIBUCP_PACKAGE.into()];
        for module in MODULES {
            let file = format!("lib/ucxide/{}", module.file_name());
            if self.prefix.join(&file).exists() {
                files.push(file);
                packages.push(module.package());
            }
        }
        for file in files {
            place(&self.prefix.join(&file), &layout.join("ucxide").join(&file))?;
        }

        let information = layout.join(format!("ucxide-{version}.dist-info"));
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            place(&workspace.root.join(licence), &information.join("licenses").join(licence))?;
        }
        let notices = licences::of_dependencies(workspace, &packages)?;
        fs::write(information.join("licenses/LICENSE-THIRD-PARTY"), notices)?;
        write_metadata(workspace, &information, &version, &tag)?;

        python.arg(workspace.root.join("bindings/python/backend/pack_wheel.py"));
        stdout_of(python.arg(&layout).arg(&wheel).arg(level))?;
        fs::remove_dir_all(&layout)?;
        Ok(wheel)
    }
}

fn write_metadata(workspace: &Workspace, folder: &Path, version: &str, tag: &str) -> Result<()> {
    let text = fs::read_to_string(workspace.root.join("pyproject.toml"))?;
    let document = DeTable::parse(&text).context("cannot read pyproject.toml")?;
    let key = |path: &str| {
        let project = document.get_ref().get("project");
        let value = path.split('.').fold(project, |table, key| table?.get_ref().get(key));
        let value = value.and_then(|value| value.get_ref().as_str());
        value.with_context(|| format!("pyproject.toml has no project.{path}"))
    };
    let metadata = format!(
        "Metadata-Version: 2.4\nName: {}\nVersion: {version}\nSummary: {}\nRequires-Python: {}\n\
         License-Expression: {}\nLicense-File: LICENSE-APACHE\nLicense-File: LICENSE-MIT\n\
         License-File: LICENSE-THIRD-PARTY\nDescription-Content-Type: text/markdown\n\n{}",
        key("name")?,
        key("description")?,
        key("requires-python")?,
        key("license")?,
        fs::read_to_string(workspace.root.join(key("readme")?))?,
    );
    fs::write(folder.join("METADATA"), metadata)?;
    let wheel =
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n");
    fs::write(folder.join("WHEEL"), wheel)?;
    let scripts = format!("[console_scripts]\nucxide = {}\n", key("scripts.ucxide")?);
    Ok(fs::write(folder.join("entry_points.txt"), scripts)?)
}
