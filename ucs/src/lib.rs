//! Services that every layer of Ucxide shares.
//!
//! # Stability
//! Do not depend on this crate. The items that `ucxide` and `ucxide-uct` re-export are stable under
//! those names. All else serves Ucxide's own crates, and can change in any release.

pub mod attributes;
pub mod bytes;
pub mod error;
pub mod event;
pub mod fork;
pub mod linker;
pub mod logging;
pub mod memory;
pub mod memtype_cache;
pub mod module;
pub mod outline;
mod ownership;
pub mod privilege;
pub mod processor;
#[doc(hidden)]
pub mod program;
pub mod settings;
pub mod signals;
pub mod span;
pub mod topology;
pub mod volatile;
