//! The one descriptor that stands for all of an interface's sockets.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use uct::{Error, Result};

const NO_TIME: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// What needs attention.
#[derive(Clone, Copy)]
pub enum Source {
    /// The listening socket.
    Listener,
    /// Whatever waited for the timer.
    Retry,
    /// The socket of the connection with this index.
    Connection(usize),
}

impl Source {
    fn pack(self) -> EventData {
        EventData::new_u64(match self {
            Self::Listener => 0,
            Self::Retry => 1,
            Self::Connection(index) => index as u64 + 2,
        })
    }

    fn unpack(data: EventData) -> Self {
        match data.u64() {
            0 => Self::Listener,
            1 => Self::Retry,
            other => Self::Connection(other as usize - 2),
        }
    }
}

/// An epoll set, with a timer for the changes that nobody announces.
pub struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    /// What the timer was set to, while it runs.
    delay: Option<Duration>,
}

impl Poller {
    /// A poller that watches no socket.
    pub fn new() -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )
        .map_err(|cause| Error::system("create a timer", cause))?;
        let poller = Self { epoll, timer, delay: None };
        poller.watch(&poller.timer, Source::Retry)?;
        Ok(poller)
    }

    /// Reports `source` while `socket` is readable. Watching it again changes nothing.
    pub fn watch(&self, socket: impl AsFd, source: Source) -> Result<()> {
        match epoll::add(&self.epoll, socket, source.pack(), EventFlags::IN) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(cause) => Err(Error::system("watch a socket", cause)),
        }
    }

    /// Stops watching `socket`, if it is watched. Closing it would not, while a forked child
    /// holds a copy.
    pub fn forget(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Reports [`Source::Retry`] once, shortly.
    pub fn retry_later(&mut self) {
        self.retry_within(RETRY_AFTER);
    }

    /// Reports [`Source::Retry`] once, after at most `delay`. False says that the timer failed.
    pub fn retry_within(&mut self, delay: Duration) -> bool {
        if self.delay.is_some_and(|running| running <= delay) {
            return true;
        }
        let Ok(it_value) = delay.try_into() else { return false };
        let once = Itimerspec { it_interval: NO_TIME, it_value };
        let is_set = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).is_ok();
        self.delay = is_set.then_some(delay);
        is_set
    }

    /// Some of the sources that need attention now; the rest come in later calls.
    pub fn ready(&mut self) -> Result<Vec<Source>> {
        let mut space = [MaybeUninit::uninit(); 64];
        let sources: Vec<_> = match epoll::wait(&self.epoll, &mut space, Some(&NO_TIME)) {
            Ok((events, _)) => events.iter().map(|event| Source::unpack(event.data)).collect(),
            Err(Errno::INTR) => Vec::new(),
            Err(cause) => return Err(Error::system("poll the sockets", cause)),
        };
        if sources.iter().any(|source| matches!(source, Source::Retry)) {
            self.delay = None;
            rustix::io::read(&self.timer, &mut [0; 8])
                .map_err(|cause| Error::system("read a timer", cause))?;
        }
        Ok(sources)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
