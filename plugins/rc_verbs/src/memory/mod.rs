//! Registrations of the caller's memory, and the keys that name them to peers.

mod key;
mod registration;
#[cfg(test)]
mod tests;

pub use key::Key;
pub use registration::Registration;
