//! Sleeping in somebody else's event loop.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use ucs::event::{Doorbell, EpollSet};

use super::Worker;
use crate::runtime::WorkerRef;
use crate::{Error, Result};

/// A descriptor by which an event loop sleeps until a worker has news.
///
/// ```no_run
/// # fn sleep_until_readable(_: impl std::os::fd::AsFd) {}
/// # fn run(worker: &ucp::Worker, mut request: ucp::Request<Vec<u8>>) -> ucp::Result<()> {
/// let mut wakeup = worker.wakeup()?;
/// while !request.test() {
///     if wakeup.arm()? {
///         sleep_until_readable(&wakeup);
///     }
/// }
/// # Ok(()) }
/// ```
pub struct Wakeup {
    worker: WorkerRef,
    /// Holds the worker's descriptor and the doorbell, which rings when another thread takes the news.
    epoll: EpollSet,
    doorbell: Arc<Doorbell>,
    events_seen: u64,
}

impl Worker {
    /// A descriptor for an event loop. Futures and blocking calls need none.
    pub fn wakeup(&self) -> Result<Wakeup> {
        let doorbell =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        let epoll = EpollSet::of(&[(self.0.poller().as_fd(), 0), (doorbell.as_fd(), 0)])
            .map_err(|cause| Error::system("create an epoll set", cause))?;
        // Something may have happened between the caller's last look and now.
        Ok(Wakeup {
            worker: self.0.clone(),
            epoll,
            doorbell: Arc::new(doorbell),
            events_seen: self.0.lock()?.events().wrapping_sub(1),
        })
    }
}

impl Wakeup {
    /// Advances the worker, and says whether to sleep. If so, the descriptor becomes readable as soon
    /// as there is news, or one of the worker's time-outs is due. If not, something has happened
    /// since the last call: look at the requests again, and call this again.
    pub fn arm(&mut self) -> Result<bool> {
        let mut core = self.worker.lock()?;
        if !core.remove_event_loop(&self.doorbell) {
            self.doorbell.clear();
        }
        core.expect_signals();
        core.progress();
        let quiet = std::mem::replace(&mut self.events_seen, core.events()) == self.events_seen;
        Ok(quiet && core.add_event_loop(&self.doorbell))
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        if let Ok(mut core) = self.worker.lock() {
            core.remove_event_loop(&self.doorbell);
        }
    }
}

impl fmt::Debug for Wakeup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Wakeup({:?})", self.as_fd())
    }
}
