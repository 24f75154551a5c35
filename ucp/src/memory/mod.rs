//! Memory: what users hold, and how the protocols see it.
//!
//! Users hold slices, [`Buffer`]s, [`Region`]s and [`Blocks`]. Each gives a [`Layout`], which is
//! all that a small message needs. A rendezvous resolves that into [`Runs`]: addresses within
//! [`Allocation`]s, which own the exports and registrations.

mod access;
mod after;
mod allocation;
mod blocks;
mod buffer;
mod class;
mod copy;
mod crew;
mod data;
mod directory;
mod foreign;
mod key;
mod layout;
mod lease;
mod manager;
mod pairing;
mod place;
mod pool;
mod probe;
mod region;
mod registrations;
mod run_list;
mod runs;
mod target;

pub use access::Access;
pub use after::After;
pub(crate) use allocation::{Allocation, releases};
pub use blocks::{Blocks, Divisible};
pub use buffer::Buffer;
pub(crate) use class::{Class, Traits};
pub(crate) use copy::CopyJob;
pub(crate) use crew::Crew;
pub use data::{Owned, Sink, Source};
pub(crate) use directory::{Directory, Exposed};
pub use foreign::Foreign;
pub use key::RemoteKey;
pub(crate) use layout::{Gate, Layout};
pub(crate) use lease::{Lease, LeaseWord};
pub(crate) use manager::MemoryManager;
pub(crate) use pairing::{Pieces, pair_by_owners};
pub use place::Memory;
pub(crate) use pool::{Pool, Slot};
pub use region::Region;
pub(crate) use registrations::{Extents, RegistrationCache, Registrations};
pub(crate) use run_list::{Run, RunList, Shift};
pub(crate) use runs::Runs;
pub use target::Target;
pub(crate) use target::Targets;

/// The most blocks in one list, after neighbours are merged.
pub(crate) const MAX_BLOCKS: usize = 1 << 20;

/// The range of `length` bytes at `offset`, if that lies within `size` bytes of `what`.
#[inline]
pub(crate) fn bounded(
    offset: usize,
    length: usize,
    size: usize,
    what: &str,
) -> crate::Result<std::ops::Range<usize>> {
    match offset.checked_add(length) {
        Some(end) if end <= size => Ok(offset..end),
        _ => Err(crate::Error::new(
            crate::ErrorKind::OutOfBounds,
            format!("{length} bytes at offset {offset} do not fit in a {what} of {size} bytes"),
        )),
    }
}
