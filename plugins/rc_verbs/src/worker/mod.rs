//! The worker's side of the transport.
//!
//! The `interface` is what the caller sees. It holds the `ports` in use and the `connections`, takes
//! in what the wire-up thread has made, and turns completions into `events`. Each `connection` has its
//! messages, and its `accesses`, for which it finds rails.

mod accesses;
mod connection;
mod connections;
mod events;
#[cfg(test)]
pub mod harness;
mod interface;
mod ports;
mod progress;
#[cfg(test)]
mod tests;

pub use interface::VerbsInterface;
