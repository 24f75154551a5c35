//! Sleeping on descriptors: the epoll set, and the doorbell and the timer that wake its thread.
//!
//! Every descriptor here is closed on `exec`.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

pub use rustix::event::epoll::EventFlags;
use rustix::event::epoll::{self, Event, EventData};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::{Errno, Result};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

/// An epoll set, whose members each have a key. It is itself readable while any of them is ready.
#[derive(Debug)]
pub struct EpollSet(OwnedFd);

impl EpollSet {
    /// An empty set.
    pub fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self)
    }

    /// A set that reports each of these keys while its descriptor is readable.
    pub fn of(members: &[(BorrowedFd<'_>, u64)]) -> Result<Self> {
        let set = Self::new()?;
        members.iter().try_for_each(|&(member, key)| set.add(member, key, EventFlags::IN))?;
        Ok(set)
    }

    /// Has `key` reported for the events in `interest`.
    pub fn add(&self, member: impl AsFd, key: u64, interest: EventFlags) -> Result<()> {
        epoll::add(&self.0, member, EventData::new_u64(key), interest)
    }

    /// Replaces the key and the interest of a member.
    pub fn modify(&self, member: impl AsFd, key: u64, interest: EventFlags) -> Result<()> {
        epoll::modify(&self.0, member, EventData::new_u64(key), interest)
    }

    /// Takes `member` out, if it is in. Closing it would not, while a forked child holds a copy.
    pub fn remove(&self, member: impl AsFd) {
        let _ = epoll::delete(&self.0, member);
    }

    /// The keys and events of as many ready members as `room` holds; the rest come in later calls.
    ///
    /// It first sleeps until one is ready, a signal arrives, or `timeout` has passed, which the
    /// kernel rounds up to a millisecond.
    #[inline]
    pub fn wait<'a>(
        &self,
        room: &'a mut [MaybeUninit<Event>],
        timeout: Option<Duration>,
    ) -> Result<impl ExactSizeIterator<Item = (u64, EventFlags)> + use<'a>> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let events: &[Event] = match epoll::wait(&self.0, room, timeout.as_ref()) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => &[],
            Err(cause) => return Err(cause),
        };
        Ok(events.iter().map(|event| ({ event.data }.u64(), event.flags)))
    }
}

impl AsFd for EpollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An eventfd: a descriptor that one thread makes readable for another.
#[derive(Debug)]
pub struct Doorbell(OwnedFd);

impl Doorbell {
    /// A doorbell that is not readable.
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Makes it readable until it is cleared.
    pub fn ring(&self) {
        // This fails only if the counter is full, and then it is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Undoes every ring so far.
    pub fn clear(&self) {
        // This fails only if it was not readable.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A timerfd: a descriptor that becomes readable once a delay has passed.
#[derive(Debug)]
pub struct Timer(OwnedFd);

impl Timer {
    /// A timer that is not running.
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        timerfd_create(TimerfdClockId::Monotonic, flags).map(Self)
    }

    /// Makes it readable after `delay`, and not before, whatever it was set to.
    pub fn set(&self, delay: Duration) {
        // To the kernel, a delay of zero means "stop".
        let delay = delay.clamp(Duration::from_nanos(1), Duration::from_secs(i32::MAX as u64));
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // This fails only for a time that is not valid.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }

    /// Makes it unreadable if it has expired. One that is still running goes on.
    pub fn clear(&self) {
        // This fails only if it was not readable.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(set: &EpollSet, timeout: Duration) -> Vec<u64> {
        let mut room = [MaybeUninit::uninit(); 4];
        set.wait(&mut room, Some(timeout)).unwrap().map(|(key, _)| key).collect()
    }

    #[test]
    fn a_doorbell_is_reported_until_it_is_cleared_or_removed() {
        let doorbell = Doorbell::new().unwrap();
        let set = EpollSet::of(&[(doorbell.as_fd(), 7)]).unwrap();
        doorbell.ring();
        doorbell.ring();
        assert_eq!(keys(&set, Duration::ZERO), [7]);
        doorbell.clear();
        assert_eq!(keys(&set, Duration::ZERO), []);
        doorbell.ring();
        set.remove(&doorbell);
        assert_eq!(keys(&set, Duration::ZERO), []);
    }

    #[test]
    fn a_timer_with_no_delay_expires_and_setting_it_again_undoes_that() {
        let timer = Timer::new().unwrap();
        let set = EpollSet::of(&[(timer.as_fd(), 1)]).unwrap();
        timer.set(Duration::ZERO);
        assert_eq!(keys(&set, Duration::from_secs(600)), [1]);
        timer.set(Duration::MAX);
        assert_eq!(keys(&set, Duration::ZERO), []);
    }
}
