//! The component that recognises, allocates, pins and copies a vendor's memory.

mod domain;
mod gather;
mod interface;
mod lane;
mod pins;
mod route;
mod signal;

pub use domain::CopyDomain;
pub use interface::CopyInterface;
