//! What the GPU transports share, whoever made the GPU.
//!
//! A vendor's module implements [`driver::Driver`], a thin binding with no policy, and names it in
//! a [`Vendor`]. [`CopyDomain`] and [`IpcDomain`] are then its two components. Both stand on the
//! [`runtime`], which owns each device's context, streams, completions and buffers.

mod copy;
pub mod driver;
mod ipc;
pub mod runtime;
mod settings;
mod vendor;

pub use copy::{CopyDomain, CopyInterface};
pub use ipc::IpcDomain;
#[cfg(fuzzing)]
pub use ipc::fuzz;
pub use settings::Settings;
pub use vendor::{Costs, Vendor};
