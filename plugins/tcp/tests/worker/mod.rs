//! A tcp interface that records its events.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use ucs::settings::Settings;
use uct::{ConnectionId, Error, Flow, Handler, Interface, Link, Registry, Result, Span, Token};
use uct_tcp as _;

/// Settings that allow only the loopback device, unless `values` say otherwise.
pub fn settings(values: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::empty();
    for (name, value) in [("NET_DEVICES", "lo")].iter().chain(values) {
        settings.set(name, value);
    }
    settings
}

#[derive(Default)]
pub struct Seen {
    pub connected: Vec<ConnectionId>,
    pub closed: Vec<Error>,
    /// Messages, and the headers of bulk payloads.
    pub messages: Vec<Vec<u8>>,
    pub completed: Vec<Token>,
    /// Where bulk payloads go. One of any other length is discarded.
    pub landing: Vec<Span>,
}

pub const LANDED: Token = Token(u64::MAX);

// SAFETY: tests keep the memory of `landing` alive for longer than the worker.
unsafe impl Handler for Seen {
    fn connected(&mut self, connection: ConnectionId, _: Link) {
        self.connected.push(connection);
    }
    fn closed(&mut self, _: ConnectionId, cause: Error) {
        self.closed.push(cause);
    }
    fn message(&mut self, _: ConnectionId, message: &[u8]) -> Flow {
        self.messages.push(message.into());
        Flow::More
    }
    fn descriptor(&mut self, _: ConnectionId, _: OwnedFd) {
        panic!("tcp carries no descriptors");
    }
    fn place(&mut self, _: ConnectionId, header: &[u8], length: usize) -> Option<(&[Span], Token)> {
        self.messages.push(header.into());
        let room: usize = self.landing.iter().map(|span| span.length).sum();
        (room == length).then_some((&self.landing, LANDED))
    }
    fn completed(&mut self, token: Token, result: Result<()>) {
        result.unwrap();
        self.completed.push(token);
    }
}

pub struct Worker {
    pub interface: Interface,
    pub seen: Seen,
}

impl Worker {
    pub fn open(values: &[(&str, &str)]) -> Result<Self> {
        let domain = Registry::linked().component("tcp").unwrap().open(&settings(values))?;
        Ok(Self { interface: domain.interface()?, seen: Seen::default() })
    }

    /// A worker that listens on 127.0.0.1 alone.
    pub fn on_loopback() -> Self {
        Self::open(&[("TCP_AF_PRIO", "inet")]).unwrap()
    }

    /// Where a worker of [`Worker::on_loopback`] listens.
    pub fn socket_address(&self) -> SocketAddr {
        let address = self.interface.address();
        (Ipv4Addr::LOCALHOST, u16::from_le_bytes([address[23], address[24]])).into()
    }

    pub fn dial(&mut self, peer: &Self) -> Result<ConnectionId> {
        self.interface.connect(&peer.interface.address(), &Link::default())
    }

    /// Connects to `peer`, and gives the ids on both sides.
    pub fn connect(&mut self, peer: &mut Self) -> (ConnectionId, ConnectionId) {
        let earlier = peer.seen.connected.len();
        let near = self.dial(peer).unwrap();
        until(|| {
            assert_eq!(self.step().closed, []);
            peer.step().connected.len() > earlier
        });
        (near, peer.seen.connected[earlier])
    }

    pub fn signalled(&self) -> bool {
        let descriptor = self.interface.descriptor().unwrap();
        poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub fn step(&mut self) -> &Seen {
        self.interface.progress(self.signalled(), &mut self.seen).unwrap();
        &self.seen
    }
}

#[track_caller]
pub fn until(mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < Duration::from_secs(120), "waited too long");
        std::thread::yield_now();
    }
}
