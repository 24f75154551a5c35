//! An engine whose one transport counts messages, and is armed as shm is.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use crate::driver::Bell;
use crate::ring::Flag;

/// The transport and its descriptor.
pub struct Poller {
    sent: AtomicU64,
    armed: Flag,
    descriptor: Bell,
}

impl Poller {
    /// What the peer does to send message `number`.
    pub fn send(&self, number: u64) {
        self.sent.store(number, Relaxed);
        if self.armed.take() {
            self.descriptor.ring();
        }
    }

    pub fn kick(&self) {
        self.descriptor.ring();
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

#[derive(Default)]
pub struct Ops {
    pub needs_care: bool,
}

impl Ops {
    pub fn is_awaited(&self) -> bool {
        false
    }

    pub fn take_chores(&mut self) -> (Vec<Waker>, Vec<Box<dyn Send>>) {
        Default::default()
    }
}

pub struct Engine {
    pub ops: Ops,
    pub received: u64,
    poller: Arc<Poller>,
    /// Whether progress is to look at the transport, and at its descriptor. A waiter that looked on
    /// every spin would multiply the orders to explore, and add no new one.
    looks: bool,
    polls: bool,
}

impl Engine {
    pub fn new() -> Self {
        // SAFETY: a flag starts as zeros.
        let (sent, armed) = (AtomicU64::new(0), unsafe { std::mem::zeroed() });
        let poller = Arc::new(Poller { sent, armed, descriptor: Bell::new().unwrap() });
        Self { ops: Ops::default(), received: 0, poller, looks: true, polls: false }
    }

    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    pub fn events(&self) -> u64 {
        self.received
    }

    pub fn expect_signals(&mut self) {
        (self.looks, self.polls) = (true, true);
    }

    pub fn patience(&self) -> Duration {
        Duration::MAX
    }

    pub fn progress(&mut self) -> bool {
        let before = self.received;
        if std::mem::take(&mut self.polls) {
            self.poller.descriptor.clear();
        }
        if std::mem::take(&mut self.looks) {
            self.poller.armed.lower();
            self.received = self.poller.sent.load(Relaxed);
        }
        self.received != before
    }

    pub fn arm(&mut self) -> bool {
        self.poller.armed.raise();
        self.looks = true;
        self.poller.sent.load(Relaxed) == self.received
    }
}
