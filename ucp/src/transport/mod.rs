//! A worker's use of the transports: its interfaces, the operations that are under way on them, and
//! its mappings of peers' memory.
//!
//! Nothing here knows a frame or a request. Each operation carries a value of the worker's, which
//! comes back with the result.

mod cpu_copies;
mod import;
mod imports;
mod interfaces;
mod introduction;
mod jobs;
mod operations;
mod payload;
mod poller;

pub(crate) use cpu_copies::{CpuCopy, SLICE};
pub(crate) use import::Pin;
pub(crate) use imports::Imports;
pub(crate) use interfaces::{InterfaceId, Interfaces, Route};
pub use introduction::Introduction;
pub(crate) use jobs::{Job, Local, Post};
pub(crate) use operations::{Operations, Owned, Site};
pub(crate) use payload::{Payload, append, gather, send_parts};
pub(crate) use poller::{Poller, Signal};
