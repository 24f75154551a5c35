//! Transfers between real processes that need the simulated driver: its second device, its faults
//! and its counts.

mod chunks;
mod devices;
mod exhaustion;
mod faults;
mod late_copies;
mod launches;
mod mappings;
mod stalls;

use ucxide_tests::Job;

/// No message this long is eager.
const LONG: usize = 1 << 20;

fn pair() -> Job {
    Job::pair().also("cuda")
}

fn over_shm() -> Job {
    pair().over("sm")
}
