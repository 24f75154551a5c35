//! When to try a path again. A switch may forward only some seconds after its link is up, and a cable may
//! come back with no event at all.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(64);

/// Pauses that grow.
#[derive(Default)]
pub struct Backoff {
    pub tries: u32,
}

impl Backoff {
    /// The time of the next try.
    pub fn next(&mut self) -> Instant {
        self.tries += 1;
        Instant::now() + LONGEST.min(FIRST * 2u32.pow(self.tries.min(8) - 1))
    }
}
