//! An interface that records its events.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucs::settings::Settings;
use uct::{
    ConnectionId, Domain, Error, Flow, Handler, Interface, Link, Registry, Result, Span, Token,
};
use uct_rc_verbs as _;

/// Few buffers unless `values` say otherwise, since an emulator is slow to pin them.
pub fn settings(values: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::empty();
    for (name, value) in [("RC_RX_QUEUE_LEN", "64")].iter().chain(values) {
        settings.set(name, value);
    }
    settings
}

pub fn open(values: &[(&str, &str)]) -> Result<Arc<Domain>> {
    Registry::linked().component("rc_verbs").unwrap().open(&settings(values))
}

#[derive(Default)]
pub struct Seen {
    pub connected: Vec<ConnectionId>,
    pub closed: Vec<Error>,
    pub messages: Vec<(ConnectionId, Vec<u8>)>,
    pub completed: Vec<(Token, Result<()>)>,
}

// SAFETY: it places no bulk payload.
unsafe impl Handler for Seen {
    fn connected(&mut self, connection: ConnectionId, _: Link) {
        self.connected.push(connection);
    }
    fn closed(&mut self, _: ConnectionId, cause: Error) {
        self.closed.push(cause);
    }
    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        self.messages.push((connection, message.into()));
        Flow::More
    }
    fn descriptor(&mut self, _: ConnectionId, _: OwnedFd) {
        panic!("rc_verbs carries no descriptors");
    }
    fn place(&mut self, _: ConnectionId, _: &[u8], _: usize) -> Option<(&[Span], Token)> {
        panic!("rc_verbs carries no bulk payloads");
    }
    fn completed(&mut self, token: Token, result: Result<()>) {
        self.completed.push((token, result));
    }
}

pub struct Worker {
    pub interface: Interface,
    pub seen: Seen,
}

impl Worker {
    pub fn open(values: &[(&str, &str)]) -> Self {
        Self { interface: open(values).unwrap().interface().unwrap(), seen: Seen::default() }
    }

    pub fn dial(&mut self, peer: &Self) -> ConnectionId {
        self.interface.connect(&peer.interface.address(), &Link::default()).unwrap()
    }

    pub fn connect(&mut self, peer: &mut Self) -> ConnectionId {
        let (earlier, connection) = (peer.seen.connected.len(), self.dial(peer));
        until(|| {
            assert_eq!(self.step().closed, []);
            peer.step().connected.len() > earlier && self.seen.connected.contains(&connection)
        });
        connection
    }

    pub fn step(&mut self) -> &Seen {
        self.interface.progress(true, &mut self.seen).unwrap();
        &self.seen
    }

    /// Closes the interface, and gives the counts that it logs.
    pub fn counts(self) -> impl Fn(&str) -> u64 {
        // Another test may have installed it.
        let _ = log::set_logger(&LastCounts);
        log::set_max_level(log::LevelFilter::Debug);
        drop(self);
        let line = LAST_COUNTS.take();
        println!("{line}");
        move |name| {
            line.split(' ').find_map(|count| count.strip_prefix(name)?[1..].parse().ok()).unwrap()
        }
    }
}

thread_local! {
    static LAST_COUNTS: RefCell<String> = RefCell::default();
}

struct LastCounts;

impl log::Log for LastCounts {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }
    fn log(&self, record: &log::Record<'_>) {
        if let Some(counts) = record.args().to_string().strip_prefix("rc_verbs counts: ") {
            LAST_COUNTS.set(counts.into());
        }
    }
    fn flush(&self) {}
}

#[track_caller]
pub fn until(mut reached: impl FnMut() -> bool) {
    let start = Instant::now();
    while !reached() {
        assert!(start.elapsed() < Duration::from_secs(120), "waited too long");
        std::thread::yield_now();
    }
}
