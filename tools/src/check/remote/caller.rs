//! `ucxide check HOST`: runs each check against a listener, and reports it.

use anyhow::{Context as _, Result, anyhow};
use serde_json::{Value, json};
use ucxide::{Memory, MemoryType};

use super::control::{Control, Lost, printable};
use super::host::{Here, Host};
use super::order::{self, Leader};
use super::{Place, pairing};
use crate::check::case::{Case, Operation, TIMED};
use crate::check::checker::Checker;
use crate::check::exchange::Exchange;
use crate::check::measurement::Measurement;
use crate::check::report::Outcome;
use crate::partner::{self, Link};

/// Checks this host against the listener at `place`, with no transfer longer than `longest`.
pub fn call(place: &Place, longest: usize, json: bool) -> Result<()> {
    let here = Here::survey()?;
    let control = Control::connect(place)?;
    let there = Host::from_json(&control.receive("host")?).ok_or_else(|| control.stranger())?;

    let lines = Line::all(&here.host, &there);
    let rails = [&here.host, &there].map(|host| host.ports.len());
    let rails = if rails.contains(&0) { 0 } else { rails[0].max(rails[1]) };
    let mut checker = Checker::new(lines.len() * (1 + rails), json)?;
    let longest_port = |host: &Host| host.ports.iter().map(String::len).max().unwrap_or(0);
    let memories = lines.iter().map(|line| line.subject("/").len()).max().unwrap_or(0);
    checker.report.widen(longest_port(&here.host) + longest_port(&there) + memories);
    checker.report.heading(format!(
        "Checking {} (here) against {} (there). Pairs are written here/there.",
        here.host.name, there.name
    ))?;
    let caller = Caller { here, there, control, lines, longest };
    match caller.check_all(&mut checker) {
        Err(error) if error.is::<Lost>() => {
            checker.end(&place.to_string(), "connection", Outcome::Failed(format!("{error:#}")))?;
        }
        checked => checked?,
    }
    checker.report.conclude()
}

struct Caller {
    here: Here,
    there: Host,
    control: Control,
    /// What is checked over each link.
    lines: Vec<Line>,
    longest: usize,
}

/// One operation between one memory of each host. Host memory stands for the heap too.
#[derive(Clone, Copy)]
struct Line {
    operation: Operation,
    ours: Memory,
    theirs: Memory,
}

/// One RDMA port of each host, by their places in the hosts' lists.
#[derive(Clone, Copy)]
struct Rail {
    ours: usize,
    theirs: usize,
}

impl Line {
    fn all(here: &Host, there: &Host) -> Vec<Self> {
        let [ours, theirs] =
            [here, there].map(|host| host.gpus.iter().map(|gpu| gpu.memory).collect::<Vec<_>>());
        let pairs = [(Memory::HOST, Memory::HOST)].into_iter().chain(pairing::gpus(&ours, &theirs));
        let lines = pairs.flat_map(|(ours, theirs)| {
            Operation::ALL.iter().map(move |&operation| Self { operation, ours, theirs })
        });
        lines.filter(|line| line.operation != Operation::Atomics || line.is_on_host()).collect()
    }

    fn subject(self, rail: &str) -> String {
        format!("{rail} {}/{}", self.ours, self.theirs)
    }

    fn is_on_host(self) -> bool {
        [self.ours, self.theirs].iter().all(|memory| memory.memory_type() == MemoryType::HOST)
    }

    /// The pairs of source and sink when `leader` starts the transfers. The last is timed.
    fn pairs(self, leader: Leader) -> Vec<(Memory, Memory)> {
        if self.is_on_host() {
            self.operation.pairs(&[Memory::HEAP, Memory::HOST])
        } else if self.operation.is_get() == (leader == Leader::Caller) {
            vec![(self.theirs, self.ours)]
        } else {
            vec![(self.ours, self.theirs)]
        }
    }
}

