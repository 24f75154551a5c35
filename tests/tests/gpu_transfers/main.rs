//! Transfers of GPU memory between real processes, on a real or a simulated driver.
//!
//! `matrix`, `mixes` and `lists` allocate through Ucxide alone, so they suit any vendor.

mod matrix;
mod mixes;

use ucxide_tests::{Job, machine};

/// Two processes that may copy GPU memory and, with `ipc`, map each other's.
fn pair(ipc: bool) -> Job {
    let vendor = machine::gpu().memory_type();
    let job = Job::pair().also(&format!("{vendor}_copy"));
    if ipc { job.also(&format!("{vendor}_ipc")) } else { job }
}

/// The transport sets that differ for GPU memory: those that no other set extends.
fn distinct_transports() -> Vec<String> {
    let sets = machine::transport_sets();
    let extended = |set: &String| sets.iter().any(|other| other.starts_with(&format!("{set},")));
    sets.iter().filter(|set| !extended(set)).cloned().collect()
}
