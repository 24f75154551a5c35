//! Where a blocked thread sleeps, and the waker that ends its sleep.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Wake;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::futex;
use ucs::event::Doorbell;

const RUNNING: u32 = 0;
const WOKEN: u32 = 1;
const ON_FUTEX: u32 = 2;
const ON_DESCRIPTOR: u32 = 3;

/// Waking it makes a system call only if its thread is asleep. A sleep can end for no reason, and
/// publishes nothing: the thread takes the worker's lock to find out what has happened.
pub(super) struct Parker {
    state: AtomicU32,
    /// A worker's parkers share this, since only one of them at a time sleeps on the descriptor.
    doorbell: Arc<Doorbell>,
}

impl Parker {
    pub fn new(doorbell: &Arc<Doorbell>) -> Self {
        Self { state: AtomicU32::new(RUNNING), doorbell: Arc::clone(doorbell) }
    }

    /// Forgets earlier wake-ups. The thread calls this under the lock, before each sleep.
    pub fn reset(&self) {
        self.state.store(RUNNING, Relaxed);
    }

    pub fn is_woken(&self) -> bool {
        self.state.load(Relaxed) == WOKEN
    }

    /// Sleeps until it is woken, for at most `longest`.
    pub fn park(&self, longest: Duration) {
        if self.go_to(ON_FUTEX) {
            let timeout = longest.try_into().ok();
            let _ = futex::wait(&self.state, futex::Flags::PRIVATE, ON_FUTEX, timeout.as_ref());
            let _ = self.state.compare_exchange(ON_FUTEX, RUNNING, Relaxed, Relaxed);
        }
    }

    /// As [`Parker::park`], and also until `descriptor` is readable.
    pub fn park_on(&self, descriptor: &impl AsFd, longest: Duration) {
        if self.go_to(ON_DESCRIPTOR) {
            let mut watched = [
                PollFd::new(descriptor, PollFlags::IN),
                PollFd::new(&*self.doorbell, PollFlags::IN),
            ];
            let _ = poll(&mut watched, longest.try_into().ok().as_ref());
            let _ = self.state.compare_exchange(ON_DESCRIPTOR, RUNNING, Relaxed, Relaxed);
            // A ring that comes later than this ends the next sleep early, and is cleared then.
            if !watched[1].revents().is_empty() {
                self.doorbell.clear();
            }
        }
    }

    /// Says where the thread will sleep, unless it has been woken already.
    fn go_to(&self, place: u32) -> bool {
        self.state.compare_exchange(RUNNING, place, Relaxed, Relaxed).is_ok()
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        match self.state.swap(WOKEN, Relaxed) {
            ON_FUTEX => drop(futex::wake(&self.state, futex::Flags::PRIVATE, 1)),
            ON_DESCRIPTOR => self.doorbell.ring(),
            _ => {}
        }
    }
}
