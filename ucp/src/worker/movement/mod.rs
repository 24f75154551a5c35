//! Moving bytes, for the protocols: within this process, and straight to or from a peer's memory.
//!
//! Each operation takes a [`Step`](super::state::Step). That comes back with the result, also if the
//! operation could not start.

pub(super) mod direct;
pub(super) mod exports;
pub(crate) mod gates;
pub(super) mod keys;
pub(super) mod local;
pub(crate) mod local_plan;
