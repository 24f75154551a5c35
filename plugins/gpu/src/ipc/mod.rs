//! The component that maps one process's device memory into another.

mod domain;
mod key;
mod mapping;

pub use domain::IpcDomain;
