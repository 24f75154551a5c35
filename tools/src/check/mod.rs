//! `ucxide check`: every transport's contracts, then every operation between two processes.

mod atomics;
mod case;
mod checker;
mod exchange;
mod module;
mod report;
mod route;
mod shape;
mod watchdog;

use std::path::PathBuf;

use anyhow::Result;
use ucxide::{Context, Settings};

use crate::inventory::Inventory;
use crate::partner;
use case::Operation;
use checker::Checker;
pub use exchange::follow;
use report::Outcome;
use route::Route;

/// The hidden subcommand that runs [`follow`].
pub const ROLE: &str = "check-peer";

/// The flags of `ucxide check`.
#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Run only the conformance kit, on the transports of this libuct_NAME.so
    #[arg(long, value_name = "PATH")]
    module: Option<PathBuf>,
}

pub fn run(Options { json, module }: Options) -> Result<()> {
    if let Some(file) = module {
        return module::check(&file, json);
    }
    let settings = Settings::load()?;
    // A bad setting is one error, and not a failure of every check.
    Context::with_settings(&settings)?;
    let local = partner::within_host(&Inventory::take(&settings)?);
    let settings = partner::settings_with(std::slice::from_ref(&local))?;
    let inventory = Inventory::take(&settings)?;
    let routes = Route::all(&inventory);

    let steps = inventory.transports.len() + routes.len() * Operation::ALL.len();
    let mut checker = Checker::new(steps, json)?;
    for module in &inventory.absent_modules {
        checker.report.add(&module.name, "module", Outcome::Skipped(module.reason.clone()))?;
    }
    for transport in &inventory.transports {
        checker.transport(&inventory, transport, &settings)?;
    }
    for route in &routes {
        checker.route(route, &local)?;
    }
    if routes.is_empty() {
        let reason = "no transport that UCX_TLS allows leads to another process";
        checker.report.add("two processes", "operations", Outcome::Skipped(reason.into()))?;
    }
    checker.report.conclude()
}
