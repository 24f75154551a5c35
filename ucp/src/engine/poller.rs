//! The one descriptor that a worker sleeps on.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{Timespec, epoll};

use super::ports::PortId;
use crate::Error;
use crate::Result;
use crate::driver::Bell;

/// What made the poller readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Port(PortId),
    Listener,
    Kick,
}

const LISTENER: u64 = u64::MAX - 1;
const KICK: u64 = u64::MAX;

/// An epoll set of the transports' descriptors and the listeners' sockets.
#[derive(Debug)]
pub(crate) struct Poller {
    epoll: OwnedFd,
    kick: Bell,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        let poller = Self { epoll, kick: Bell::new()? };
        poller.watch(poller.kick.as_fd(), Signal::Kick)?;
        Ok(poller)
    }

    pub(super) fn watch(&self, descriptor: BorrowedFd<'_>, signal: Signal) -> Result<()> {
        let (data, flags) = match signal {
            Signal::Port(port) => (port.0.into(), epoll::EventFlags::IN),
            // By edge, so that a caller who cannot be accepted for lack of descriptors is no spin.
            Signal::Listener => (LISTENER, epoll::EventFlags::IN | epoll::EventFlags::ET),
            Signal::Kick => (KICK, epoll::EventFlags::IN),
        };
        epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(data), flags)
            .map_err(|cause| Error::system("watch a descriptor", cause))
    }

    /// Makes the poller readable until it is next polled.
    pub fn kick(&self) {
        self.kick.ring();
    }

    /// Reports what is readable now.
    pub(super) fn poll(&self, mut report: impl FnMut(Signal)) {
        let mut space = [MaybeUninit::uninit(); 16];
        // An interrupted call reports nothing, and the next one makes up for it.
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return;
        };
        for event in events {
            match event.data.u64() {
                KICK => self.kick.clear(),
                LISTENER => report(Signal::Listener),
                port => report(Signal::Port(PortId(port as u16))),
            }
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
