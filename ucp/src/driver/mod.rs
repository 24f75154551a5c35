//! Who runs a worker's engine, and how they wait.
//!
//! The engine sits behind one lock, in a [`Cell`]. Any number of threads may wait on it: each spins
//! briefly and then sleeps on the engine's descriptor and a [`Bell`] of its own. The context's
//! [`Service`] thread sleeps there too, for futures and for programs that are busy elsewhere. One
//! rule keeps wake-ups from being lost: while anybody sleeps, whoever lets go of the lock leaves the
//! transports armed, and rings the bells if anything has happened.

mod bell;
mod bias;
mod cell;
mod handle;
mod lock;
mod service;
mod tether;
mod wait;

pub(crate) use bell::Bell;
pub(crate) use cell::{Cell, Guard};
pub(crate) use handle::Handle;
pub(crate) use service::Service;
pub(crate) use tether::{Shared, Tether, Tied};
