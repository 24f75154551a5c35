//! The `tcp` transport: messages and bulk payloads over IPv4 and IPv6.
//!
//! An interface listens on every allowed address of the host, and its own `address` lists them. To
//! connect, `plan` orders the peer's routes, `dial` races them, and a `greeting` with the peer's
//! `acceptor` shows which lead to that very interface. A `connection` then writes `frame`s through
//! its `outbox` and reads them through its `inbox`.
//!
//! Traffic is not encrypted. Authentication, keepalive and flow control are the protocol layer's.

mod acceptor;
mod address;
mod batching;
mod buffers;
mod connection;
mod dial;
mod domain;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod greeting;
mod inbox;
mod interface;
mod listener;
mod liveness;
mod network;
mod outbox;
mod plan;
mod poller;
mod settings;
mod socket;

// SAFETY: a socket delivers what the peer sent, and a token leaves its queue as it is reported.
uct::module!(unsafe "tcp": domain::Tcp);
