//! An interface on the stand-in for libibverbs, which records its events.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use uct::plugin::Interface;
use uct::{ConnectionId, Error, Link, Result, Token};

use super::VerbsInterface;
use super::connection::Pending;
use super::progress::Audience;
use crate::host::Host;
use crate::host::tests::host;
use crate::verbs::stand_in;

#[derive(Default)]
pub struct Seen {
    pub connected: usize,
    pub closed: Vec<Error>,
    pub completed: Vec<(Token, Result<()>)>,
}

impl Audience for Seen {
    fn connected(&mut self, _: usize) {
        self.connected += 1;
    }

    fn closed(&mut self, _: usize, cause: &Error) {
        self.closed.push(cause.clone());
    }

    fn completed(&mut self, access: Pending) {
        self.completed.push((access.token, access.outcome));
    }
}

pub struct Worker {
    pub host: Arc<Host>,
    pub interface: VerbsInterface,
    pub seen: Seen,
}

impl Worker {
    pub fn open(settings: &[(&str, &str)]) -> Self {
        let host = Arc::new(host(settings, &[]));
        Self { interface: VerbsInterface::open(&host).unwrap(), host, seen: Seen::default() }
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
        let on = |port| stand_in::connected_queue_pairs(&self.host.adapter(port).unwrap());
        on(0) + on(1)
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
