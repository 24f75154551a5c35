//! The component that maps one process's device memory into another.

mod chunks;
mod domain;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod key;
mod mapping;
mod unmapper;

pub use domain::IpcDomain;
