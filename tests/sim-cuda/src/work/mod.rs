//! Work that runs late: streams, and what can be put on them.

pub(crate) mod capture;
pub(crate) mod connection;
mod copy;
pub(crate) mod event;
pub(crate) mod kernel;
pub(crate) mod queue;
pub(crate) mod stream;
