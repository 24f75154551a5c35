//! Wakes a sleeping worker when GPU work ends.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use uct::{Error, Result};

use crate::runtime::{Completion, Device};

/// An eventfd. Callbacks share it, since one may run after its interface is gone.
pub(super) struct Signal(Arc<OwnedFd>);

impl Signal {
    pub fn new() -> Result<Self> {
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map(|descriptor| Self(Arc::new(descriptor)))
            .map_err(|cause| Error::system("create an eventfd", cause))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Call this before looking at completions, so that none ends unseen in between.
    pub fn clear(&self) {
        // It fails only if there was nothing to clear.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// A completion, which raises a [`Signal`] only if someone has gone to sleep on it.
pub(super) struct Watched {
    pub completion: Completion,
    armed: bool,
}

impl Watched {
    pub fn new(completion: Completion) -> Self {
        Self { completion, armed: false }
    }

    /// Whether the work is still running, and `signal` will be raised at its end.
    pub fn arm(&mut self, device: &Device, signal: &Signal) -> bool {
        if self.completion.poll().is_ready() {
            return false;
        }
        if !self.armed {
            let descriptor = Arc::clone(&signal.0);
            // Writing fails only if the counter is full, and then it is readable.
            let raise = move || _ = rustix::io::write(&descriptor, &1_u64.to_ne_bytes());
            // Where that is refused the caller polls instead of sleeping.
            self.armed = device.notify(&self.completion, Box::new(raise)).is_ok();
        }
        self.armed
    }
}
