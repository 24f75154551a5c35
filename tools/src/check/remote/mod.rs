//! `ucxide check HOST` and `ucxide check --listen`: every operation between two hosts.
//!
//! The `caller` steers the `listener` over a `control` connection of their own, which stays up
//! whatever fails. The listener describes its `host`, and the caller works out the `pairing` of
//! ports and GPUs. For each pair of ports both make a new context, and the caller gives `order`s
//! over the link between those.

mod caller;
mod control;
mod host;
mod listener;
mod order;
mod pairing;
mod place;

pub use caller::call;
pub use listener::listen;
pub use place::Place;
