//! A worker as its handles share it: calling it, waiting on it, and shutting it down.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucs::fork::Birth;

use super::cell::Guard;
use super::{Cell, Service};
use crate::context::Resources;
use crate::engine::{Engine, OpId, Report, Started};
use crate::{Error, Result, WorkerId, WorkerOptions};

/// The worker closes when the last of its handles goes.
pub(crate) struct Handle {
    cell: Arc<Cell>,
    birth: Birth,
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
        }
        let engine = Engine::new(resources)?;
        let (id, cell) = (engine.id(), Arc::new(Cell::new(engine, background)));
        let service_key = service.add(&cell)?;
        let handle = Self {
            cell,
            birth: Birth::now(),
            spin: spin.unwrap_or(resources.config.wait_spin),
            id,
            resources: Arc::clone(resources),
            service: Arc::clone(service),
            service_key,
        };
        handle.request_service(&mut handle.cell.lock())?;
        Ok(handle)
    }

    #[inline(always)]
    pub fn lock(&self) -> Result<Guard<'_>> {
        if self.birth.inherited() { Err(Error::forked()) } else { Ok(self.cell.lock()) }
    }

    pub fn poller(&self) -> impl AsFd + '_ {
        &*self.cell.poller
    }

    /// Has the service thread advance the worker, if a future or an option needs that.
    pub fn request_service(&self, guard: &mut Guard<'_>) -> Result<()> {
        if guard.request_service() {
            self.service.watch(self.service_key, &self.cell);
            self.service.start()?;
        }
        Ok(())
    }

    /// See [`Cell::wait_until`].
    #[inline(always)]
    pub fn wait_until<'a>(
        &'a self,
        guard: Guard<'a>,
        timeout: Option<Duration>,
        done: impl FnMut(&mut Engine) -> bool,
    ) -> Guard<'a> {
        self.cell.wait_until(guard, self.spin, timeout, done)
    }

    /// Advances the worker until `op` has ended.
    #[inline(never)]
    pub fn wait_for_end<'a>(&'a self, guard: Guard<'a>, op: OpId) -> Guard<'a> {
        self.wait_until(guard, None, |engine| engine.ops.has_ended(op))
    }

    /// Starts an operation on borrowed memory and waits for its end.
    #[inline]
    pub fn block_on<S: Into<Started>>(
        &self,
        start: impl FnOnce(&mut Engine) -> Result<S>,
    ) -> Result<Report> {
        let mut borrow = Borrow { handle: self, op: None };
        let mut guard = self.lock()?;
        let started = {
            let abort = AbortOnUnwind;
            let started = start(&mut guard);
            std::mem::forget(abort);
            started
        };
        let op = match started?.into() {
            Started::Done(word) => return Ok(Report { word, ..Report::EMPTY }),
            Started::Running(op) => *borrow.op.insert(op),
        };
        let mut guard = self.wait_for_end(guard, op);
        borrow.op = None;
        if let Some(report) = guard.ops.collect_success(op) {
            return Ok(report);
        }
        let mut report = Report::EMPTY;
        guard.ops.collect(op, &mut report).error.map_or(Ok(report), Err)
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
    op: Option<OpId>,
}

impl Drop for Borrow<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(op) = self.op {
            let mut guard = self.handle.cell.lock();
            if guard.ops.running(op).is_some() {
                guard.cancel(op);
                guard = self.handle.wait_for_end(guard, op);
            }
            guard.abandon(op, Box::new(()));
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut guard = self.cell.lock();
        guard.begin_shutdown();
        self.wait_until(guard, Some(self.resources.config.close_timeout), |engine| {
            engine.is_shut_down()
        })
        .finish_shutdown();
        self.service.remove(self.service_key, &self.cell);
        // The service thread may be in mid-visit. Ports and descriptors must be free on return, so
        // this waits for it, unless this is that very visit.
        let start = Instant::now();
        while Arc::strong_count(&self.cell) > 1
            && !self.service.is_current_thread()
            && start.elapsed() < Duration::from_secs(1)
        {
            std::thread::yield_now();
        }
    }
}
