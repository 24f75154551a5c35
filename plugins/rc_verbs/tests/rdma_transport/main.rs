//! The transport on real verbs, with the two Soft-RoCE devices of `tests/with-soft-roce`.

mod accesses;
mod conformance;
mod connections;
mod remote;
mod worker;
