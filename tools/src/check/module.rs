//! `check --module`: the conformance kit on the transports of one file.

use std::path::{self, Path};

use anyhow::{Context as _, Result, bail, ensure};

use super::checker::Checker;
use crate::inventory::Inventory;
use crate::partner;

pub fn check(file: &Path, json: bool) -> Result<()> {
    let name = (file.file_name().and_then(|name| name.to_str()))
        .and_then(|name| name.strip_prefix("libuct_")?.strip_suffix(".so"))
        .with_context(|| {
            format!("{} is not named like a module: libuct_NAME.so", file.display())
        })?;
    let file = (file.metadata().and_then(|_| path::absolute(file)))
        .with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(
        uct::Registry::linked().components().iter().all(|component| component.module() != name),
        "a module called {name} is built into this program, so {} would never be loaded",
        file.display()
    );
    let folder = file.parent().and_then(Path::to_str).filter(|folder| !folder.contains(':'));
    let folder = folder.context("a module's folder must be named in UTF-8, with no colon")?;

    // The file is found as it would be in use, but ahead of any namesake, and no other is loaded.
    let mut overrides = vec![
        ("UCX_PLUGIN_PATH", folder.to_owned()),
        ("UCX_MODULES", name.to_owned()),
        ("UCX_TLS", "all".to_owned()),
    ];
    overrides.push(partner::within_host(&Inventory::take(&partner::settings_with(&overrides)?)?));
    let settings = partner::settings_with(&overrides)?;
    let inventory = Inventory::take(&settings)?;
    let mut failures = inventory.registry.failures().iter();
    if let Some(failure) = failures.find(|failure| failure.path.as_ref() == Some(&file)) {
        bail!("{} is not loaded: {}", file.display(), failure.reason);
    }

    let transports = inventory.transports.iter();
    let transports: Vec<_> = transports.filter(|one| one.component.module() == name).collect();
    let (mut checker, mut tested) = (Checker::new(transports.len(), json)?, false);
    for transport in transports {
        tested |= checker.transport(&inventory, transport, &settings)?;
    }
    checker.report.conclude()?;
    ensure!(tested, "no transport of {} could be tested here", file.display());
    Ok(())
}
