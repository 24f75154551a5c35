//! The epoll set and the timer of an interface.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::{self, Errno};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// Whose descriptor is ready. An event may be stale, which only costs a call that would block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Timer,
    Listener(usize),
    Guest(usize),
    Connection(usize),
}

impl Key {
    pub fn to_data(self) -> EventData {
        let (kind, index) = match self {
            Self::Timer => (0, 0),
            Self::Listener(index) => (1, index),
            Self::Guest(index) => (2, index),
            Self::Connection(index) => (3, index),
        };
        EventData::new_u64((index as u64) << 2 | kind)
    }

    fn from_data(data: EventData) -> Self {
        let index = (data.u64() >> 2) as usize;
        match data.u64() & 3 {
            0 => Self::Timer,
            1 => Self::Listener(index),
            2 => Self::Guest(index),
            _ => Self::Connection(index),
        }
    }
}

pub struct Poller {
    /// Each socket holds it too, in order to leave the set when it is dropped.
    pub set: Arc<OwnedFd>,
    timer: OwnedFd,
    alarm: Option<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?;
        epoll::add(&set, &timer, Key::Timer.to_data(), EventFlags::IN)?;
        Ok(Self { set: Arc::new(set), timer, alarm: None })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    /// Appends some of what is ready now to `ready`. The kernel takes turns among the rest.
    pub fn poll(&self, ready: &mut Vec<(Key, EventFlags)>) -> io::Result<()> {
        let mut events = [MaybeUninit::<Event>::uninit(); 64];
        match epoll::wait(&self.set, &mut events, Some(&Timespec::default())) {
            Ok((events, _)) => {
                ready.extend(events.iter().map(|event| (Key::from_data(event.data), event.flags)));
                Ok(())
            }
            Err(Errno::INTR) => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    /// Has [`Key::Timer`] reported at `time` or earlier. Whoever is woken early asks again.
    pub fn wake_by(&mut self, time: Instant) {
        if self.alarm.is_none_or(|alarm| time < alarm) {
            self.alarm = Some(time);
            self.set_timer(
                time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1)),
            );
        }
    }

    pub fn silence_timer(&mut self) {
        self.alarm = None;
        self.set_timer(Duration::ZERO);
    }

    /// Setting a timer also forgets that it has fired, and zero stops it.
    fn set_timer(&self, delay: Duration) {
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos() as _ };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        // This fails only for a bad descriptor or a bad time.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}
