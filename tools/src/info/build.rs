//! `info -v` and `info -b`.

use std::env;

use anyhow::{Context, Result};
use serde_json::json;
use ucs::settings::{Settings, World};
use uct::Registry;

use super::{Part, field};
use crate::inventory::search_path;

pub fn version() -> Result<Part> {
    let (version, abi) = (env!("CARGO_PKG_VERSION"), uct::abi::MAJOR_VERSION);
    let program = env::current_exe().context("cannot find this program")?.display().to_string();
    Ok(Part {
        lines: vec![
            format!("# Library version: {version}"),
            format!("# Library path: {program}"),
            format!("# Plugin ABI: {abi}"),
        ],
        json: json!({ "library": version, "path": program, "plugin_abi": abi }),
    })
}

pub fn configuration(settings: &Settings) -> Result<Part> {
    let target = format!("{}-{}", env::consts::ARCH, env::consts::OS);
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    let registry = Registry::linked();
    let mut linked: Vec<&str> = registry.components().iter().map(|found| found.module()).collect();
    linked.dedup();
    let folders = search_path(settings)?;
    let site_defaults = World::current().site_defaults;
    let defaults: Vec<&str> = site_defaults.lines().collect();

    let mut lines = vec![
        field("Target", &target),
        field("Profile", profile),
        field("Linked modules", linked.join(", ")),
    ];
    lines.extend(folders.iter().map(|folder| field("Module folder", folder)));
    lines.extend(defaults.iter().map(|default| field("Site default", default)));
    let json = json!({
        "target": target,
        "profile": profile,
        "linked_modules": linked,
        "module_folders": folders,
        "site_defaults": defaults,
    });
    Ok(Part { lines, json })
}
