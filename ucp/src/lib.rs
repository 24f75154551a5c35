//! The protocol layer of Ucxide. Programs use it through the `ucxide` crate, which adds transports.
//! What that crate re-exports is stable under its names there. This one is not a stable interface.
//!
//! It names no transport, and decides from capabilities and costs alone. Calls run one way:
//!
//! | Folder | Holds |
//! |---|---|
//! | `api` | the safe handles |
//! | `runtime` | the lock, waiting, and the service thread |
//! | `raw` | the contract between the core and every front end |
//! | `worker` | the core, which carries out what the machines of `ucp_proto` decide |
//! | `transport`, `request` | the interfaces with their operations, and the requests |
//! | `memory` | allocations, registrations, pools and layouts |

#[macro_use(log, warn_once)]
extern crate ucp_proto;

mod api;
mod clock;
mod config;
mod context;
mod domains;
mod failure;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod locality;
mod memory;
mod random;
#[doc(hidden)]
pub mod raw;
mod request;
mod resources;
mod runtime;
mod transport;
mod worker;

#[doc(hidden)]
pub use api::described;
pub use api::{
    ConnectOptions, Connecting, Endpoint, Incoming, Listener, Mapping, Message, Output, Request,
    Stream, Wakeup, Worker, WorkerOptions,
};
pub use context::Context;
pub use failure::Failure;
pub use memory::atomic::{Atomic, Word};
pub use memory::{
    Access, After, Axis, Blocks, Buffer, Divisible, Foreign, Memory, Number, Owned, PartList,
    Parts, Plain, Region, RemoteKey, Sink, Source, Strided, Target,
};
pub use raw::{EndpointStatistics, Leftover, Statistics};
#[doc(hidden)]
pub use runtime::Guard;
pub use ucp_proto::counters::{Counters, ProtocolCounters, Traffic};
pub use ucp_proto::matching::Tags;
pub use ucp_proto::select::{Choice, Explanation, Operation, Proximity, Rejection};
pub use ucp_proto::wire::{Address, WorkerId};
pub use ucs::error::{Error, ErrorKind, Result};
pub use ucs::memory::{MemoryKind, MemoryType};
pub use ucs::settings::{SettingError, Settings};

/// The settings of this layer, for `ucxide info`.
#[doc(hidden)]
pub const SETTINGS: &[ucs::settings::Declaration] = config::Config::DECLARATIONS;

/// The same cases on every run, so that no property test is flaky.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
