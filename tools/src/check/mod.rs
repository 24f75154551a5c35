//! `ucxide check`: every transport's contracts, then every operation between two processes.

mod atomics;
mod case;
mod exchange;
mod module;
mod report;
mod route;
mod shape;
mod watchdog;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use indicatif::ProgressBar;
use uct::conformance;
use ucxide::{Context, Memory, Settings};

use crate::inventory::{Inventory, Transport};
use crate::partner::{self, Link, Override};
use crate::terminal;
use case::{Case, Operation};
use exchange::Exchange;
pub use exchange::follow;
use report::{Outcome, Report};
use route::Route;
use watchdog::Watchdog;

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

struct Checker {
    report: Report,
    bar: ProgressBar,
    watchdog: Watchdog,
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

    let bar = terminal::progress(inventory.transports.len() + routes.len() * Operation::ALL.len());
    let report = Report::new(json, bar.clone());
    let mut checker = Checker { report, bar, watchdog: Watchdog::start()? };
    for module in &inventory.absent_modules {
        checker.report.add(&module.name, "module", Outcome::Skipped(module.reason.clone()))?;
    }
    for transport in &inventory.transports {
        checker.begin(format!("{}: conformance", transport.name()));
        let outcome = conform(&inventory, transport, &settings);
        checker.end(transport.name(), "conformance", outcome)?;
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

fn conform(inventory: &Inventory, transport: &Transport, settings: &Settings) -> Outcome {
    match transport.allowed.then(|| transport.devices()) {
        None => return Outcome::Skipped("UCX_TLS leaves it out".into()),
        Some(Err(error)) if error.kind() == uct::ErrorKind::NoDevice => {
            return Outcome::Skipped(error.to_string());
        }
        Some(Err(error)) => return Outcome::Failed(error.to_string()),
        Some(Ok(_)) => {}
    }
    let report = conformance::run(&inventory.registry, transport.name(), settings);
    let failures: Vec<String> =
        report.failures().map(|case| format!("{}: {}", case.name, case.outcome)).collect();
    match report.passed() {
        _ if !failures.is_empty() => Outcome::Failed(failures.join("; ")),
        0 => Outcome::Skipped("no case of the kit applies".into()),
        passed => Outcome::Passed(format!("{passed} cases")),
    }
}

impl Checker {
    fn begin(&self, step: String) {
        self.bar.set_message(step.clone());
        self.watchdog.feed(step);
    }

    fn end(&mut self, subject: &str, check: &str, outcome: Outcome) -> Result<()> {
        self.bar.inc(1);
        self.watchdog.rest();
        self.report.add(subject, check, outcome)
    }

    /// Checks each operation over `route`. After a failure the next gets a fresh second process.
    fn route(&mut self, route: &Route, local: &Override) -> Result<()> {
        let overrides: Vec<Override> =
            route.overrides().into_iter().chain([local.clone()]).collect();
        let (subject, mut left) = (route.to_string(), Operation::ALL);
        while !left.is_empty() {
            self.begin(format!("{subject}: connecting"));
            let mut printed = Ok(());
            let led = partner::lead(ROLE, &overrides, |link| {
                let (memories, mut exchange) = (link.context.memories()?, Exchange::new(link));
                while let Some((&operation, rest)) = left.split_first().filter(|_| printed.is_ok())
                {
                    let summary =
                        self.operation(link, &mut exchange, &subject, operation, &memories)?;
                    printed = self.end(&subject, operation.name(), Outcome::Passed(summary));
                    left = rest;
                }
                self.begin(format!("{subject}: closing"));
                Ok(())
            });
            printed?;
            if let Err(error) = led {
                let check = left.split_off_first().map_or("close", |operation| operation.name());
                self.end(&subject, check, Outcome::Failed(format!("{error:#}")))?;
            }
        }
        Ok(())
    }

    /// Runs every case of `operation`, and says what they covered.
    fn operation(
        &self,
        link: &Link,
        exchange: &mut Exchange<'_>,
        subject: &str,
        operation: Operation,
        memories: &[Memory],
    ) -> Result<String> {
        let (pairs, mut cases, mut longest) = (operation.pairs(memories), 0, 0);
        for &(source, sink) in &pairs {
            self.begin(format!("{subject}: {} from {source} to {sink}", operation.name()));
            for length in operation.lengths(&link.endpoint, source, sink)? {
                let led = exchange.lead(Case { operation, source, sink, length });
                led.with_context(|| format!("{length} bytes from {source} to {sink}"))?;
                longest = length.max(longest);
                cases += 1;
            }
        }
        Ok(format!("{cases} cases, {} memory pairs, up to {longest} bytes", pairs.len()))
    }
}
