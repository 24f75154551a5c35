//! A task that has tokio's own threads sleep on a worker's descriptor, in the place of the service thread.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Weak};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::shared::{Driver, SharedCore};
use crate::raw::Poller;
use crate::{Error, Result};

/// The progress calls of one visit. If work is left, the unlock makes the descriptor readable again.
const ROUNDS: usize = 4;

/// Starts the task on the current runtime.
pub(super) fn attach(shared: &Arc<SharedCore>) -> Result<()> {
    let runtime = tokio::runtime::Handle::try_current()
        .map_err(|cause| Error::invalid(format!("cannot attach the worker: {cause}")))?;
    let (poller, mut guard) =
        (&shared.public().poller, shared.lock_unless_forked().ok_or_else(Error::forked)?);
    if guard.state().driver.is_some() {
        return Err(Error::invalid("the worker is attached to a runtime already"));
    }
    guard.state().driver = Some(Driver(Arc::clone(poller)));
    guard.set_deferred_work(true);
    drop(guard);
    let attachment = Attachment(Arc::downgrade(shared));
    // SAFETY: the wrapper keeps the poller alive, whose descriptor is the same for life.
    let descriptor = unsafe {
        AsyncFd::register_with_interest(Descriptor(Arc::clone(poller)), Interest::READABLE)
    };
    let descriptor =
        descriptor.map_err(|cause| Error::system("have tokio watch a worker", cause))?;
    runtime.spawn(drive(attachment, descriptor));
    Ok(())
}

/// Ends with the worker, or with an error when the runtime shuts down.
async fn drive(attachment: Attachment, descriptor: AsyncFd<Descriptor>) -> io::Result<()> {
    loop {
        let mut readiness = descriptor.readable().await?;
        if !attachment.advance() {
            return Ok(());
        }
        // Tokio hears only of changes, so it must not be told to wait while the descriptor stays readable.
        if descriptor.get_ref().is_readable() {
            tokio::task::yield_now().await;
        } else {
            readiness.clear_ready();
        }
    }
}

/// The task's hold on its worker, which does not keep that open.
struct Attachment(Weak<SharedCore>);

impl Attachment {
    /// Does the work that is ready. False says that the worker has gone.
    fn advance(&self) -> bool {
        let Some(shared) = self.0.upgrade() else { return false };
        let Some(mut guard) = shared.lock_unless_forked() else { return false };
        // The unlock has to arm the transports again.
        guard.set_deferred_work(true);
        guard.expect_signals();
        for _ in 0..ROUNDS {
            if !guard.progress() || guard.state().collect_deferred_work() {
                break;
            }
        }
        true
    }
}

impl Drop for Attachment {
    /// Hands the worker's futures back to the service thread.
    fn drop(&mut self) {
        let Some(shared) = self.0.upgrade() else { return };
        if let Some(mut guard) = shared.lock_unless_forked() {
            guard.state().driver = None;
            guard.set_deferred_work(true);
        }
    }
}

struct Descriptor(Arc<Poller>);

impl Descriptor {
    fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(&*self.0, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}
