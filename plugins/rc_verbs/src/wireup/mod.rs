//! Joining queue pairs, over a TCP side channel.
//!
//! Each interface has an `agent`: a thread that sleeps until there is something to set up. The
//! interface gives it commands and takes its notices through the `mailbox`.
//!
//! It has `listeners` once it has given out its `address`. To connect, a `dial` races the routes in
//! the peer's. A `handshake` proves that both know the secret in that address, and from then on a
//! `mac` covers each `frame`: `Hello`, `Accept`, `Ready`. Until its `Hello` the dialler is one of the
//! listener's `callers`. The `line` that won stays open as a `session`, which makes queue pairs for
//! accesses on demand and whose end is the connection's. Queue pairs come from the `stock`.

mod address;
mod agent;
mod callers;
mod dial;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod line;
mod listeners;
mod mac;
mod mailbox;
mod session;
mod stock;
#[cfg(test)]
mod tests;

pub use address::{Address, Card};
pub use agent::Agent;
pub use callers::Limits;
pub use mailbox::{Command, Mailbox, Notice};
