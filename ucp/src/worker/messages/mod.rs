//! Messages: tagged, active and stream data, from the call that sends one to the receive that gets it.

pub(super) mod arrival;
pub(super) mod assembly;
pub(crate) mod buffering;
pub(crate) mod delivery;
pub(crate) mod leftovers;
pub(crate) mod receive;
pub(crate) mod send;
pub(super) mod sequence;
pub(crate) mod streams;
pub(crate) mod unreceived;
