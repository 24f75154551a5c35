//! How fast a case's transfers went, and by which path.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use ucxide::{Counters, Endpoint};

use super::case::{Case, MOST_REPEATS, Operation};
use crate::inventory::RDMA;

/// About how long the timed repeats of one case take.
const TIMING: Duration = Duration::from_millis(20);

/// It displays as the report that [`Measurement::parse`] reads.
#[derive(Default)]
pub struct Measurement {
    /// For one transfer.
    pub time: Duration,
    length: usize,
    /// Empty where the library counts none, as for atomics.
    protocol: String,
    /// Separated by commas.
    transports: String,
}

impl Measurement {
    /// For the repeats of `case`, which took `time` and began when the counters stood at `before`.
    pub fn new(endpoint: &Endpoint, case: Case, before: &Counters, time: Duration) -> Result<Self> {
        let bytes = |counters: &Counters, name: &str| -> u64 {
            let named = counters.protocols.iter().filter(|counted| counted.protocol == name);
            named.map(|counted| counted.sent.bytes + counted.received.bytes).sum()
        };
        // The counters show what happened, which after a fallback is not what was planned.
        let after = endpoint.counters();
        let moved = |name: &&str| bytes(&after, name) - bytes(before, name);
        let names = after.protocols.iter().map(|counted| counted.protocol);
        let protocol = names.filter(|name| moved(name) > 0).max_by_key(moved).unwrap_or_default();

        let explanation = case.operation.explain(endpoint, case.source, case.sink)?;
        let used = explanation.choices.iter().find(|choice| choice.protocol == protocol);
        let choice = used.or(explanation.choice(case.length));
        Ok(Self {
            time: time / case.repeats,
            length: case.length,
            protocol: protocol.to_owned(),
            transports: choice.map(|choice| choice.transports.join(",")).unwrap_or_default(),
        })
    }

    /// Has `run` repeat `case` for long enough to time it.
    pub fn take(case: Case, mut run: impl FnMut(Case) -> Result<Self>) -> Result<Self> {
        // The first run pays for what is made on first use, and shows how many fit in the time.
        let once = run(Case { repeats: 1, ..case })?.time.as_secs_f64();
        let repeats = ((TIMING.as_secs_f64() / once) as u32).clamp(1, MOST_REPEATS);
        run(Case { repeats, ..case })
    }

    pub fn parse(report: &str) -> Option<Self> {
        let [nanoseconds, length, transports, protocol] =
            report.splitn(4, ' ').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            time: Duration::from_nanos(nanoseconds.parse().ok()?),
            length: length.parse().ok()?,
            protocol: protocol.to_owned(),
            transports: transports.to_owned(),
        })
    }

    pub fn is_by_rdma(&self) -> bool {
        self.transports.split(',').any(|transport| transport == RDMA)
    }

    pub fn path(&self) -> String {
        format!("{} over {}", self.protocol, self.transports).trim_start().to_owned()
    }

    /// The time of an atomic, or the bandwidth of any other operation.
    pub fn speed(&self, operation: Operation) -> String {
        let seconds = self.time.as_secs_f64();
        match self.length as f64 / seconds / f64::from(1 << 20) {
            _ if operation == Operation::Atomics => format!("{:.1} us", seconds * 1e6),
            rate if rate < 100.0 => format!("{rate:.2} MiB/s"),
            rate => format!("{rate:.0} MiB/s"),
        }
    }

    pub fn to_json(&self) -> Value {
        json!({
            "bytes": self.length,
            "seconds": self.time.as_secs_f64(),
            "protocol": Some(&self.protocol).filter(|name| !name.is_empty()),
            "transports": self.transports.split(',').collect::<Value>(),
        })
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, length, protocol, transports } = self;
        write!(formatter, "{} {length} {transports} {protocol}", time.as_nanos())
    }
}
