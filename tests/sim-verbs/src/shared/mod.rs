//! The state that processes share, in files that each of them maps.

pub(crate) mod fabric;
pub(crate) mod lock;
pub(crate) mod mapping;
pub(crate) mod posted_writes;
pub(crate) mod process;
pub(crate) mod span;
