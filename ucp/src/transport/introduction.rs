//! The caller's side of a listener.

use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use ucp_proto::wire::Invitation;

/// The socket on which a listener has given out its invitation. It may be the only way to the worker, so
/// it is kept until the connection is made.
#[derive(Debug)]
pub struct Introduction {
    /// It is connected to the listener.
    pub socket: TcpStream,
    /// The length of the invitation.
    pub preamble: usize,
}

impl Introduction {
    /// Calls the listener at `address`, and gives what that says too. If time runs out, the error's kind is
    /// `TimedOut`.
    pub fn fetch(address: SocketAddr, timeout: Duration) -> io::Result<(Self, Vec<u8>)> {
        let start = Instant::now();
        let time_left = || {
            let left = timeout.checked_sub(start.elapsed()).filter(|left| !left.is_zero());
            left.ok_or(io::ErrorKind::TimedOut)
        };
        let mut socket = TcpStream::connect_timeout(&address, time_left()?)?;
        let (mut bytes, mut filled) = (Vec::new(), 0);
        loop {
            bytes.resize(Invitation::length(&bytes[..filled]).max(filled), 0);
            if filled == bytes.len() {
                break;
            }
            socket.set_read_timeout(Some(time_left()?))?;
            match socket.read(&mut bytes[filled..]).map_err(|error| (error.kind(), error)) {
                Ok(0) => break bytes.truncate(filled),
                Ok(count) => filled += count,
                Err((io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock, _)) => {}
                Err((_, error)) => return Err(error),
            }
        }
        Ok((Self { socket, preamble: filled }, bytes))
    }
}
