//! The one descriptor that a worker sleeps on.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use ucs::error::{Error, Result};
use ucs::event::{Doorbell, EpollSet, EventFlags, Timer};

use super::InterfaceId;

/// What made the poller readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Interface(InterfaceId),
    Listener,
    Timer,
}

const TIMER: u64 = u64::MAX - 2;
const LISTENER: u64 = u64::MAX - 1;
const KICK: u64 = u64::MAX;

/// An epoll set of the transports' descriptors, the listeners' sockets and a timer.
#[derive(Debug)]
pub(crate) struct Poller {
    epoll: EpollSet,
    kick: Doorbell,
    timer: Timer,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let timer = Timer::new().map_err(|cause| Error::system("create a timer", cause))?;
        let kick =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        let epoll = EpollSet::of(&[(kick.as_fd(), KICK), (timer.as_fd(), TIMER)])
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        Ok(Self { epoll, kick, timer })
    }

    pub fn watch(&self, descriptor: BorrowedFd<'_>, signal: Signal) -> Result<()> {
        let (key, interest) = match signal {
            Signal::Interface(id) => (id.0.into(), EventFlags::IN),
            // By edge, so that a caller who cannot be accepted for lack of descriptors is no spin.
            Signal::Listener => (LISTENER, EventFlags::IN | EventFlags::ET),
            Signal::Timer => (TIMER, EventFlags::IN),
        };
        self.epoll
            .add(descriptor, key, interest)
            .map_err(|cause| Error::system("watch a descriptor", cause))
    }

    /// Makes the poller readable until it is next polled.
    pub fn kick(&self) {
        self.kick.ring();
    }

    /// Has [`Signal::Timer`] reported once, after `delay`, in the place of any earlier setting.
    pub fn set_timer(&self, delay: Duration) {
        self.timer.set(delay);
    }

    /// Reports what is readable now.
    pub fn poll(&self, mut report: impl FnMut(Signal)) {
        let mut space = [MaybeUninit::uninit(); 16];
        let Ok(events) = self.epoll.wait(&mut space, Some(Duration::ZERO)) else { return };
        for (key, _) in events {
            match key {
                KICK => self.kick.clear(),
                LISTENER => report(Signal::Listener),
                TIMER => {
                    self.timer.clear();
                    report(Signal::Timer);
                }
                index => report(Signal::Interface(InterfaceId(index as u16))),
            }
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
