//! The epoll set and the timer of an interface.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io;
use ucs::event::{EpollSet, EventFlags, Timer};

/// Whose descriptor is ready. An event may be stale, which only costs a call that would block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Timer,
    Listener(usize),
    Guest(usize),
    Connection(usize),
}

impl Key {
    pub fn to_data(self) -> u64 {
        let (kind, index) = match self {
            Self::Timer => (0, 0),
            Self::Listener(index) => (1, index),
            Self::Guest(index) => (2, index),
            Self::Connection(index) => (3, index),
        };
        (index as u64) << 2 | kind
    }

    fn from_data(data: u64) -> Self {
        let index = (data >> 2) as usize;
        match data & 3 {
            0 => Self::Timer,
            1 => Self::Listener(index),
            2 => Self::Guest(index),
            _ => Self::Connection(index),
        }
    }
}

pub struct Poller {
    /// Each socket holds it too, in order to leave the set when it is dropped.
    pub set: Arc<EpollSet>,
    timer: Timer,
    alarm: Option<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let timer = Timer::new()?;
        let set = EpollSet::of(&[(timer.as_fd(), Key::Timer.to_data())])?;
        Ok(Self { set: Arc::new(set), timer, alarm: None })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    /// Appends some of what is ready now to `ready`. The kernel takes turns among the rest.
    pub fn poll(&self, ready: &mut Vec<(Key, EventFlags)>) -> io::Result<()> {
        let mut room = [MaybeUninit::uninit(); 64];
        let events = self.set.wait(&mut room, Some(Duration::ZERO))?;
        ready.extend(events.map(|(data, flags)| (Key::from_data(data), flags)));
        Ok(())
    }

    /// Has [`Key::Timer`] reported at `time` or earlier. Whoever is woken early asks again.
    pub fn wake_by(&mut self, time: Instant) {
        if self.alarm.is_none_or(|alarm| time < alarm) {
            self.alarm = Some(time);
            self.timer.set(time.saturating_duration_since(Instant::now()));
        }
    }

    pub fn silence_timer(&mut self) {
        self.alarm = None;
        self.timer.clear();
    }
}
