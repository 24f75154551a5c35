//! The other end of a side channel, as all the parts of a session know it.

use uct::{Error, ErrorKind, Result};

use super::frame::{Frame, Name, Role};
use super::side_channel::SideChannel;
use crate::fabric::{HostInfo, PortPair};
use crate::host::Host;

pub struct Peer {
    pub channel: u64,
    pub side_channel: SideChannel,
    pub info: HostInfo,
    /// By port, whether the peer has said that it is down.
    pub is_down: Vec<bool>,
}

impl Peer {
    pub fn new(channel: u64, side_channel: SideChannel, info: HostInfo) -> Self {
        Self { channel, side_channel, is_down: vec![false; info.ports.len()], info }
    }

    pub fn send(&mut self, frame: &Frame) -> Result<()> {
        self.side_channel.send(frame)
    }

    pub fn release(&mut self, role: Role, pair: PortPair) -> Result<()> {
        self.send(&Frame::Release(Name { role, pair }))
    }

    /// The ports of `pair`, for a message.
    pub fn describe(&self, host: &Host, pair: PortPair) -> String {
        format!("{} to {}", host.port(pair.local).name(), self.info.port(pair.remote).address)
    }

    /// Fails if either port is known to be down.
    pub fn check_ports(&self, host: &Host, pair: PortPair) -> Result<()> {
        let reason = match host.status.port(pair.local) {
            Err(reason) => format!("{} {reason}", host.port(pair.local).name()),
            Ok(_) if self.is_down[usize::from(pair.remote)] => "the peer's port is down".into(),
            Ok(_) => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unreachable, reason))
    }
}
