//! Services that every layer of Ucxide shares.

pub mod bytes;
pub mod fork;
pub mod logging;
pub mod memory;
pub mod memtype_cache;
pub mod module;
pub mod settings;
pub mod topology;
