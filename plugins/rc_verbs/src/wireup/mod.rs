//! Joining queue pairs, over a TCP side channel.
//!
//! Each interface has an `agent`: a thread that sleeps until there is something to set up. The
//! interface gives it commands and takes its notices through the `mailbox`.
//!
//! To connect, a `dial` races the routes in the peer's `address`, and the two exchange `frame`s:
//! `Hello`, `Accept`, `Ready`. The `line` that won stays open as a `session`, which makes queue
//! pairs for accesses on demand and whose end is the connection's. Queue pairs come from the `stock`.

mod address;
mod agent;
mod dial;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod line;
mod listeners;
mod mailbox;
mod session;
mod stock;

pub use address::{Address, Card};
pub use agent::Agent;
pub use mailbox::{Command, Mailbox, Notice};
