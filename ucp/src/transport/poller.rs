//! The one descriptor that a worker sleeps on.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{Timespec, epoll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use ucs::error::{Error, Result};
use ucs::event::Doorbell;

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
    epoll: OwnedFd,
    kick: Doorbell,
    timer: OwnedFd,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )
        .map_err(|cause| Error::system("create a timer", cause))?;
        let kick =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        let poller = Self { epoll, kick, timer };
        poller.add(poller.kick.as_fd(), KICK, epoll::EventFlags::IN)?;
        poller.watch(poller.timer.as_fd(), Signal::Timer)?;
        Ok(poller)
    }

    pub fn watch(&self, descriptor: BorrowedFd<'_>, signal: Signal) -> Result<()> {
        let readable = epoll::EventFlags::IN;
        match signal {
            Signal::Interface(id) => self.add(descriptor, id.0.into(), readable),
            // By edge, so that a caller who cannot be accepted for lack of descriptors is no spin.
            Signal::Listener => self.add(descriptor, LISTENER, readable | epoll::EventFlags::ET),
            Signal::Timer => self.add(descriptor, TIMER, readable),
        }
    }

    fn add(&self, descriptor: BorrowedFd<'_>, data: u64, flags: epoll::EventFlags) -> Result<()> {
        epoll::add(&self.epoll, descriptor, epoll::EventData::new_u64(data), flags)
            .map_err(|cause| Error::system("watch a descriptor", cause))
    }

    /// Makes the poller readable until it is next polled.
    pub fn kick(&self) {
        self.kick.ring();
    }

    /// Has [`Signal::Timer`] reported once, after `delay`, in the place of any earlier setting.
    pub fn set_timer(&self, delay: Duration) {
        // A time of zero would stop the timer.
        let delay = delay.max(Duration::from_nanos(1));
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // It cannot fail for a valid time.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    /// Reports what is readable now.
    pub fn poll(&self, mut report: impl FnMut(Signal)) {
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
                TIMER => {
                    // This fails only if the timer has been set again since.
                    let _ = rustix::io::read(&self.timer, &mut [0; 8]);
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
