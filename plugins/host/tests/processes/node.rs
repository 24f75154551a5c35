//! An interface, and a record of its events.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use ucs::settings::Settings;
use uct::{
    ConnectionId, Domain, Error, Flow, Handler, Interface, Link, Posted, Registry, Span, Token,
};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn domain(name: &str) -> Arc<Domain> {
    Registry::linked().component(name).unwrap().open(&Settings::empty()).unwrap()
}

#[derive(Default)]
pub struct Record {
    pub connected: VecDeque<(ConnectionId, Link)>,
    pub closed: VecDeque<(ConnectionId, Error)>,
    pub messages: VecDeque<(ConnectionId, Vec<u8>)>,
    pub descriptors: VecDeque<OwnedFd>,
}

// SAFETY: it places nothing.
unsafe impl Handler for Record {
    fn connected(&mut self, connection: ConnectionId, link: Link) {
        self.connected.push_back((connection, link));
    }

    fn closed(&mut self, connection: ConnectionId, cause: Error) {
        self.closed.push_back((connection, cause));
    }

    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        self.messages.push_back((connection, message.to_vec()));
        Flow::More
    }

    fn descriptor(&mut self, _: ConnectionId, descriptor: OwnedFd) {
        self.descriptors.push_back(descriptor);
    }

    fn place(&mut self, _: ConnectionId, _: &[u8], _: usize) -> Option<(&[Span], Token)> {
        None
    }

    fn completed(&mut self, _: Token, _: uct::Result<()>) {}
}

/// An interface of `shm`, which sleeps whenever it waits.
pub struct Node {
    pub interface: Interface,
    pub record: Record,
}

impl Node {
    pub fn new() -> Self {
        Self { interface: domain("shm").interface().unwrap(), record: Record::default() }
    }

    pub fn progress(&mut self, signalled: bool) {
        self.interface.progress(signalled, &mut self.record).unwrap();
    }

    pub fn is_readable_within(&self, time: Duration) -> bool {
        let descriptor = self.interface.descriptor().unwrap();
        let time = time.try_into().unwrap();
        poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&time)).unwrap() == 1
    }

    pub fn wait<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(result) = attempt(self) {
                return result;
            }
            assert!(start.elapsed() < PATIENCE, "the awaited event never came");
            let sleeps = self.interface.arm();
            assert!(!sleeps || self.is_readable_within(PATIENCE), "a wake-up was lost");
            self.progress(sleeps);
        }
    }

    pub fn connected(&mut self) -> (ConnectionId, Link) {
        self.wait(|node| node.record.connected.pop_front())
    }

    pub fn closed(&mut self) -> (ConnectionId, Error) {
        self.wait(|node| node.record.closed.pop_front())
    }

    pub fn connect(&mut self, address: &[u8]) -> (ConnectionId, Link) {
        self.interface.connect(address, &Link::default()).unwrap();
        self.connected()
    }

    /// Connects to a node of this process, and gives the two ids.
    pub fn join(&mut self, other: &mut Self) -> (ConnectionId, ConnectionId) {
        self.interface.connect(&other.interface.address(), &Link::default()).unwrap();
        let accepted = other.connected().0;
        (self.connected().0, accepted)
    }

    pub fn send(&mut self, connection: ConnectionId, message: &[u8]) {
        self.wait(|node| {
            let posted = node.interface.send(connection, &[], message, Token(1)).unwrap();
            (posted == Posted::Done).then_some(())
        });
    }

    pub fn receive(&mut self) -> Vec<u8> {
        self.wait(|node| node.record.messages.pop_front()).1
    }
}
