//! Wakes a sleeping worker when GPU work ends.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ucs::event::Doorbell;
use uct::{Error, Result};

use crate::driver::Callback;
use crate::runtime::{Completion, Device};

/// Callbacks share the doorbell, since one may run after its interface is gone.
pub(super) struct Signal(Arc<Doorbell>);

impl Signal {
    pub fn new() -> Result<Self> {
        Doorbell::new()
            .map(|doorbell| Self(Arc::new(doorbell)))
            .map_err(|cause| Error::system("create an event descriptor", cause))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Call this before looking at completions, so that none ends unseen in between.
    pub fn clear(&self) {
        self.0.clear();
    }
}

/// A completion, which raises a [`Signal`] only if someone has gone to sleep on it.
pub(super) struct Watched {
    pub completion: Completion,
    /// [`Device::notify`] or [`Device::watch`].
    call_at_end: fn(&Device, &Completion, Callback) -> Result<()>,
    armed: bool,
}

impl Watched {
    /// The end of our own copies.
    pub fn copies(completion: Completion) -> Self {
        Self { completion, call_at_end: Device::notify, armed: false }
    }

    /// The end of the application's work, which may be far off.
    pub fn application_work(completion: Completion) -> Self {
        Self { completion, call_at_end: Device::watch, armed: false }
    }

    /// Whether the work is still running, and `signal` will be raised at its end.
    pub fn arm(&mut self, device: &Device, signal: &Signal) -> bool {
        if self.completion.poll().is_ready() {
            return false;
        }
        if !self.armed {
            let doorbell = Arc::clone(&signal.0);
            let raise = move || doorbell.ring();
            // Where that is refused the caller polls instead of sleeping.
            self.armed = (self.call_at_end)(device, &self.completion, Box::new(raise)).is_ok();
        }
        self.armed
    }
}
