//! What the machine does with no library in the way, in the unit of the line that it bounds.

mod device;
mod host;

use std::time::{Duration, Instant};

use anyhow::Result;
pub use device::Device;
pub use host::{Host, cache_line};

use crate::cases::MIB;
use crate::machine::Machine;

const DURATION: Duration = Duration::from_millis(150);

#[derive(Clone, Copy)]
pub enum Limit {
    Host(Host),
    Device(Device),
}

impl From<Host> for Limit {
    fn from(limit: Host) -> Self {
        Self::Host(limit)
    }
}

impl From<Device> for Limit {
    fn from(limit: Device) -> Self {
        Self::Device(limit)
    }
}

impl Limit {
    pub fn measure(self, machine: &Machine) -> Result<f64> {
        match self {
            Self::Host(limit) => limit.measure(machine.pair),
            Self::Device(limit) => limit.measure(),
        }
    }
}

/// The seconds that one `step` takes, after one to warm up.
fn time(step: impl FnMut() -> Result<()>) -> Result<f64> {
    time_for(DURATION, step)
}

fn time_for(duration: Duration, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
    step()?;
    let (start, mut steps) = (Instant::now(), 0u32);
    while start.elapsed() < duration {
        step()?;
        steps += 1;
    }
    Ok(start.elapsed().as_secs_f64() / f64::from(steps))
}

fn bandwidth(bytes: usize, seconds: f64) -> f64 {
    bytes as f64 / MIB as f64 / seconds
}
