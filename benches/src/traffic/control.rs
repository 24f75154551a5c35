//! A socket between the two processes, for what is not timed.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::library::Library;

pub struct Control(TcpStream);

impl Control {
    /// Connects to `server`, or else waits for the client on loopback.
    pub fn open(server: Option<IpAddr>, port: u16) -> Result<Self> {
        let socket = match server {
            Some(server) => TcpStream::connect((server, port))?,
            None => TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.accept()?.0,
        };
        socket.set_nodelay(true)?;
        Ok(Self(socket))
    }

    pub fn tell(&self, bytes: &[u8]) -> Result<()> {
        Ok((&self.0).write_all(&[&bytes.len().to_le_bytes(), bytes].concat())?)
    }

    /// Waits for the other side to tell something. It may need `library` to make progress meanwhile.
    pub fn hear(&self, library: &impl Library) -> Result<Vec<u8>> {
        let moment = Timespec { tv_sec: 0, tv_nsec: 100_000 };
        while poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&moment))? == 0 {
            library.progress();
        }
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_le_bytes(length)];
        (&self.0).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Waits until the other side has come this far too.
    pub fn meet(&self, library: &impl Library) -> Result<()> {
        self.tell(&[])?;
        self.hear(library).map(drop)
    }
}
