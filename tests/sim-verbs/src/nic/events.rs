//! A queue of events behind a descriptor that is readable while it has any.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::attachment::errno;
use crate::{Result, require};

pub(crate) struct EventQueue<T> {
    events: VecDeque<T>,
    descriptor: OwnedFd,
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<Self> {
        // SAFETY: the call has no preconditions.
        let raw = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) };
        require(raw >= 0, errno(io::Error::last_os_error()))?;
        // SAFETY: the descriptor is new.
        let descriptor = unsafe { OwnedFd::from_raw_fd(raw) };
        Ok(Self { events: VecDeque::with_capacity(64), descriptor })
    }

    pub fn descriptor(&self) -> RawFd {
        self.descriptor.as_raw_fd()
    }

    pub fn push(&mut self, event: T) {
        self.events.push_back(event);
        // SAFETY: the descriptor is open.
        unsafe { libc::eventfd_write(self.descriptor(), 1) };
    }

    pub fn pop(&mut self) -> Option<T> {
        let event = self.events.pop_front()?;
        self.lower_if_empty();
        Some(event)
    }

    pub fn remove(&mut self, unwanted: impl Fn(&T) -> bool) {
        self.events.retain(|event| !unwanted(event));
        self.lower_if_empty();
    }

    fn lower_if_empty(&self) {
        if self.events.is_empty() && poll(self.descriptor(), 0) > 0 {
            // SAFETY: the descriptor is open, and the value outlives the call.
            unsafe { libc::eventfd_read(self.descriptor(), &mut 0) };
        }
    }
}

fn poll(fd: RawFd, milliseconds: i32) -> i32 {
    // SAFETY: the entry outlives the call.
    unsafe {
        libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, milliseconds)
    }
}

/// Gives the next event, waiting as a `read` of the descriptor would.
pub(crate) fn next_event<T>(descriptor: RawFd, mut pop: impl FnMut() -> Option<T>) -> Result<T> {
    loop {
        if let Some(event) = pop() {
            return Ok(event);
        }
        // SAFETY: the call only reads flags.
        let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
        require(flags & libc::O_NONBLOCK == 0, libc::EAGAIN)?;
        require(poll(descriptor, -1) > 0, libc::EINTR)?;
    }
}
