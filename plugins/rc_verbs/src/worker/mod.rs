//! The worker's side of the transport.
//!
//! The `interface` holds a station for each port in use, and its `connection`s. It sends messages
//! and starts each `access`. `progress` turns completions into events, and `notices` takes in what
//! the wire-up thread has made.

mod access;
mod connection;
#[cfg(test)]
pub mod harness;
mod interface;
mod notices;
mod progress;
#[cfg(test)]
mod tests;

pub use interface::VerbsInterface;
