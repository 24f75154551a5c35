//! The transports that need no device.
//!
//! | Name | Leads to | Offers |
//! |---|---|---|
//! | `self` | the same worker | messages and descriptors |
//! | `shm` | the same user's processes on this host | those, and memory that peers can map |
//! | `cma` | processes that this one may trace | put and get, with one copy |
//!
//! Linking this crate registers them; it has no API of its own.

mod cma;
mod loopback;
mod mapping;
mod ring;
mod shm;

#[cfg(fuzzing)]
pub use ring::fuzz;
use uct::{ConnectionId, Error, ErrorKind, Result};

uct::module!(unsafe "host": loopback::Loopback, shm::Shm, cma::Cma);

/// Bytes that no other interface has, and that nobody can guess.
fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| Error::system("get random bytes", cause))?;
    Ok(bytes)
}

#[cold]
fn no_such_connection(connection: ConnectionId) -> Error {
    Error::new(ErrorKind::Invalid, format!("connection {} is not open", connection.0))
}

#[cold]
fn connection_ended() -> Error {
    Error::new(ErrorKind::Closed, "the connection has ended")
}
