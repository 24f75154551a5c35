//! The cheapest protocol for each range of lengths.

use ucs::attributes::Capabilities;
use ucs::settings::Limit;

use super::Protocol;
use super::{Estimate, Inputs, Proximity, estimates};

/// Left to costs, no longer message is eager: one that nobody awaits yet is copied once more.
const LONGEST_EAGER_BY_COST: usize = 256 << 10;

#[derive(Debug)]
pub struct Table {
    /// Shorter messages are eager, if the sender has credit.
    pub eager_below: usize,
    /// The rendezvous for every length, by the length at which each takes over.
    pub rows: Vec<Row>,
    /// The protocols that cannot serve, and why.
    pub rejected: Vec<(Protocol, String)>,
}

#[derive(Debug)]
pub struct Row {
    pub from: usize,
    pub protocol: Protocol,
    pub estimate: Estimate,
}

impl Table {
    pub fn build(inputs: &Inputs<'_>) -> Self {
        let (mut candidates, mut rejected) = (Vec::new(), Vec::new());
        for id in Protocol::rendezvous().filter(|id| !inputs.situation.excluded.contains(*id)) {
            match estimates::of(id, inputs) {
                Ok(estimate) => {
                    let unwanted =
                        inputs.policy.scheme.is_some_and(|scheme| Some(scheme) != id.scheme())
                            && !inputs.situation.one_sided;
                    candidates.push((id, unwanted, estimate));
                }
                Err(reason) => rejected.push((id, reason)),
            }
        }
        let rows = cheapest_rows(&candidates);
        Self { eager_below: eager_below(inputs, &rows), rows, rejected }
    }

    /// The rendezvous for `length` bytes.
    pub fn select(&self, length: usize) -> Option<Protocol> {
        self.rows.iter().rev().find(|row| row.from <= length).map(|row| row.protocol)
    }
}

/// Each candidate is a protocol, whether the settings would rather do without it, and its cost.
fn cheapest_rows(candidates: &[(Protocol, bool, Estimate)]) -> Vec<Row> {
    // The cheapest changes only where two cost lines cross or a protocol starts.
    let estimates = || candidates.iter().map(|(.., estimate)| estimate);
    let crossings = estimates()
        .flat_map(|first| estimates().filter_map(move |second| overtakes(first, second)));
    let mut starts: Vec<usize> =
        crossings.chain(estimates().map(|estimate| estimate.shortest)).collect();
    starts.sort_unstable();

    let mut rows: Vec<Row> = Vec::new();
    for from in starts {
        // Rounding can leave a crossing a tie, which the line that is overtaken must not win.
        let seconds = |estimate: &Estimate| estimate.cost.seconds(from.saturating_add(1));
        let serving = candidates.iter().filter(|(.., estimate)| estimate.shortest <= from);
        let cheapest = serving.min_by(|first, second| {
            let by_cost = seconds(&first.2).total_cmp(&seconds(&second.2));
            // The pipeline takes over from the get whose cost it shares.
            let yields = |protocol| protocol != Protocol::ZeroCopyPipeline;
            first.1.cmp(&second.1).then(by_cost).then(yields(first.0).cmp(&yields(second.0)))
        });
        if let Some((protocol, _, estimate)) =
            cheapest.filter(|(id, ..)| rows.last().is_none_or(|row| row.protocol != *id))
        {
            rows.push(Row { from, protocol: *protocol, estimate: estimate.clone() });
        }
    }
    rows
}

/// The length from which `fast` is cheaper than `slow`, if it has the higher bandwidth.
fn overtakes(fast: &Estimate, slow: &Estimate) -> Option<usize> {
    let gain = slow.cost.bandwidth.recip() - fast.cost.bandwidth.recip();
    (gain > 0.0)
        .then(|| (((fast.cost.overhead - slow.cost.overhead) / gain) as usize).saturating_add(1))
}

fn eager_below(inputs: &Inputs<'_>, rows: &[Row]) -> usize {
    if inputs.situation.one_sided {
        return 0;
    }
    if !inputs.situation.on_host() && inputs.lanes.message().can(Capabilities::FORBID_STAGING) {
        return 1;
    }
    let key = if inputs.lanes.proximity == Proximity::OtherHost { "inter" } else { "intra" };
    let threshold = match inputs.policy.rendezvous_threshold.get(key) {
        Some(&Limit::Value(threshold)) => threshold,
        Some(Limit::Infinite) => usize::MAX,
        Some(Limit::Auto) | None => {
            let eager = estimates::eager(inputs);
            // An announcement makes keys, whichever protocol follows it.
            let (lanes, source) = (inputs.lanes, inputs.situation.source);
            let keys = lanes.registrar(source).filter(|_| lanes.mapper(source).is_err());
            let beaten_from = |row: &Row| {
                let costs = keys.map(|lane| lane.attributes.register);
                let announced = costs.into_iter().fold(row.estimate.clone(), Estimate::then);
                match announced.cost.seconds(row.from) < eager.cost.seconds(row.from) {
                    true => Some(row.from),
                    false => overtakes(&announced, &eager).map(|length| length.max(row.from)),
                }
            };
            // A split copy gains by using both CPUs, which an eager message does too.
            let rivals = rows.iter().filter(|row| row.protocol != Protocol::Split);
            rivals.filter_map(beaten_from).fold(LONGEST_EAGER_BY_COST + 1, usize::min)
        }
    };
    // An empty message has nothing to meet over.
    threshold.clamp(1, inputs.policy.eager_window / 2 + 1)
}

#[cfg(test)]
mod tests {
    use ucs::attributes::Cost;

    use super::*;

    #[test]
    fn the_higher_bandwidth_takes_over_wherever_the_crossing_falls() {
        let (slow, fast) = (Protocol::MappedGet, Protocol::MappedPut);
        for tenths in 1..200 {
            for bandwidth in 1..40 {
                let (overhead, bandwidth) = (f64::from(tenths) / 10.0, f64::from(bandwidth));
                let rows = cheapest_rows(&[
                    (slow, false, Estimate::new(Cost::new(0.0, bandwidth), "a")),
                    (fast, false, Estimate::new(Cost::new(overhead, 2.0 * bandwidth), "b")),
                ]);
                let protocols: Vec<_> = rows.iter().map(|row| row.protocol).collect();
                assert!(protocols == [slow, fast], "{overhead} us, {bandwidth} GB/s");
            }
        }
    }
}
