//! Registrations of the caller's memory, and the keys that name them to peers.

mod key;
mod ordering;
mod registration;
#[cfg(test)]
pub mod tests;

pub use key::{Key, PortKey};
pub use ordering::relaxed_ordering;
pub use registration::Registration;
