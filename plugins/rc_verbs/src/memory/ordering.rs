//! Where a NIC's writes to memory may overtake each other, which is much faster on some processors.
//!
//! It is safe anywhere. A completion is written in strict order, and a put ends with a read.

use ibverbs_sys::ibv_access_flags as Flags;
use ucs::processor::{self, Maker};

use crate::settings::Options;

/// The flag for memory that is or is not `on_device`, and that `peers_write` or not.
pub fn relaxed_ordering(options: &Options, on_device: bool, peers_write: bool) -> Flags {
    let is_relaxed = options.relaxed_ordering.unwrap_or_else(|| match processor::maker() {
        Maker::Amd => true,
        _ if on_device => processor::is_emerald_rapids(),
        _ => !peers_write,
    });
    if is_relaxed { Flags::IBV_ACCESS_RELAXED_ORDERING } else { Flags(0) }
}
