//! What a transport is.
//!
//! A *module* holds components. A *component* is one transport by name, and opens as one memory
//! [`Domain`] for each context. A domain opens one [`Interface`] for each worker, and an interface
//! has connections. What a component can do, and at what cost, is in its [`Attributes`].
//!
//! Every call crosses the C tables of [`abi`], whether the module is linked or loaded. Authors
//! implement the traits of [`plugin`], which state each call's contract. The protocol layer finds
//! components in the [`Registry`] and calls them through the types of this page.

pub mod abi;
mod attributes;
mod caller;
pub mod conformance;
mod error;
mod operation;
pub mod plugin;
mod registry;

pub use attributes::{Attributes, Capabilities, Cost, Device, Reach};
pub use caller::{
    Allocation, Component, Domain, Handler, Interface, Mapping, Registration, SettingInfo,
};
pub use error::{Error, ErrorKind, Result};
pub use operation::{
    Access, ConnectionId, CopyFlags, Direction, Dmabuf, Export, Flow, Link, Piece, Posted,
    Precedent, RegisterRequest, RemoteAtomic, Rights, Span, Token,
};
pub use registry::{ModuleFailure, Registry};
