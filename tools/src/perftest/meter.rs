//! The clock, and the figures that come from it.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::parameters::Plan;

/// The percentile is taken over this many of the latest samples, as in UCX.
const SAMPLES: usize = 2048;
const PERIOD: Duration = Duration::from_secs(1);

/// Each pair is the figure for the latest period, then for the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub iterations: u64,
    /// In microseconds, like `latency`.
    pub percentile: f64,
    pub latency: [f64; 2],
    /// In 2^20 bytes a second.
    pub bandwidth: [f64; 2],
    /// In messages a second.
    pub rate: [f64; 2],
}

impl Figures {
    /// What threads did together: their latencies are averaged, and the rest is added.
    pub fn combine(threads: &[Self]) -> Self {
        let (mut all, count) = (Self::default(), threads.len() as f64);
        for thread in threads {
            all.iterations += thread.iterations;
            all.percentile += thread.percentile / count;
            for span in 0..2 {
                all.latency[span] += thread.latency[span] / count;
                all.bandwidth[span] += thread.bandwidth[span];
                all.rate[span] += thread.rate[span];
            }
        }
        all
    }
}

#[derive(Clone, Copy)]
struct Reading {
    time: Instant,
    iterations: u64,
}

pub struct Meter {
    length: usize,
    /// The messages in an iteration: two in a ping-pong.
    messages: f64,
    start: Reading,
    period: Reading,
    latest: Reading,
    /// A ring of durations, each with the iterations that it spans.
    samples: Vec<(Duration, u64)>,
    sampled: usize,
}

impl Meter {
    pub fn start(plan: &Plan) -> Self {
        let samples = vec![(Duration::ZERO, 1); SAMPLES];
        let messages = if plan.test.is_ping_pong() { 2.0 } else { 1.0 };
        let now = Reading { time: Instant::now(), iterations: 0 };
        let length = plan.length;
        Self { length, messages, start: now, period: now, latest: now, samples, sampled: 0 }
    }

    /// Notes that more iterations have been run, and calls `progress` at the end of each period.
    #[inline]
    pub fn count(&mut self, iterations: u64, progress: &dyn Fn(&Self) -> Result<()>) -> Result<()> {
        let time = Instant::now();
        self.samples[self.sampled % SAMPLES] = (time - self.latest.time, iterations);
        self.sampled += 1;
        self.latest = Reading { time, iterations: self.latest.iterations + iterations };
        if time - self.period.time >= PERIOD {
            progress(self)?;
            self.period = self.latest;
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.latest.time = Instant::now();
    }

    pub fn figures(&self, rank: f64) -> Figures {
        let in_period = self.period.iterations < self.latest.iterations;
        let rate = [if in_period { self.period } else { self.start }, self.start].map(|since| {
            let messages = (self.latest.iterations - since.iterations) as f64 * self.messages;
            messages / (self.latest.time - since.time).as_secs_f64()
        });
        let mut seconds: Vec<f64> = self.samples[..self.sampled.min(SAMPLES)]
            .iter()
            .map(|(time, iterations)| time.as_secs_f64() / *iterations as f64)
            .collect();
        seconds.sort_by(f64::total_cmp);
        let index = (seconds.len().saturating_sub(1) as f64 * rank / 100.0).round() as usize;
        Figures {
            iterations: self.latest.iterations,
            percentile: seconds.get(index).map_or(0.0, |seconds| seconds * 1e6 / self.messages),
            latency: rate.map(|rate| 1e6 / rate),
            bandwidth: rate.map(|rate| rate * self.length as f64 / f64::from(1 << 20)),
            rate,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_is_half_a_round_trip_and_a_megabyte_is_binary() {
        let start = Reading { time: Instant::now(), iterations: 0 };
        let at = |seconds, iterations| Reading {
            time: start.time + Duration::from_secs(seconds),
            iterations,
        };
        let meter = Meter {
            length: 1 << 19,
            messages: 2.0,
            start,
            period: at(1, 1),
            latest: at(2, 5),
            samples: [8, 2, 4].map(|seconds| (Duration::from_secs(seconds), 2)).to_vec(),
            sampled: 3,
        };
        let expected = Figures {
            iterations: 5,
            percentile: 1e6,
            latency: [125e3, 200e3],
            bandwidth: [4.0, 2.5],
            rate: [8.0, 5.0],
        };
        assert_eq!(meter.figures(50.0), expected);
        assert_eq!(meter.figures(100.0).percentile, 2e6);
    }
}
