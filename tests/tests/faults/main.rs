//! Peers that die or freeze, and hosts that refuse or limit, with real processes on host memory.

mod chaos;
#[path = "../ucp/fixture.rs"]
#[expect(dead_code, reason = "it serves several suites")]
mod fixture;
mod idling;
mod leaving;
mod memory;
mod pausing;
mod phases;
mod seccomp;
mod thawing;
