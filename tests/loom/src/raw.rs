//! A core whose one transport counts messages, and is armed as shm is.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use ucs::event::Doorbell;

use crate::ring::Flag;

/// The receive of the message with this number.
#[derive(Clone, Copy, PartialEq)]
pub struct RequestId(pub u64);

/// The transport and its descriptor.
pub struct Poller {
    sent: AtomicU64,
    armed: Flag,
    descriptor: Doorbell,
    /// The peer's, which is rung when a transfer has reached it.
    pub delivered: Doorbell,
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

pub struct Core {
    poller: Arc<Poller>,
    received: u64,
    has_transfer: bool,
    awaited: Vec<(RequestId, Waker)>,
    to_wake: Vec<Waker>,
    has_deferred_work: bool,
    /// Whether progress is to look at the transport, and at its descriptor. A waiter that looked on
    /// every spin would multiply the orders to explore, and add no new one.
    looks: bool,
    polls: bool,
}

impl Core {
    pub fn new() -> Self {
        // SAFETY: a flag starts as zeros.
        let (sent, armed) = (AtomicU64::new(0), unsafe { std::mem::zeroed() });
        let [descriptor, delivered] = [(); 2].map(|()| Doorbell::new().unwrap());
        Self {
            poller: Arc::new(Poller { sent, armed, descriptor, delivered }),
            received: 0,
            has_transfer: false,
            awaited: Vec::new(),
            to_wake: Vec::new(),
            has_deferred_work: false,
            looks: true,
            polls: false,
        }
    }

    /// Starts a send that the next progress call finishes.
    pub fn start_transfer(&mut self) {
        self.has_transfer = true;
        self.has_deferred_work = true;
    }

    pub fn needs_progress(&self) -> bool {
        self.has_transfer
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

    pub fn progress(&mut self) -> bool {
        let before = self.received;
        if std::mem::take(&mut self.has_transfer) {
            self.poller.delivered.ring();
        }
        if std::mem::take(&mut self.polls) {
            self.poller.descriptor.clear();
        }
        if std::mem::take(&mut self.looks) {
            self.poller.armed.lower();
            self.received = self.poller.sent.load(Relaxed);
        }
        for (_, waker) in self.awaited.extract_if(.., |(op, _)| op.0 <= self.received) {
            self.to_wake.push(waker);
            self.has_deferred_work = true;
        }
        self.received != before
    }

    pub fn arm(&mut self) -> bool {
        self.poller.armed.raise();
        self.looks = true;
        self.poller.sent.load(Relaxed) == self.received && !self.has_transfer
    }

    pub fn has_ended(&self, op: RequestId) -> bool {
        op.0 <= self.received
    }

    pub fn wake_on_end(&mut self, op: RequestId, waker: &Waker) {
        self.take_waker(op);
        self.awaited.push((op, waker.clone()));
    }

    pub fn take_waker(&mut self, op: RequestId) -> Option<Waker> {
        self.awaited.extract_if(.., |(other, _)| *other == op).next().map(|(_, waker)| waker)
    }

    pub fn is_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn has_deferred_work(&self) -> bool {
        self.has_deferred_work
    }

    pub fn set_deferred_work(&mut self, on: bool) {
        self.has_deferred_work = on;
    }

    pub fn take_deferred_work(&mut self) -> (Vec<Waker>, Vec<Box<dyn Send>>) {
        (std::mem::take(&mut self.to_wake), Vec::new())
    }
}
