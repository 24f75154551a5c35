//! The exchange that makes sure that a socket leads to the right interface.
//!
//! The dialler sends a hello with the id that it wants, and is welcomed or refused. It may be
//! welcomed by several routes, so it confirms one, and only that one becomes a connection.

use rustix::io::{Errno, Result};

use crate::socket::Socket;

/// Two bytes of magic, the kind, the version and an id.
pub type Greeting = [u8; 12];

pub const REFUSAL: Greeting = greeting(b'-', 0);
pub const CONFIRMATION: [u8; 1] = *b"!";

pub const fn hello(id: u64) -> Greeting {
    greeting(b'?', id)
}

pub const fn welcome(id: u64) -> Greeting {
    greeting(b'+', id)
}

const fn greeting(kind: u8, id: u64) -> Greeting {
    let mut greeting = [b'U', b'X', kind, 1, 0, 0, 0, 0, 0, 0, 0, 0];
    greeting.split_at_mut(4).1.copy_from_slice(&id.to_le_bytes());
    greeting
}

/// Sends a few bytes, for which a new socket has room.
pub fn say(socket: &Socket, bytes: &[u8]) -> Result<()> {
    if socket.send(bytes)? == bytes.len() { Ok(()) } else { Err(Errno::NOBUFS) }
}

/// Bytes that may arrive in parts. Nothing beyond them is read.
pub struct Awaited<const N: usize> {
    bytes: [u8; N],
    filled: usize,
}

impl<const N: usize> Awaited<N> {
    pub const NOTHING_YET: Self = Self { bytes: [0; N], filled: 0 };

    /// Gives the bytes once all are there, and `Errno::AGAIN` until then.
    pub fn read(&mut self, socket: &Socket) -> Result<[u8; N]> {
        while self.filled < N {
            match socket.receive(&mut self.bytes[self.filled..])? {
                0 => return Err(Errno::CONNRESET),
                count => self.filled += count,
            }
        }
        Ok(self.bytes)
    }
}
