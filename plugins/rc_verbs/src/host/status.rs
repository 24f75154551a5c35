//! What the ports are now, and which paths from them are known to work.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ibverbs_sys::ibv_mtu;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::fabric::{Port, PortAddress, PortState};

/// Peers name their ports freely, so the paths that are remembered need a bound.
const MOST_PATHS: usize = 1 << 16;

/// A port that gets another address goes down and comes up again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortChange {
    pub port: u8,
    pub is_up: bool,
}

/// It gives false once it wants no more changes.
type Subscriber = Box<dyn Fn(PortChange) -> bool + Send>;

pub struct Status {
    /// By port. An error is the end of a sentence that says why the port cannot be used.
    ports: Mutex<Vec<Result<PortState, String>>>,
    /// The longest packet that has passed from a port here to a peer's.
    paths: Mutex<FxHashMap<(u8, PortAddress), ibv_mtu>>,
    subscribers: Mutex<Vec<Subscriber>>,
    has_warned_of_loss: AtomicBool,
    has_warned_of_mtu: AtomicBool,
}

impl Status {
    pub(super) fn new(ports: &[Port]) -> Self {
        Self {
            ports: Mutex::new(ports.iter().map(|port| Ok(port.state.clone())).collect()),
            paths: Mutex::default(),
            subscribers: Mutex::default(),
            has_warned_of_loss: AtomicBool::new(false),
            has_warned_of_mtu: AtomicBool::new(false),
        }
    }

    pub fn port(&self, index: u8) -> Result<PortState, String> {
        self.ports.lock()[usize::from(index)].clone()
    }

    pub fn subscribe(&self, subscriber: impl Fn(PortChange) -> bool + Send + 'static) {
        self.subscribers.lock().push(Box::new(subscriber));
    }

    pub(super) fn set(&self, port: u8, state: Result<PortState, String>) {
        let earlier = std::mem::replace(&mut self.ports.lock()[usize::from(port)], state.clone());
        if earlier.as_ref().ok() == state.as_ref().ok() {
            return;
        }
        self.paths.lock().retain(|&(local, _), _| local != port);
        let changes = [earlier.ok().map(|_| false), state.ok().map(|_| true)];
        for is_up in changes.into_iter().flatten() {
            self.subscribers.lock().retain(|subscriber| subscriber(PortChange { port, is_up }));
        }
    }

    /// The MTU of a path that is known to work.
    pub fn path(&self, local: u8, remote: PortAddress) -> Option<ibv_mtu> {
        self.paths.lock().get(&(local, remote)).copied()
    }

    pub fn remember_path(&self, local: u8, remote: PortAddress, mtu: ibv_mtu) {
        let mut paths = self.paths.lock();
        if paths.len() >= MOST_PATHS {
            paths.clear();
        }
        paths.insert((local, remote), mtu);
    }

    /// Forgets the paths from the port `local`, if one is given, and those to `remote`. When a path fails,
    /// either end may be to blame.
    pub fn forget_paths(&self, local: Option<u8>, remote: PortAddress) {
        self.paths.lock().retain(|&(from, to), _| Some(from) != local && to != remote);
    }

    /// Says that a rail is lost. One loss touches many connections, so until a rail has come back only
    /// the first says so in a warning.
    pub fn report_loss(&self, message: &str) {
        let is_known = self.has_warned_of_loss.swap(true, Relaxed);
        log::log!(if is_known { log::Level::Info } else { log::Level::Warn }, "{message}");
    }

    pub fn report_return(&self, message: &str) {
        self.has_warned_of_loss.store(false, Relaxed);
        log::info!("{message}");
    }

    pub fn report_short_mtu(&self, message: &str) {
        if !self.has_warned_of_mtu.swap(true, Relaxed) {
            log::warn!("{message}");
        }
    }
}
