//! Transfers of GPU memory between real processes, on a real or a simulated driver.
//!
//! `empty`, `lists`, `matrix` and `mixes` allocate through Ucxide alone, so they suit any vendor.

mod busy;
mod cancelling;
mod capture;
mod chaos;
mod default_stream;
mod empty;
mod foreign;
mod forking;
mod leaving;
mod lists;
mod matrix;
mod memcpy;
mod mixes;
mod modules;
mod one_process;
mod ordering;
mod release;
mod settings;
mod turns;

use ucxide_tests::{Job, Rank, machine};

/// No message this long is eager.
const LONG: usize = 1 << 20;

/// Two processes that may copy GPU memory and, with `ipc`, map each other's.
fn pair(ipc: bool) -> Job {
    let vendor = machine::gpu().memory_type();
    let job = Job::pair().also(&format!("{vendor}_copy"));
    if ipc { job.also(&format!("{vendor}_ipc")) } else { job }
}

/// The transport sets that differ for GPU memory, which cma does not reach.
fn distinct_transports() -> Vec<String> {
    let mut sets = machine::transport_sets();
    if sets.iter().any(|set| set == "sm") {
        sets.retain(|set| set != "mm");
    }
    sets
}

/// A pair with IPC, for a test to which the wire makes no difference.
fn over_shm() -> Job {
    pair(true).over("sm")
}

/// Runs `body` over each of the distinct transport sets. A launch is dear on a real GPU.
#[track_caller]
fn over_each(job: Job, body: impl Fn(&Rank)) {
    for transports in distinct_transports() {
        job.clone().over(&transports).run(&body);
    }
}
