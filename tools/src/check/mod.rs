//! `ucxide check`: every transport's contracts, then every operation between two processes, then
//! every pair of `gpus`. With a host, or `--listen`, the two are `remote`.

mod atomics;
mod case;
mod checker;
mod exchange;
mod gpus;
mod machine;
mod measurement;
mod module;
mod remote;
mod report;
mod route;
mod shape;
mod watchdog;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use ucs::settings::{Limit, parse};
use ucxide::{Context, Settings};

use crate::inventory::Inventory;
use crate::partner;
use case::Operation;
use checker::Checker;
pub use exchange::follow;
pub use gpus::{ISOLATED_ROLE, IsolatedOptions, lead_isolated};
use remote::Place;
use report::Outcome;
use route::Route;

/// The hidden subcommand that runs [`follow`].
pub const ROLE: &str = "check-peer";

/// The flags of `ucxide check`.
#[derive(clap::Args)]
pub struct Options {
    /// Test against the host where `ucxide check --listen` runs. The default port is 13338
    #[arg(value_name = "HOST[:PORT]", conflicts_with_all = ["listen", "module"])]
    host: Option<Place>,
    /// Serve one test from another host, on all IPv4 addresses or on this one. Port 0 means any
    #[arg(long, value_name = "ADDRESS[:PORT]", num_args = 0..=1, default_missing_value = "0.0.0.0")]
    #[arg(conflicts_with_all = ["json", "module"])]
    listen: Option<Place>,
    /// With --listen, how long to wait for the other host
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = time)]
    #[arg(requires = "listen", conflicts_with_all = ["host", "module"])]
    wait: Duration,
    /// With a host, the longest transfer. Speeds are measured at 4m, or at this if it is less
    #[arg(long, value_name = "SIZE", default_value = "64m", value_parser = size)]
    #[arg(requires = "host", conflicts_with_all = ["listen", "module"])]
    max_size: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Run only the conformance kit, on the transports of this libuct_NAME.so
    #[arg(long, value_name = "PATH")]
    module: Option<PathBuf>,
}

fn time(text: &str) -> Result<Duration> {
    match parse::time(text)? {
        Limit::Value(time) if time.as_secs() <= 24 * 3600 => Ok(time),
        _ => bail!("expected a time up to 24h"),
    }
}

fn size(text: &str) -> Result<usize> {
    match parse::size(text)? {
        Limit::Value(size @ 8..=case::LONGEST) => Ok(size),
        _ => bail!("expected a size from 8 to 64m"),
    }
}

pub fn run(Options { host, listen, wait, max_size, json, module }: Options) -> Result<()> {
    match (host, listen, module) {
        (Some(place), ..) => remote::call(&place, max_size, json),
        (_, Some(place), _) => remote::listen(&place, wait),
        (.., Some(file)) => module::check(&file, json),
        _ => check_this_host(json),
    }
}

fn check_this_host(json: bool) -> Result<()> {
    let given = Settings::load()?;
    // A bad setting is one error, and not a failure of every check.
    Context::with_settings(&given)?;
    let local = partner::within_host(&Inventory::take(&given)?);
    let settings = partner::settings_with(std::slice::from_ref(&local))?;
    let inventory = Inventory::take(&settings)?;
    let routes = Route::all(&inventory);
    let gpus = inventory.gpus();
    let paired = if routes.is_empty() { &[] } else { &gpus[..] };

    let steps = inventory.transports.len() + routes.len() * Operation::ALL.len();
    let mut checker = Checker::new(steps + gpus::steps(paired), json)?;
    checker.report.introduce(machine::describe(&inventory, &given, &gpus))?;
    for module in &inventory.absent_modules {
        checker.report.add(&module.name, "module", Outcome::Skipped(module.reason.clone()))?;
    }
    for transport in &inventory.transports {
        checker.transport(&inventory, transport, &settings)?;
    }
    for route in &routes {
        checker.route(route, &local)?;
    }
    gpus::check(&mut checker, paired, &local)?;
    if routes.is_empty() {
        let reason = "no transport that UCX_TLS allows leads to another process";
        checker.report.add("two processes", "operations", Outcome::Skipped(reason.into()))?;
    }
    checker.report.conclude()
}
