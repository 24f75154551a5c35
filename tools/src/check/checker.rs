//! Runs one check after another, under the watchdog, and reports each.

use anyhow::{Context as _, Result};
use indicatif::ProgressBar;
use uct::conformance;
use ucxide::{Memory, Settings};

use super::ROLE;
use super::case::{Case, Operation};
use super::exchange::Exchange;
use super::report::{Outcome, Report};
use super::route::Route;
use super::watchdog::Watchdog;
use crate::inventory::{Inventory, Transport};
use crate::partner::{self, Link, Override};
use crate::terminal;

pub struct Checker {
    pub report: Report,
    bar: ProgressBar,
    watchdog: Watchdog,
}

impl Checker {
    pub fn new(steps: usize, json: bool) -> Result<Self> {
        let bar = terminal::progress(steps);
        Ok(Self { report: Report::new(json, bar.clone()), bar, watchdog: Watchdog::start()? })
    }

    /// Runs the conformance kit on `transport`, and says whether it passed.
    pub fn transport(
        &mut self,
        inventory: &Inventory,
        transport: &Transport,
        settings: &Settings,
    ) -> Result<bool> {
        self.begin(format!("{}: conformance", transport.name()));
        let outcome = conform(inventory, transport, settings);
        let passed = matches!(outcome, Outcome::Passed(_));
        self.end(transport.name(), "conformance", outcome).map(|()| passed)
    }

    /// Shows `step` as under way, and starts the watchdog's clock for it.
    pub fn begin(&self, step: String) {
        self.bar.set_message(step.clone());
        self.watchdog.feed(step);
    }

    /// Reports how the step ended.
    pub fn end(&mut self, subject: &str, check: &str, outcome: Outcome) -> Result<()> {
        self.bar.inc(1);
        self.watchdog.rest();
        self.report.add(subject, check, outcome)
    }

    /// Checks each operation over `route`. After a failure the next gets a fresh second process.
    pub fn route(&mut self, route: &Route, local: &Override) -> Result<()> {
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
                let led = exchange.lead(Case { operation, source, sink, length, repeats: 0 });
                led.with_context(|| format!("{length} bytes from {source} to {sink}"))?;
                longest = length.max(longest);
                cases += 1;
            }
        }
        Ok(format!("{cases} cases, {} memory pairs, up to {longest} bytes", pairs.len()))
    }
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
