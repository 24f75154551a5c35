//! The licences of the crates that are linked into what is installed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::workspace::{Workspace, stdout_of};

const FILE_STARTS: &[&str] = &["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// The licence texts of all that `packages` depend on. Each stands once, below its crates' names.
pub fn of_dependencies(workspace: &Workspace, packages: &[String]) -> Result<String> {
    let mut tree = workspace.cargo("tree --edges normal,no-proc-macro --prefix none --color never");
    let tree = stdout_of(tree.args(packages.iter().flat_map(|name| ["--package", name])))?;
    let linked: BTreeSet<&str> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();

    let mut texts = BTreeMap::<String, Vec<String>>::new();
    let metadata = workspace.metadata("--filter-platform=host-tuple")?;
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let field = |key| package[key].as_str().unwrap_or_default();
        // The workspace's own crates have their path after this, and so match no line.
        let name = format!("{} v{}", field("name"), field("version"));
        if linked.contains(&*name) {
            let folder = Path::new(field("manifest_path")).with_file_name("");
            let found = texts_in(&folder).with_context(|| format!("cannot read {name}"))?;
            let none = found.is_empty().then(|| "These crates hold no licence file.".into());
            for text in found.into_iter().chain(none) {
                texts.entry(text).or_default().push(format!("{name}: {}", field("license")));
            }
        }
    }
    let rule = "=".repeat(80);
    let section = |(text, crates): (String, Vec<String>)| {
        format!("{rule}\n{}\n{rule}\n\n{text}\n\n", crates.join("\n"))
    };
    Ok(texts.into_iter().map(section).collect())
}

fn texts_in(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if FILE_STARTS.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).trim_end().to_owned());
        }
    }
    Ok(texts)
}
