//! What a transport of Ucxide is. A module written in Rust needs this crate alone.
//!
//! A *module* holds components. A *component* is one transport by name, and opens as one memory
//! [domain](plugin::Domain) for each context. A domain opens one [interface](plugin::Interface) for
//! each worker, and an interface has connections. What a component can do, and at what cost, is in
//! its [`Attributes`]. Start at [`plugin`], whose traits state each call's contract, and check the
//! result with [`conformance`].
//!
//! # Stability
//! What these pages show follows semantic versioning, and so does the C header `include/uct.h`. The
//! hidden items are the C tables in Rust and the protocol layer's side of them. They serve Ucxide's
//! own crates, and can change in any release.

#[doc(hidden)]
pub mod abi;

mod caller;
pub mod conformance;
mod error;
mod operation;
pub mod plugin;
mod registry;

#[doc(hidden)]
pub use caller::{
    Allocation, Component, Domain, Handler, Interface, Mapping, Registration, SettingInfo,
};
pub use error::{Error, ErrorKind, Result};
pub use operation::{
    Access, ConnectionId, CopyFlags, Dmabuf, Export, Flow, Link, Posted, Precedent,
    RegisterRequest, RemoteAtomic, Rights, Token,
};
pub use registry::{ModuleFailure, Registry};
#[doc(inline)]
pub use ucs::attributes::{Attributes, Capabilities, Cost, Device, Reach};
#[doc(inline)]
pub use ucs::span::{Direction, Piece, Span};

/// What memory is: its type, its kind, and the allocation that it lies in.
pub mod memory {
    pub use ucs::memory::{MemoryFlags, MemoryInfo, MemoryKind, MemoryType, PciAddress};
    pub use ucs::volatile::VolatileSlice;
}

/// Declaring a module's `UCX_*` settings, and reading them from [`plugin::Services`].
pub mod settings {
    pub use ucs::settings::{
        Declaration, Entry, Keyed, Limit, Lookup, Setting, SettingError, Settings, Ternary,
        ValueError, parse,
    };
}
