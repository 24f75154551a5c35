//! Carries out what the machines of [`ucp_proto::rendezvous`] decide.

pub(super) mod pieces;
pub(super) mod receive;
pub(super) mod send;
pub(super) mod staging;
