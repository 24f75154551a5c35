//! `cargo xtask install`: lays out what was built under a prefix.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::build::{LIBUCP_PACKAGE, LIBUCP_PLACE, build_with};
use crate::licences;
use crate::modules::MODULES;
use crate::workspace::{Workspace, stdout_of, unless_missing};

const COMPLETIONS: &[(&str, &str)] = &[
    ("bash", "share/bash-completion/completions/ucxide"),
    ("fish", "share/fish/vendor_completions.d/ucxide.fish"),
    ("zsh", "share/zsh/site-functions/_ucxide"),
];
const DOCUMENTS: &str = "share/doc/ucxide";
const PROGRAM_MODE: u32 = 0o755;
const DATA_MODE: u32 = 0o644;

pub fn install(workspace: &Workspace, profile: &str, prefix: &Path) -> Result<()> {
    // A prefix that is closed to the user should be refused before the minutes of building.
    let bin = prefix.join("bin");
    let trial = bin.join("ucxide.draft");
    fs::create_dir_all(&bin)
        .and_then(|()| fs::write(&trial, ""))
        .and_then(|()| fs::remove_file(&trial))
        .with_context(|| format!("cannot write to {}", bin.display()))?;
    let built = build_with(workspace, profile)?;

    copy(&built.program, &bin.join("ucxide"), PROGRAM_MODE)?;
    copy(&built.libucp, &prefix.join(LIBUCP_PLACE), PROGRAM_MODE)?;
    for module in MODULES {
        let place = prefix.join("lib/ucxide").join(module.file_name());
        match built.modules.iter().find(|(built, _)| built.name == module.name) {
            Some((_, library)) => copy(library, &place, PROGRAM_MODE)?,
            // The program would load what an earlier installation left.
            None => unless_missing(fs::remove_file(&place))
                .with_context(|| format!("cannot remove {}", place.display()))?,
        }
    }
    let header = workspace.root.join("uct/include/uct.h");
    copy(&header, &prefix.join("include/ucxide/uct.h"), DATA_MODE)?;

    let settings = prefix.join("etc/ucx/ucx.conf");
    // Whatever is there is the user's or UCX's, a link that leads nowhere included.
    if settings.symlink_metadata().is_ok() {
        eprintln!("kept {}", settings.display());
    } else {
        write(include_bytes!("ucx.conf"), &settings, DATA_MODE)?;
    }

    for (shell, place) in COMPLETIONS {
        let script = stdout_of(Command::new(&built.program).args(["completions", shell]))?;
        write(script.as_bytes(), &prefix.join(place), DATA_MODE)?;
    }

    let documents = prefix.join(DOCUMENTS);
    for file in ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace.root.join(file), &documents.join(file), DATA_MODE)?;
    }
    for page in fs::read_dir(workspace.root.join("docs"))? {
        let page = page?;
        if page.file_type()?.is_file() {
            copy(&page.path(), &documents.join("docs").join(page.file_name()), DATA_MODE)?;
        }
    }
    let modules = built.modules.iter().map(|(module, _)| module.package());
    let packages: Vec<String> =
        modules.chain(["ucxide-cli".into(), LIBUCP_PACKAGE.into()]).collect();
    let notices = licences::of_dependencies(workspace, &packages)?;
    write(notices.as_bytes(), &documents.join("LICENSE-THIRD-PARTY"), DATA_MODE)
}

fn copy(from: &Path, to: &Path, mode: u32) -> Result<()> {
    write(&fs::read(from).with_context(|| format!("cannot read {}", from.display()))?, to, mode)
}

/// Replaces a file in one step, so that a process that has the old one mapped runs on unharmed.
fn write(bytes: &[u8], to: &Path, mode: u32) -> Result<()> {
    let draft = to.with_added_extension("draft");
    (to.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(&draft, bytes))
        .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(mode)))
        .and_then(|()| fs::rename(&draft, to))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", to.display()))
}
