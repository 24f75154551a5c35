//! What strangers can do to a worker, its limits, its costs below them, and running out of things.

mod bounds;
mod exhaustion;
mod fairness;
#[path = "../ucp/fixture.rs"]
#[allow(dead_code, reason = "these tests use a part of it")]
mod fixture;
mod reuse;
mod rogue;
mod scaling;
mod strangers;
mod unreceived;

/// The bytes that this process has mapped, and those that are resident.
fn memory_use() -> (usize, usize) {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap();
    let mut pages = text.split(' ').map(|field| field.parse::<usize>().unwrap());
    let mut bytes = || pages.next().unwrap() * rustix::param::page_size();
    (bytes(), bytes())
}