impl Caller {
    fn check_all(&self, checker: &mut Checker) -> Result<()> {
        let sides = [("here", &self.here.host), ("there", &self.there)];
        for (side, host) in sides {
            for gap in &host.gaps {
                let outcome = if gap.is_wanted { Outcome::Failed } else { Outcome::Skipped };
                let subject = format!("{} {side}", gap.subject);
                checker.report.add(&subject, "hardware", outcome(gap.reason.clone()))?;
            }
        }
        if let Some(error) = self.check_over(checker, None)? {
            checker.end("default", "connect", Outcome::Failed(format!("{error:#}")))?;
        }

        let (ours, theirs) = (&self.here.host.ports, &self.there.ports);
        let stranded = pairing::cover_ports(ours, theirs, |ours, theirs| {
            let rail = Some(Rail { ours, theirs });
            let Some(error) = self.check_over(checker, rail)? else { return Ok(true) };
            let reason = format!("these do not connect, so any other ports are tried: {error:#}");
            checker.report.add(&self.name(rail), "connect", Outcome::Skipped(reason))?;
            Ok(false)
        })?;
        for ((side, host), places) in sides.into_iter().zip([stranded.ours, stranded.theirs]) {
            for place in places {
                let outcome = match ours.is_empty() || theirs.is_empty() {
                    true => Outcome::Skipped("the other host has no RDMA port to use".into()),
                    false => Outcome::Failed("it connects to no port of the other host".into()),
                };
                checker.report.add(&format!("{} {side}", host.ports[place]), "connect", outcome)?;
            }
        }
        self.control.send("step", json!({ "failed": checker.report.failed() }))
    }

    fn name(&self, rail: Option<Rail>) -> String {
        rail.map_or("default".into(), |Rail { ours, theirs }| {
            format!("{}/{}", self.here.host.ports[ours], self.there.ports[theirs])
        })
    }

    /// Checks every line over `rail`, or with the user's settings. After a failure the next line
    /// gets a new link. If not even the first link connects, it gives the reason.
    fn check_over(
        &self,
        checker: &mut Checker,
        rail: Option<Rail>,
    ) -> Result<Option<anyhow::Error>> {
        let (name, mut left) = (self.name(rail), &self.lines[..]);
        while !left.is_empty() {
            checker.begin(format!("{name}: connecting"));
            let (mut connected, mut printed) = (false, Ok(()));
            let outcome = self.with_link(rail, |link| {
                connected = true;
                let mut exchange = Exchange::new(link);
                while let Some((line, rest)) = left.split_first().filter(|_| printed.is_ok()) {
                    let (subject, check) = (line.subject(&name), line.operation.name());
                    checker.begin(format!("{subject}: {check}"));
                    let outcome = self.check_line(link, &mut exchange, rail, *line)?;
                    printed = checker.end(&subject, check, outcome);
                    left = rest;
                }
                checker.begin(format!("{name}: closing"));
                Ok(())
            });
            printed?;
            let Err(error) = outcome else { continue };
            if error.is::<Lost>() {
                return Err(error);
            }
            if !connected && left.len() == self.lines.len() {
                return Ok(Some(error));
            }
            let reason = format!("{error:#}");
            match left.split_off_first() {
                Some(line) if connected => {
                    checker.end(
                        &line.subject(&name),
                        line.operation.name(),
                        Outcome::Failed(reason),
                    )?;
                }
                Some(_) => {
                    let reason = format!("{} checks are left undone: {reason}", left.len() + 1);
                    return checker.end(&name, "reconnect", Outcome::Failed(reason)).map(|()| None);
                }
                None => checker.end(&name, "close", Outcome::Failed(reason))?,
            }
        }
        Ok(None)
    }

