//! Sleeping until a worker has something to do.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::epoll::{self, EventData, EventFlags};
use ucp::{Error, Wakeup};
use ucs::event::{Doorbell, EpollSet};

use super::{Entered, Worker, progress};
use crate::abi::Opaque;
use crate::status::{Result, Status};

/// How often arming tries again because the core did something that was no news.
const TRIES: usize = 4;

/// Wakes a sleeper from any thread, with no lock.
pub struct Signal {
    doorbell: Doorbell,
    is_raised: AtomicBool,
}

impl Signal {
    pub fn new() -> Result<Self> {
        let doorbell =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        Ok(Self { doorbell, is_raised: AtomicBool::new(false) })
    }

    pub fn raise(&self) {
        self.is_raised.store(true, SeqCst);
        self.doorbell.ring();
    }

    fn take(&self) -> bool {
        self.doorbell.clear();
        self.is_raised.swap(false, SeqCst)
    }
}

pub(super) struct Sleep {
    core: Wakeup,
    /// Holds the core's descriptor and the signal.
    epoll: EpollSet,
}

fn with_sleep<T>(worker: &Worker, action: impl FnOnce(&mut Sleep) -> Result<T>) -> Result<T> {
    let mut sleep = worker.sleep.lock();
    let sleep = match &mut *sleep {
        Some(sleep) => sleep,
        none => {
            let core = worker.safe.wakeup()?;
            let epoll = EpollSet::of(&[(core.as_fd(), 0), (worker.signal.doorbell.as_fd(), 0)])
                .map_err(|cause| Error::system("create an epoll set", cause))?;
            none.insert(Sleep { core, epoll })
        }
    };
    action(sleep)
}

/// What becomes readable after [`arm`]. It lives as long as the worker.
pub fn descriptor(worker: &Worker) -> Result<RawFd> {
    with_sleep(worker, |sleep| Ok(sleep.epoll.as_fd().as_raw_fd()))
}

/// Puts that descriptor into the application's epoll set.
pub fn join(worker: &Worker, set: BorrowedFd<'_>, user_data: Opaque, is_edge: bool) -> Result<()> {
    let flags = if is_edge { EventFlags::IN | EventFlags::ET } else { EventFlags::IN };
    with_sleep(worker, |sleep| {
        let added = epoll::add(set, &sleep.epoll, EventData::new_ptr(user_data), flags);
        Ok(added
            .map_err(|cause| Error::system("add a worker to the application's epoll set", cause))?)
    })
}

/// Prepares for sleep, unless there is something to do first.
pub fn arm(worker: &mut Entered<'_>) -> Result<()> {
    if worker.worker.signal.take() {
        return Err(Status::BUSY);
    }
    for _ in 0..TRIES {
        let is_armed = with_sleep(worker.worker, |sleep| Ok(sleep.core.arm()?))?;
        if progress::is_due(worker)? {
            break;
        }
        if is_armed {
            worker.is_armed = true;
            return Ok(());
        }
    }
    Err(Status::BUSY)
}

/// Notes that there is a chore for the next progress call.
pub fn on_chore(worker: &mut Entered<'_>) {
    worker.chores.are_due = true;
    wake(worker);
}

/// Wakes a sleeper for something of which it would hear nothing from the core.
pub fn wake(worker: &mut Entered<'_>) {
    if std::mem::take(&mut worker.is_armed) {
        worker.worker.signal.doorbell.ring();
    }
}
