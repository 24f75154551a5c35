//! The component that recognises, allocates, pins and copies a vendor's memory.

mod domain;
mod follow;
mod gather;
mod interface;
mod lane;
mod marker;
mod memops;
mod pins;
mod route;
mod signal;

pub use domain::CopyDomain;
pub use interface::CopyInterface;
