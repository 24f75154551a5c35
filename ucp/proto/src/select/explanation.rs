//! Selection tables as users see them.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use ucs::attributes::Cost;
use ucs::span::Direction;

use super::{Estimate, Inputs, Protocol, ProtocolSet, Situation, Table, estimates};
use crate::memory::Class;

/// A sort of transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A tagged message, an active message or stream data, received by a request.
    Send,
    /// A put.
    Put,
    /// A get.
    Get,
}

/// The path that transfers of some sort take, by length, and why others are not open. It is read
/// from the tables that transfers use. `Display` lays it out for people.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What is explained, in words.
    pub subject: String,
    /// The protocol for each range of lengths, from the shortest.
    pub choices: Vec<Choice>,
    /// The protocols that cannot serve.
    pub rejected: Vec<Rejection>,
}

/// The protocol for one range of lengths.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// The lengths, in bytes.
    pub lengths: RangeInclusive<usize>,
    /// The protocol's name.
    pub protocol: &'static str,
    /// The transports that move the bytes.
    pub transports: Vec<String>,
    /// The estimated time of a transfer, whatever its length.
    pub overhead: Duration,
    /// The estimated bytes a second.
    pub bandwidth: f64,
}

/// A protocol that cannot serve.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// The protocol's name.
    pub protocol: &'static str,
    /// Why not.
    pub reason: String,
}

impl Explanation {
    /// The choice for `length` bytes.
    pub fn choice(&self, length: usize) -> Option<&Choice> {
        self.choices.iter().find(|choice| choice.lengths.contains(&length))
    }

    /// Explains `operation`, taking the same steps as a transfer does.
    pub(super) fn new(inputs: &Inputs<'_>, operation: Operation) -> Self {
        let situation @ Situation { source, excluded, .. } = inputs.situation;
        let mut table = Table::build(inputs);
        table.eager_below =
            Table::build(&Inputs { situation: Situation::assumed(source), ..*inputs }).eager_below;
        let mut explanation = Self::of_table(inputs, &table);

        let direction = match operation {
            Operation::Send => return explanation,
            Operation::Put => Direction::Put,
            Operation::Get => Direction::Get,
        };
        let situation = Situation {
            one_sided: true,
            excluded: excluded.union(ProtocolSet::all_but_one_sided(direction)),
            ..situation
        };
        let native_inputs = Inputs { situation, ..*inputs };
        let native = Self::of_table(&native_inputs, &Table::build(&native_inputs));
        let name = format!("{operation:?}").to_lowercase();
        match native.choices.first().map(|choice| *choice.lengths.start()) {
            None => {
                explanation.subject =
                    format!("{name}, emulated by messages, {}", explanation.subject);
                explanation.rejected.retain(|rejection| {
                    native.rejected.iter().all(|known| known.protocol != rejection.protocol)
                });
                explanation.rejected.extend(native.rejected);
            }
            Some(shortest) => {
                explanation.subject = format!("{name} {}", explanation.subject);
                explanation.choices.retain(|choice| *choice.lengths.start() < shortest);
                if let Some(last) = explanation.choices.last_mut() {
                    last.lengths = *last.lengths.start()..=shortest - 1;
                }
                explanation.choices.extend(native.choices);
                explanation.rejected = native.rejected;
            }
        }
        explanation
    }

    pub(super) fn of_table(inputs: &Inputs<'_>, table: &Table) -> Self {
        let choice = |lengths: RangeInclusive<usize>, protocol: Protocol, estimate: &Estimate| {
            let Cost { overhead, bandwidth } = estimate.cost;
            let overhead = Duration::try_from_secs_f64(overhead).unwrap_or(Duration::MAX);
            Choice {
                lengths,
                protocol: protocol.name(),
                transports: estimate.transports.clone(),
                overhead,
                bandwidth,
            }
        };
        let eager = table
            .eager_below
            .checked_sub(1)
            .map(|longest| choice(0..=longest, Protocol::Eager, &estimates::eager(inputs)));
        let ends = table.rows.iter().skip(1).map(|row| row.from - 1).chain([usize::MAX]);
        let rendezvous = table.rows.iter().zip(ends).map(|(row, end)| {
            choice(row.from.max(table.eager_below)..=end, row.protocol, &row.estimate)
        });

        let Situation { source, sink, .. } = inputs.situation;
        Self {
            subject: subject(source, sink, inputs),
            choices: eager
                .into_iter()
                .chain(rendezvous)
                .filter(|choice| !choice.lengths.is_empty())
                .collect(),
            rejected: table
                .rejected
                .iter()
                .map(|(id, reason)| Rejection { protocol: id.name(), reason: reason.clone() })
                .collect(),
        }
    }
}

fn subject(source: Class, sink: Class, inputs: &Inputs<'_>) -> String {
    let place = match inputs.lanes.proximity {
        super::Proximity::SameWorker => "within a worker",
        super::Proximity::SameHost => "on one host",
        super::Proximity::OtherHost => "between hosts",
    };
    format!("from {source} to {sink}, {place}, connected by {}", inputs.lanes.message.name)
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}", self.subject)?;
        write!(
            formatter,
            "  {:<20} {:<18} {:<26} estimated cost",
            "bytes", "protocol", "transports"
        )?;
        for Choice { lengths, protocol, transports, overhead, bandwidth } in &self.choices {
            let end =
                if *lengths.end() == usize::MAX { "inf".into() } else { lengths.end().to_string() };
            let (range, transports) =
                (format!("{}..{end}", lengths.start()), transports.join(", "));
            let (microseconds, mebibytes) =
                (overhead.as_secs_f64() * 1e6, bandwidth / f64::from(1 << 20));
            write!(
                formatter,
                "\n  {range:<20} {protocol:<18} {transports:<26} {microseconds:.2} us + {mebibytes:.0} MiB/s"
            )?;
        }
        self.rejected.iter().try_for_each(|Rejection { protocol, reason }| {
            write!(formatter, "\n  not {protocol}: {reason}")
        })
    }
}
