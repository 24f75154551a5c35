//! An interface on the simulated libibverbs, which records its events.

use std::thread;
use std::time::{Duration, Instant};

use uct::plugin::Interface;
use uct::{ConnectionId, Error, Link, Result, Token};

use super::VerbsInterface;
use super::events::EventSink;
use crate::host::tests::TestHost;

#[derive(Default)]
pub struct Seen {
    pub connected: usize,
    pub closed: Vec<Error>,
    pub completed: Vec<(Token, Result<()>)>,
}

impl EventSink for Seen {
    fn connected(&mut self, _: usize) {
        self.connected += 1;
    }

    fn closed(&mut self, _: usize, cause: &Error) {
        self.closed.push(cause.clone());
    }

    fn completed(&mut self, token: Token, outcome: Result<()>) {
        self.completed.push((token, outcome));
    }
}

pub struct Worker {
    pub interface: VerbsInterface,
    pub host: TestHost,
    pub seen: Seen,
}

impl Worker {
    /// Two workers on hosts of one fabric.
    pub fn pair(settings: &[(&str, &str)]) -> [Self; 2] {
        let first = TestHost::new(settings, &[]);
        [first.neighbour(settings), first].map(|host| Self {
            interface: VerbsInterface::open(&host.host).unwrap(),
            host,
            seen: Seen::default(),
        })
    }

    pub fn step(&mut self) -> &Seen {
        self.interface.advance(true, &mut self.seen).unwrap();
        &self.seen
    }

    /// Dials `address`, and waits until this side is connected or has failed.
    pub fn connect(&mut self, address: &[u8]) -> Result<ConnectionId> {
        let connection = self.interface.connect(address, &Link::default())?;
        let earlier = self.seen.connected;
        until(|| self.step().connected > earlier || !self.seen.closed.is_empty());
        self.seen.closed.pop().map_or(Ok(connection), Err)
    }

    /// Its queue pairs that are connected to a peer's, on either device.
    pub fn queue_pairs(&self) -> usize {
        self.host.simulated.connected_queue_pairs().len()
    }
}

#[track_caller]
pub fn until(mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < Duration::from_secs(120), "waited too long");
        thread::sleep(Duration::from_micros(100));
    }
}