    /// Has both sides make a context for `rail`, runs `work` on a link between those, and ends it.
    fn with_link(&self, rail: Option<Rail>, work: impl FnOnce(&Link) -> Result<()>) -> Result<()> {
        let context = self.here.context(rail.map(|rail| &*self.here.host.ports[rail.ours]))?;
        let worker = context.worker()?;
        self.control.send("step", json!({ "open": rail.map(|rail| rail.theirs) }))?;
        let address = self.control.receive("address")?;
        let outcome = (|| {
            let address = address.as_str().context("the listener has no worker")?.parse()?;
            let link = Link::new(context, worker.connect(&address)?);
            let run = || -> Result<()> {
                link.say("")?;
                link.hear()?;
                work(&link)?;
                Ok(link.endpoint.close()?)
            };
            run().inspect_err(|_| link.endpoint.abort())
        })();
        // An abort that is still to be sent leaves with the worker.
        drop(worker);
        self.control.send("close", Value::Null)?;
        let failure = self.control.receive("closed")?;
        let Some(cause) = failure["cause"].as_str().map(printable) else { return outcome };
        let failed = anyhow!("the listener failed: {cause}");
        match (outcome, failure["blames_caller"] == true) {
            (Ok(()), true) => Ok(()),
            (Ok(()), false) => Err(failed),
            (Err(error), _) if address.is_string() && !partner::blames_peer(&error) => Err(error),
            // When the link itself has broken, either side may be the one that saw why.
            (Err(error), true) => Err(anyhow!("{error:#}; the listener says: {cause}")),
            (Err(error), false) => Err(partner::with_cause(&error, failed)),
        }
    }

    /// Runs every case of `line` from each side, and says how fast the longest went and which way.
    fn check_line(
        &self,
        link: &Link,
        exchange: &mut Exchange<'_>,
        rail: Option<Rail>,
        line: Line,
    ) -> Result<Outcome> {
        let (operation, mut cases) = (line.operation, 0);
        let mut measure = |leader, side: &str| -> Result<Measurement> {
            let mut run = |case @ Case { source, sink, length, .. }| {
                cases += 1;
                order::give(link, exchange, leader, case).with_context(|| {
                    format!("{length} bytes from {source} to {sink}, begun {side}")
                })
            };
            let mut last = None;
            for (source, sink) in line.pairs(leader) {
                let lengths = operation.lengths(&link.endpoint, source, sink)?;
                for length in lengths.into_iter().filter(|&length| length <= self.longest) {
                    let case = Case { operation, source, sink, length, repeats: 0 };
                    last = Some(run(case).map(|_| case)?);
                }
            }
            let mut case = last.context("no case is short enough")?;
            if operation != Operation::Atomics {
                case.length = TIMED.min(self.longest);
            }
            Measurement::take(case, run)
        };
        let (from_here, from_there) =
            (measure(Leader::Caller, "here")?, measure(Leader::Listener, "there")?);

        let ports = match rail {
            Some(Rail { ours, theirs }) => {
                [&self.here.host.ports[ours..=ours], &self.there.ports[theirs..=theirs]]
            }
            None if from_here.is_by_rdma() || from_there.is_by_rdma() => {
                [self.here.host.ports_for(line.ours), self.there.ports_for(line.theirs)]
            }
            None => [&[][..]; 2],
        };
        let [out, back] = [&from_here, &from_there].map(|it| it.speed(operation));
        let mut detail =
            format!("{out:>12} from here, {back:>12} from there: {}", from_here.path());
        if from_there.path() != from_here.path() {
            detail += &format!(" from here, {} from there", from_there.path());
        }
        if ports.iter().any(|ports| !ports.is_empty()) {
            detail += &format!(" on {}/{}", ports[0].join("+"), ports[1].join("+"));
        }
        let figures = json!({
            "cases": cases,
            "ports": { "here": ports[0], "there": ports[1] },
            "from_here": from_here.to_json(),
            "from_there": from_there.to_json(),
        });
        Ok(Outcome::Measured(detail, figures))
    }
}
