//! Keeping only the runs that had the two CPUs at one distance.
//!
//! A hypervisor moves virtual cores between groups of real ones, which changes the figures of short
//! messages threefold. A run between close cores says nothing about another between far ones.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::limits::cache_line;
use crate::machine::Machine;

/// The most microseconds that a cache line takes between close cores.
const CLOSE: f64 = 0.17;
const GLANCE: Duration = Duration::from_millis(3);
/// Cores move while they sleep.
const PAUSE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Distance {
    /// A cache line passes between them in under 170 ns
    Close,
    /// It takes longer
    Far,
}

impl Distance {
    pub fn now(machine: &Machine) -> Result<Self> {
        Ok(if cache_line(machine.pair, GLANCE)? < CLOSE { Self::Close } else { Self::Far })
    }

    /// The result of the first `run` that has this distance before and after it, by `look`.
    pub fn keep<T>(
        self,
        look: impl Fn() -> Result<Self>,
        run: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if look()? == self {
                let result = run()?;
                if look()? == self {
                    return Ok(result);
                }
            }
            thread::sleep(PAUSE);
        }
        bail!("in {PATIENCE:?} the two CPUs never stayed at that --distance for a whole run")
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::Distance::{Close, Far};

    #[test]
    fn a_run_waits_for_the_distance_and_is_repeated_if_that_has_changed() {
        let (looks, runs) =
            (RefCell::new([Far, Close, Far, Close, Close].into_iter()), Cell::new(0));
        let look = || Ok(looks.borrow_mut().next().unwrap());
        assert_eq!(Close.keep(look, || Ok(runs.replace(runs.get() + 1))).unwrap(), 1);
        assert_eq!(looks.borrow().len(), 0);
    }
}
