//! The protocols of Ucxide, with no I/O, clock, thread or unsafe code. This is not a stable
//! interface: programs use the `ucxide` crate.
//!
//! [`wire`] has the bytes that peers exchange, [`select`] chooses a protocol from costs, and
//! [`matching`] pairs receives with messages. The rest are state machines. Each takes a frame or
//! another event, with the time if it needs that, and says what is to be done. What it keeps for its
//! caller, such as a request or a buffer, is a type parameter, and comes back exactly once.
//!
//! | Machine | Decides |
//! |---|---|
//! | [`wireup`] | which transport and which connection two workers use |
//! | [`credit`] | whether a message may be eager, within the receiver's budget |
//! | [`order`] | when an operation may start, and when a flush is due |
//! | [`rendezvous`] | how the bytes of an announced message move, and when they have |
//! | [`grants`] | whether a put or get can do without its target |
//! | [`stream`] | which bytes of a stream each read gets |
//! | [`keepalive`] | whether a peer still lives |
//! | [`drain`] | when the memory that a closed connection could reach is free |

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "what `ucxide` re-exports is documented, and the rest is internal")]

#[macro_use]
mod logging;

pub mod counters;
pub mod credit;
pub mod deadlines;
pub mod drain;
pub mod endpoint;
pub mod grants;
pub mod keepalive;
pub mod limits;
pub mod matching;
pub mod memory;
pub mod message;
pub mod order;
pub mod rendezvous;
pub mod select;
pub mod stream;
pub mod wire;
pub mod wireup;

use ucs::error::{Error, ErrorKind, Result};
use wire::WorkerId;

/// The same cases on every run, so that no property test is flaky.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
