//! Connecting queue pairs, over a TCP side channel.
//!
//! Each interface has a `thread` that sleeps until there is something to set up. The interface gives
//! it commands and takes its notices through the `mailbox`.
//!
//! It has `listeners` once it has given out its `address`. To connect, a `dial` races the sockets in the
//! peer's. A `handshake` proves that both know the secret in that address, and from then on a `mac`
//! covers each `frame`. Until its `Hello` the dialler is one of the listener's `callers`.
//!
//! The `side_channel` that won stays open as a `session`, whose end is the connection's. A session
//! finds which pairs of ports work with `probes`. Its `search` gives the `message_path`, at first and
//! whenever that fails, and it makes `rails` on demand. Queue pairs come from the `pool`.

mod address;
mod backoff;
mod callers;
mod dial;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod handshake;
mod listeners;
mod mac;
mod mailbox;
mod message_path;
mod peer;
mod pool;
mod probes;
mod rails;
mod search;
mod session;
mod side_channel;
#[cfg(test)]
mod tests;
mod thread;

pub use address::Address;
pub use callers::Limits;
pub use mailbox::{Command, Mailbox, Messages, Notice, PortPart, RailRequest};
pub use thread::WireupThread;
