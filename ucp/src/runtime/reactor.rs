//! What the service thread sleeps on: its workers' descriptors, and a doorbell.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use ucs::event::{Doorbell, EpollSet, EventFlags};

use crate::{Error, Result};

const DOORBELL: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct Reactor {
    epoll: EpollSet,
    doorbell: Doorbell,
    is_running: AtomicBool,
    is_stopped: AtomicBool,
}

pub(super) enum Event {
    Doorbell,
    /// The descriptor of the worker with this key is readable.
    Readable(usize),
}

impl Reactor {
    pub fn new() -> Result<Self> {
        let doorbell =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        let epoll = EpollSet::of(&[(doorbell.as_fd(), DOORBELL)])
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        Ok(Self { epoll, doorbell, is_running: false.into(), is_stopped: false.into() })
    }

    /// Whether a thread serves it.
    pub fn is_running(&self) -> bool {
        self.is_running.load(Acquire)
    }

    pub fn set_running(&self) {
        self.is_running.store(true, Release);
    }

    /// Whether the thread is to end.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Acquire)
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Release);
        self.ring();
    }

    pub fn ring(&self) {
        self.doorbell.ring();
    }

    /// Adds a worker's descriptor, which is not watched yet.
    pub fn add(&self, key: usize, descriptor: &impl AsFd) -> Result<()> {
        self.epoll
            .add(descriptor, key as u64, EventFlags::ONESHOT)
            .map_err(|cause| Error::system("watch a worker", cause))
    }

    pub fn remove(&self, descriptor: &impl AsFd) {
        self.epoll.remove(descriptor);
    }

    /// Asks for one event, when the descriptor is next readable.
    pub fn watch(&self, key: usize, descriptor: &impl AsFd) {
        let flags = EventFlags::IN | EventFlags::ONESHOT;
        // This fails only for a worker that has just been removed.
        let _ = self.epoll.modify(descriptor, key as u64, flags);
    }

    /// Sleeps for at most `longest`, and reports what has happened.
    pub fn wait(&self, mut longest: Duration, mut report: impl FnMut(Event)) {
        // The time-out of epoll is rounded up to a millisecond, and that of poll is exact.
        if !longest.is_zero() && longest < Duration::from_millis(1) {
            let mut epoll = [PollFd::new(&self.epoll, PollFlags::IN)];
            if poll(&mut epoll, longest.try_into().ok().as_ref()) == Ok(0) {
                return;
            }
            longest = Duration::ZERO;
        }
        let mut space = [MaybeUninit::uninit(); 16];
        let Ok(events) = self.epoll.wait(&mut space, Some(longest)) else { return };
        for (key, _) in events {
            report(match key {
                DOORBELL => {
                    self.doorbell.clear();
                    Event::Doorbell
                }
                key => Event::Readable(key as usize),
            });
        }
    }
}
