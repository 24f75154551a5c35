//! What is particular to RDMA, between processes on the Soft-RoCE devices of `tests/with-soft-roce`.
//!
//! The devices' packet counters are the whole guest's, so these tests run one at a time.

mod absence;
mod addresses;
mod gpu;
mod keys;
mod lost_rails;
mod memory;
mod neighbours;
mod rails;
mod signals;

use std::process::Command;

use ucxide::{Buffer, Memory};
use ucxide_tests::{Job, Rank, pattern};

const MIB: usize = 1 << 20;

/// Rank 0 on `rxe0` and rank 1 on `rxe1`, with no other transport.
fn pair() -> Job {
    let job = Job::pair().over("rc_verbs");
    job.set_on(0, "UCX_NET_DEVICES", "rxe0:1").set_on(1, "UCX_NET_DEVICES", "rxe1:1")
}

/// Sends a pattern from rank 0 to rank 1, which checks it and gets the protocol's name.
fn transfer(rank: &Rank, memory: Memory, length: usize) -> ucxide::Result<Option<&'static str>> {
    if rank.index() == 0 {
        let source = pattern::buffer(rank.context(), memory, 1, length);
        return rank.endpoint().send(0, &source).map(|()| None);
    }
    let sink: Buffer = rank.context().allocate(memory, length)?;
    let (sink, message) = rank.endpoint().start_recv(0, sink).wait()?;
    pattern::check_buffer(1, &sink);
    Ok(Some(message.protocol()))
}

fn is_zero_copy(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|protocol| protocol.starts_with("zero-copy"))
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}
