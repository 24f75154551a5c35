//! The one descriptor that stands for all of an interface's sockets.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use ucs::event::{EpollSet, EventFlags, Timer};
use uct::{Error, Result};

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
    fn pack(self) -> u64 {
        match self {
            Self::Listener => 0,
            Self::Retry => 1,
            Self::Connection(index) => index as u64 + 2,
        }
    }

    fn unpack(key: u64) -> Self {
        match key {
            0 => Self::Listener,
            1 => Self::Retry,
            other => Self::Connection(other as usize - 2),
        }
    }
}

/// An epoll set, with a timer for the changes that nobody announces.
pub struct Poller {
    epoll: EpollSet,
    timer: Timer,
    /// What the timer was set to, while it runs.
    delay: Option<Duration>,
}

impl Poller {
    /// A poller that watches no socket.
    pub fn new() -> Result<Self> {
        let timer = Timer::new().map_err(|cause| Error::system("create a timer", cause))?;
        let epoll = EpollSet::of(&[(timer.as_fd(), Source::Retry.pack())])
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        Ok(Self { epoll, timer, delay: None })
    }

    /// Reports `source` while `socket` is readable. Watching it again changes nothing.
    pub fn watch(&self, socket: impl AsFd, source: Source) -> Result<()> {
        match self.epoll.add(socket, source.pack(), EventFlags::IN) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(cause) => Err(Error::system("watch a socket", cause)),
        }
    }

    /// Stops watching `socket`, if it is watched.
    pub fn forget(&self, socket: impl AsFd) {
        self.epoll.remove(socket);
    }

    /// Reports [`Source::Retry`] once, shortly.
    pub fn retry_later(&mut self) {
        self.retry_within(RETRY_AFTER);
    }

    /// Reports [`Source::Retry`] once, after at most `delay`.
    pub fn retry_within(&mut self, delay: Duration) {
        if self.delay.is_none_or(|running| running > delay) {
            self.timer.set(delay);
            self.delay = Some(delay);
        }
    }

    /// Some of the sources that need attention now; the rest come in later calls.
    pub fn ready(&mut self) -> Result<Vec<Source>> {
        let mut space = [MaybeUninit::uninit(); 64];
        let ready = self
            .epoll
            .wait(&mut space, Some(Duration::ZERO))
            .map_err(|cause| Error::system("poll the sockets", cause))?;
        let sources: Vec<_> = ready.map(|(key, _)| Source::unpack(key)).collect();
        if sources.iter().any(|source| matches!(source, Source::Retry)) {
            self.delay = None;
            self.timer.clear();
        }
        Ok(sources)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
