//! Made-up hosts: what they have, their sysfs trees, and how a test steers and observes them.

mod fabric;
mod host;
mod kind;
mod observations;
mod port;
mod sysfs;

pub use fabric::Fabric;
pub use host::Host;
pub use kind::Kind;
pub(crate) use observations::Counters;
pub use observations::{Counts, PathInfo, RegistrationInfo};
pub(crate) use port::Port;
