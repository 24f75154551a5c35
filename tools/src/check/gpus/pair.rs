//! The operations between two GPUs, and the line that reports them.

use std::fmt;

use anyhow::{Context as _, Result};
use serde_json::json;
use ucs::topology::{Distance, Topology};
use ucxide::Memory;

use crate::check::case::{Case, Operation, TIMED};
use crate::check::exchange::Exchange;
use crate::check::measurement::Measurement;
use crate::check::report::Outcome;
use crate::inventory::Gpu;
use crate::partner::Link;

/// The GPU of the process that starts each operation, and that of the other process.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub first: &'a Gpu,
    pub second: &'a Gpu,
}

/// What a pair that passed has shown. It displays as the text that [`Findings::parse`] reads.
pub struct Findings {
    cases: usize,
    send: Measurement,
    get_list: Measurement,
}

/// Runs every operation between `ours` and `theirs`, and times a send and a get of a block list.
pub fn run(
    link: &Link,
    exchange: &mut Exchange<'_>,
    ours: Memory,
    theirs: Memory,
) -> Result<Findings> {
    let case = |operation: Operation, length| {
        let (source, sink) = if operation.is_get() { (theirs, ours) } else { (ours, theirs) };
        Case { operation, source, sink, length, repeats: 0 }
    };
    let mut cases = 0;
    let mut lead = |case: Case| {
        cases += 1;
        let led = exchange.lead(case);
        led.with_context(|| format!("{} of {} bytes", case.operation.name(), case.length))
    };
    // Atomics work on host memory only.
    for &operation in Operation::ALL.iter().filter(|&&it| it != Operation::Atomics) {
        let Case { source, sink, .. } = case(operation, 0);
        for length in operation.lengths(&link.endpoint, source, sink)? {
            lead(case(operation, length))?;
        }
    }
    let send = Measurement::take(case(Operation::Tag, TIMED), &mut lead)?;
    let get_list = Measurement::take(case(Operation::GetList, TIMED), &mut lead)?;
    Ok(Findings { cases, send, get_list })
}

impl Pair<'_> {
    pub fn outcome(self, Findings { cases, send, get_list }: &Findings) -> Outcome {
        let places = self.first.device.pci.zip(self.second.device.pci);
        let distance = places.map_or(Distance::Unknown, |(first, second)| {
            Topology::system().distance(first, second)
        });
        let detail = format!(
            "send {:>12}, {}; get-list {:>12}, {}",
            send.speed(Operation::Tag),
            send.path(),
            get_list.speed(Operation::GetList),
            get_list.path()
        );
        let figures = json!({
            "cases": cases,
            "distance": distance.to_string(),
            "send": send.to_json(),
            "get_list": get_list.to_json(),
        });
        Outcome::Measured(detail, figures)
    }
}

impl fmt::Display for Pair<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.first.memory, self.second.memory)
    }
}

impl Findings {
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        Some(Self {
            cases: lines.next()?.parse().ok()?,
            send: Measurement::parse(lines.next()?)?,
            get_list: Measurement::parse(lines.next()?)?,
        })
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}\n{}\n{}", self.cases, self.send, self.get_list)
    }
}
