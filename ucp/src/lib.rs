//! The protocol layer of Ucxide. Programs use it through the `ucxide` crate, which adds transports.
//! What that crate re-exports is stable under its names there. This one is not a stable interface.
//!
//! It names no transport, and decides from capabilities and costs alone. From the top down: `api`
//! holds the handles, `driver` the lock and the waiting, `engine` a worker's state, `select` and
//! `protocols` the ways to move bytes, and `matching`, `wire` and `memory` what those work on.

#[macro_use]
mod logging;

mod api;
mod atomic;
mod config;
mod context;
mod counters;
mod domains;
mod driver;
mod engine;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod locality;
mod matching;
mod memory;
mod protocols;
mod random;
mod select;
mod wire;

pub use api::{
    Endpoint, Incoming, Listener, Mapping, Message, Output, Request, Wakeup, Worker, WorkerOptions,
};
pub use atomic::{Atomic, Word};
pub use context::Context;
pub use counters::{Counters, ProtocolCounters, Traffic};
pub use error::{Error, ErrorKind, Failure, Result};
pub use matching::Tags;
pub use memory::{
    Access, After, Blocks, Buffer, Divisible, Foreign, Memory, Owned, Region, RemoteKey, Sink,
    Source, Target,
};
pub use select::{Choice, Explanation, Operation, Proximity, Rejection};
pub use ucs::memory::{MemoryKind, MemoryType};
pub use ucs::settings::{SettingError, Settings};
pub use wire::{Address, WorkerId};

/// The settings of this layer, for `ucxide info`.
#[doc(hidden)]
pub const SETTINGS: &[ucs::settings::Declaration] = config::Config::DECLARATIONS;

/// The same cases on every run, so that no property test is flaky.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
