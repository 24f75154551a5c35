//! A socket that carries frames, each after its length and, once the handshake is done, before its
//! tag. No call blocks.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use ucs::event::{EpollSet, EventFlags};
use uct::{Error, ErrorKind, Result};

use super::frame::Frame;
use super::mac::{Mac, Tag};

/// How long a frame may go unacknowledged before the side channel counts as cut.
const TIMEOUT_MILLISECONDS: u32 = 60_000;

pub struct SideChannel {
    stream: TcpStream,
    unread: Vec<u8>,
    mac: Option<Mac>,
}

impl SideChannel {
    /// Adds `stream` to the epoll set under `channel`. It is edge-triggered, so whoever is woken
    /// receives until there is nothing more.
    pub fn new(stream: TcpStream, poller: &EpollSet, channel: u64) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        sockopt::set_tcp_user_timeout(&stream, TIMEOUT_MILLISECONDS)?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        poller.add(&stream, channel, interest)?;
        Ok(Self { stream, unread: Vec::new(), mac: None })
    }

    pub fn dial(address: SocketAddr, poller: &EpollSet, channel: u64) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Self::new(socket.into(), poller, channel),
            Err(cause) => Err(cause.into()),
        }
    }

    /// From now on every frame has a tag, in both directions.
    pub fn authenticate(&mut self, mac: Mac) {
        self.mac = Some(mac);
    }

    /// So few frames are ever unanswered that a full socket means a broken peer.
    pub fn send(&mut self, frame: &Frame) -> Result<()> {
        let body = frame.to_bytes();
        let mut bytes = [&(body.len() as u16).to_le_bytes(), &body[..]].concat();
        bytes.extend(self.mac.as_mut().map(|mac| mac.sign(&body)).iter().flatten());
        match net::send(&self.stream, &bytes, SendFlags::NOSIGNAL) {
            Ok(sent) if sent == bytes.len() => Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Err(ended("the peer does not read its side channel")),
            Err(cause) => Err(broken(cause.into())),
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
                let whole = length + self.mac.as_ref().map_or(0, |_| size_of::<Tag>());
                if let Some((body, tag)) = rest.get(..whole).map(|bytes| bytes.split_at(length)) {
                    if let Some(mac) = &mut self.mac
                        && !tag.try_into().is_ok_and(|tag| mac.verify(body, tag))
                    {
                        return Err(ended("a frame on the side channel is not the peer's"));
                    }
                    let frame = Frame::parse(body).ok_or_else(nonsense)?;
                    self.unread.drain(..2 + whole);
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

    /// Tells the peer why the side channel is about to end, if it still listens.
    pub fn refuse(&mut self, cause: &Error) {
        let _ = self.send(&Frame::Refuse(cause.to_string()));
    }
}

impl Drop for SideChannel {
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
