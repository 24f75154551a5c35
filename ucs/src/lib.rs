//! Services that every layer of Ucxide shares.

pub mod fork;
pub mod memory;
pub mod memtype_cache;
