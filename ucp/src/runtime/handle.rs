//! A worker as its handles share it: calling it, waiting on it, and shutting it down.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::shared::{Guard, SharedCore};
use super::spinning::{self, Polled};
use super::wait::wait;
use super::{Service, bias};
use crate::raw::{Core, Report, RequestId, Started};
use crate::resources::Resources;
use crate::{Error, Result, WorkerId, WorkerOptions};

/// The worker closes when the last reference to this goes.
pub(crate) struct Handle {
    shared: Arc<SharedCore>,
    spin: Duration,
    pub id: WorkerId,
    pub resources: Arc<Resources>,
    service: Arc<Service>,
    service_key: usize,
}

impl Handle {
    pub fn new(
        resources: &Arc<Resources>,
        service: &Arc<Service>,
        WorkerOptions { background, spin }: WorkerOptions,
    ) -> Result<Self> {
        if background || resources.config.service_thread {
            service.start()?;
        } else {
            // This can be slow, so a service thread does it where there is one.
            bias::enable();
        }
        let core = Core::new(resources)?;
        let id = core.id();
        let (shared, service_key) = service.add(core, background)?;
        // The unlock gives the service thread its duty.
        shared.lock().set_deferred_work(true);
        Ok(Self {
            shared,
            spin: spin.unwrap_or(resources.config.wait_spin),
            id,
            resources: Arc::clone(resources),
            service: Arc::clone(service),
            service_key,
        })
    }

    #[inline(always)]
    pub fn lock(&self) -> Result<Guard<'_>> {
        self.lock_unless_forked().ok_or_else(Error::forked)
    }

    #[inline(always)]
    pub fn lock_unless_forked(&self) -> Option<Guard<'_>> {
        self.shared.lock_unless_forked()
    }

    pub fn poller(&self) -> impl AsFd + '_ {
        &*self.shared.public().poller
    }

    /// Whether the future of `op` is ready, perhaps after a short spin. If not, `waker` will be woken.
    pub fn poll(&self, guard: &mut Guard<'_>, op: RequestId, waker: &Waker) -> Result<bool> {
        if guard.test(op) {
            return Ok(true);
        }
        // A future that has been pending is most likely polled again for the sake of another.
        let is_first = !guard.has_waker(op);
        match if is_first { spinning::spin(guard, op, self.spin) } else { Polled::Running } {
            Polled::Ended => return Ok(true),
            Polled::Yield => guard.state().wake_after_unlock(waker.clone()),
            Polled::Running => self.wake_on_end(guard, op, waker)?,
        }
        Ok(false)
    }

    #[cfg(feature = "tokio")]
    pub fn attach_to_tokio(&self) -> Result<()> {
        super::driver::attach(&self.shared)
    }

    /// Has a future's `waker` woken when `op` ends, which takes the service thread.
    pub fn wake_on_end(&self, guard: &mut Guard<'_>, op: RequestId, waker: &Waker) -> Result<()> {
        self.service.start()?;
        guard.wake_future_on_end(op, waker);
        Ok(())
    }

    /// Advances the worker until `op` has ended, and gives the lock back.
    #[inline(always)]
    pub fn wait_for_end<'a>(&'a self, mut guard: Guard<'a>, op: RequestId) -> Guard<'a> {
        if guard.test(op) { guard } else { self.wait_for_running(guard, op) }
    }

    #[inline(never)]
    fn wait_for_running<'a>(&'a self, guard: Guard<'a>, op: RequestId) -> Guard<'a> {
        wait(&self.shared, guard, op, &self.spin, None)
    }

    /// As [`Handle::wait_for_end`], for at most `timeout`.
    pub fn wait_within<'a>(
        &'a self,
        guard: Guard<'a>,
        op: RequestId,
        timeout: Duration,
    ) -> Guard<'a> {
        if guard.has_ended(op) {
            return guard;
        }
        wait(&self.shared, guard, op, &self.spin, Some(timeout))
    }

    /// Advances the worker until it is `done` or `timeout` has passed, and gives the lock back. Every
    /// event wakes the thread, so wait for an operation's end where there is one.
    pub fn wait_until<'a>(
        &'a self,
        mut guard: Guard<'a>,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Core) -> bool,
    ) -> Guard<'a> {
        if done(&mut guard) { guard } else { wait(&self.shared, guard, done, &self.spin, timeout) }
    }

    /// Starts an operation on borrowed memory and waits for its end.
    #[inline(always)]
    pub fn block_on<S: Into<Started>>(
        &self,
        start: impl FnOnce(&mut Core) -> Result<S>,
    ) -> Result<Report> {
        let mut guard = self.lock()?;
        let started = {
            let abort = AbortOnUnwind;
            let started = start(&mut guard);
            std::mem::forget(abort);
            started
        };
        let op = match started?.into() {
            Started::Done(word) => return Ok(Report { word, ..Report::EMPTY }),
            Started::Running(op) => op,
        };
        let borrow = Borrow { handle: self, op };
        let mut guard = self.wait_for_end(guard, op);
        std::mem::forget(borrow);
        if let Some(report) = guard.collect_success(op) {
            return Ok(report);
        }
        let collected = guard.collect(op);
        collected.error.map_or(Ok(collected.report), Err)
    }
}

/// A start that unwinds may have left an operation on the borrowed memory, which nothing can name.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        std::process::abort();
    }
}

/// Keeps a panic, from a logger say, from ending a borrow while an operation still uses it.
struct Borrow<'a> {
    handle: &'a Handle,
    op: RequestId,
}

impl Drop for Borrow<'_> {
    #[cold]
    fn drop(&mut self) {
        let mut guard = self.handle.shared.lock();
        if !guard.has_ended(self.op) {
            guard.cancel(self.op);
        }
        self.handle.wait_for_end(guard, self.op).abandon(self.op, Box::new(()));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut guard = self.shared.lock();
        guard.begin_shutdown();
        // A send that has ended for its caller is not given up while its peer may still receive it.
        while guard.has_buffered_sends() && !guard.is_shut_down() {
            guard =
                self.wait_until(guard, Some(Duration::from_secs(1)), |core| core.is_shut_down());
            if guard.has_buffered_sends() && !guard.is_shut_down() {
                warn_once!(
                    "a worker cannot close until its peers have received the short messages that it holds for them"
                );
            }
        }
        let timeout = Some(self.resources.config.close_timeout);
        self.wait_until(guard, timeout, |core| core.is_shut_down()).finish_shutdown();
        self.service.remove(self.service_key, &self.shared);
        // The service thread may be in mid-visit. Interfaces and descriptors must be free on return, so
        // this waits for it, unless this is that very visit.
        let start = Instant::now();
        while Arc::strong_count(&self.shared) > 1
            && !self.service.is_current_thread()
            && start.elapsed() < Duration::from_secs(1)
        {
            std::thread::yield_now();
        }
    }
}
