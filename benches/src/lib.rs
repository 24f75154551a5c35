//! What the benchmark programs share: summing figures up, and reading a process's memory use.

use std::fs;

use anyhow::{Context, Result};

/// Values in ascending order.
pub struct Spread(Vec<f64>);

impl Spread {
    /// Sorts `values`, of which there is at least one.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    /// The middle value, or the mean of the middle two.
    pub fn median(&self) -> f64 {
        f64::midpoint(self.0[(self.0.len() - 1) / 2], self.0[self.0.len() / 2])
    }

    /// The value that this many in a hundred lie below.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() - 1) * percent / 100]
    }

    /// The bounds of the middle half.
    pub fn quartiles(&self) -> (f64, f64) {
        let quarter = self.0.len() / 4;
        (self.0[quarter], self.0[self.0.len() - 1 - quarter])
    }
}

/// The sum of some `fields` of this process's status, such as `VmRSS`, in KiB.
pub fn resident(fields: &[&str]) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = |name: &&str| {
        let value = |line: &str| {
            line.strip_prefix(name)?
                .strip_prefix(':')?
                .strip_suffix("kB")?
                .trim()
                .parse::<f64>()
                .ok()
        };
        status.lines().find_map(value).with_context(|| format!("the kernel reports no {name}"))
    };
    fields.iter().map(field).sum()
}
