//! A socket that carries frames, each after its length. No call blocks.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use uct::{Error, ErrorKind, Result};

use super::frame::Frame;

/// How long a frame may go unacknowledged before the line counts as cut.
const PATIENCE_MILLISECONDS: u32 = 60_000;

pub struct Line {
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Line {
    /// Adds `stream` to the epoll set under `channel`. It is edge-triggered, so whoever is woken
    /// receives until there is nothing more.
    pub fn new(stream: TcpStream, poller: &OwnedFd, channel: u64) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        sockopt::set_tcp_user_timeout(&stream, PATIENCE_MILLISECONDS)?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(poller, &stream, EventData::new_u64(channel), interest)?;
        Ok(Self { stream, unread: Vec::new() })
    }

    pub fn dial(route: SocketAddr, poller: &OwnedFd, channel: u64) -> io::Result<Self> {
        let family = if route.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
        match net::connect(&socket, &route) {
            Ok(()) | Err(Errno::INPROGRESS) => Self::new(socket.into(), poller, channel),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Sends a frame, unless the socket is still connecting or is full.
    pub fn try_send(&self, frame: &Frame) -> Result<bool> {
        let body = frame.to_bytes();
        let bytes = [&(body.len() as u16).to_le_bytes(), &body[..]].concat();
        match net::send(&self.stream, &bytes, SendFlags::NOSIGNAL) {
            Ok(sent) if sent == bytes.len() => Ok(true),
            Ok(_) => Err(ended("the peer does not read its side channel")),
            Err(Errno::AGAIN) => Ok(false),
            Err(cause) => Err(broken(cause.into())),
        }
    }

    /// So few frames are ever unanswered that a full socket means a broken peer.
    pub fn send(&self, frame: &Frame) -> Result<()> {
        if self.try_send(frame)? {
            Ok(())
        } else {
            Err(ended("the peer does not read its side channel"))
        }
    }

    /// The next frame, if one has arrived. A refusal is an error.
    pub fn receive(&mut self) -> Result<Option<Frame>> {
        loop {
            if let Some((length, rest)) = self.unread.split_first_chunk() {
                let length = usize::from(u16::from_le_bytes(*length));
                if length > Frame::LONGEST {
                    return Err(nonsense());
                }
                if let Some(body) = rest.get(..length) {
                    let frame = Frame::parse(body).ok_or_else(nonsense)?;
                    self.unread.drain(..2 + length);
                    return match frame {
                        Frame::Refuse(reason) => Err(ended(&format!("the peer says: {reason}"))),
                        frame => Ok(Some(frame)),
                    };
                }
            }
            let mut chunk = [0; 1024];
            match self.stream.read(&mut chunk) {
                Ok(0) => return Err(ended("the peer has closed the connection or died")),
                Ok(count) => self.unread.extend(&chunk[..count]),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(cause) => return Err(broken(cause)),
            }
        }
    }

    /// Tells the peer why the line is about to end, if it still listens.
    pub fn refuse(&self, cause: &Error) {
        let _ = self.try_send(&Frame::Refuse(cause.to_string()));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // Closing alone would not tell the peer while a forked child has the descriptor.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

pub fn nonsense() -> Error {
    Error::new(ErrorKind::Invalid, "what came over the side channel makes no sense")
}

fn ended(reason: &str) -> Error {
    Error::new(ErrorKind::Closed, reason)
}

fn broken(cause: io::Error) -> Error {
    ended(&format!("the side channel has failed: {cause}"))
}
