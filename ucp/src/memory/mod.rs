//! Memory: what users hold, and how the protocols see it.
//!
//! Users hold slices, [`Buffer`]s, [`Region`]s and [`Blocks`]. Each gives a [`Layout`], which is
//! all that a small message needs. A rendezvous resolves that into [`Runs`]: addresses within
//! [`Allocation`]s, which own the exports and registrations.

mod access;
mod after;
mod allocation;
mod arenas;
pub(crate) mod atomic;
mod blocks;
mod buffer;
mod claim;
mod copy;
mod copy_pool;
mod data;
mod directory;
mod foreign;
mod key;
mod layout;
mod lease;
mod manager;
pub(crate) mod memcheck;
mod parts;
mod place;
mod plain;
mod pointers;
mod pool;
mod probe;
mod region;
mod region_index;
mod registrations;
mod runs;
mod strided;
mod target;
mod unmoved;

pub use access::Access;
pub use after::After;
pub(crate) use allocation::{Allocation, releases};
pub use blocks::{Blocks, Divisible};
pub use buffer::Buffer;
pub(crate) use claim::ClaimWord;
pub(crate) use copy::{CopyJob, DeviceCopy};
pub(crate) use copy_pool::CopyPool;
pub(crate) use data::sealed;
pub use data::{Owned, Sink, Source};
pub(crate) use directory::{Directory, Exposed};
pub use foreign::Foreign;
pub(crate) use key::NicKey;
pub use key::RemoteKey;
pub use layout::{Gate, Layout};
pub(crate) use lease::{Lease, LeaseWord};
pub(crate) use manager::MemoryManager;
pub use parts::{PartList, Parts};
pub use place::Memory;
pub use plain::{Number, Plain};
pub use pointers::{Gather, Located};
pub(crate) use pool::{Pool, Slot};
pub use region::Region;
pub(crate) use registrations::{Extents, RegistrationCache, Registrations, heap_info};
pub(crate) use runs::Runs;
pub use strided::{Axis, Strided};
pub use target::Target;
pub(crate) use target::Targets;
pub(crate) use ucp_proto::memory::{Builder, Class, MAX_BLOCKS, Pieces, RunList, Traits, bounded};
