//! A context's one thread. It sleeps until a worker that nobody else is advancing has work, so a
//! program that computes for minutes still finishes its sends, accepts connections and answers
//! keepalives.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slab::Slab;
use ucs::fork::Birth;

use super::bias;
use super::reactor::{Event, Reactor};
use super::shared::SharedCore;
use super::takeover::{self, Observer};
use super::traffic::STANDBY_PERIOD;
use crate::raw::Core;
use crate::{Error, Result};

/// A worker counts as left alone after one to two ticks with no call.
const TICK: Duration = Duration::from_millis(20);

type Workers = Mutex<Slab<Weak<SharedCore>>>;

#[derive(Debug)]
pub(crate) struct Service {
    reactor: Arc<Reactor>,
    workers: Arc<Workers>,
    thread: Mutex<Option<JoinHandle<()>>>,
    birth: Birth,
}

impl Service {
    pub fn new() -> Result<Self> {
        Ok(Self {
            reactor: Arc::new(Reactor::new()?),
            workers: Arc::default(),
            thread: Mutex::default(),
            birth: Birth::now(),
        })
    }

    /// Starts the thread, unless it runs already.
    pub(super) fn start(&self) -> Result<()> {
        if self.reactor.is_running() {
            return Ok(());
        }
        let mut thread = self.thread.lock();
        if thread.is_none() {
            let state = ServiceThread {
                reactor: Arc::clone(&self.reactor),
                workers: Arc::clone(&self.workers),
                observers: Vec::new(),
            };
            let started = ucs::signals::spawn("ucxide", move || state.run());
            *thread = Some(started.map_err(|cause| {
                Error::system("start the service thread (UCX_SERVICE_THREAD)", cause)
            })?);
            self.reactor.set_running();
        }
        Ok(())
    }

    pub(super) fn is_current_thread(&self) -> bool {
        self.thread
            .lock()
            .as_ref()
            .is_some_and(|thread| thread.thread().id() == thread::current().id())
    }

    /// Puts a core behind its lock and among the thread's workers, and gives its key too.
    pub(super) fn add(&self, core: Core, background: bool) -> Result<(Arc<SharedCore>, usize)> {
        let mut workers = self.workers.lock();
        let key = workers.vacant_key();
        let shared = Arc::new(SharedCore::new(core, background, &self.reactor, key)?);
        self.reactor.add(key, &*shared.public().poller)?;
        workers.insert(Arc::downgrade(&shared));
        Ok((shared, key))
    }

    pub(super) fn remove(&self, key: usize, shared: &SharedCore) {
        self.reactor.remove(&*shared.public().poller);
        self.workers.lock().remove(key);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let Some(thread) = self.thread.get_mut().take() else { return };
        if self.birth.inherited() {
            // The thread is the parent's, and so is the doorbell that would stop it.
            return std::mem::forget(thread);
        }
        self.reactor.stop();
        // The thread can itself drop the last handle, with a buffer's owner.
        if thread.thread().id() != thread::current().id() && thread.join().is_err() {
            log::error!("the service thread panicked");
        }
    }
}

struct ServiceThread {
    reactor: Arc<Reactor>,
    workers: Arc<Workers>,
    /// By the workers' keys. One that is left from an earlier worker spoils only its first visit.
    observers: Vec<Observer>,
}

impl ServiceThread {
    fn run(mut self) {
        bias::enable();
        let reactor = Arc::clone(&self.reactor);
        let mut next_tick = Instant::now() + TICK;
        let mut next_look: Option<Instant> = None;
        while !reactor.is_stopped() {
            let due = next_look.map_or(next_tick, |look| look.min(next_tick));
            reactor.wait(due.saturating_duration_since(Instant::now()), |event| match event {
                Event::Doorbell => drop(next_look.get_or_insert_with(Instant::now)),
                Event::Readable(key) => self.visit(key, |_, shared| takeover::serve(shared)),
            });
            let now = Instant::now();
            if next_look.is_some_and(|look| look <= now) {
                let mut is_standing_by = false;
                self.visit_all(|observer, shared| {
                    // Set first, in case the look panics.
                    let before = std::mem::replace(&mut is_standing_by, true);
                    observer.look(shared);
                    is_standing_by = before || observer.is_standing_by();
                });
                next_look = is_standing_by.then(|| Instant::now() + STANDBY_PERIOD);
            }
            if next_tick <= now {
                self.visit_all(Observer::tick);
                next_tick = Instant::now() + TICK;
            }
        }
    }

    fn visit_all(&mut self, mut visit: impl FnMut(&mut Observer, &SharedCore)) {
        let last = self.workers.lock().iter().next_back().map(|(key, _)| key);
        (0..last.map_or(0, |key| key + 1)).for_each(|key| self.visit(key, &mut visit));
    }

    fn visit(&mut self, key: usize, visit: impl FnOnce(&mut Observer, &SharedCore)) {
        let Some(shared) = self.workers.lock().get(key).and_then(Weak::upgrade) else { return };
        if self.observers.len() <= key {
            self.observers.resize(key + 1, Observer::default());
        }
        // A visit runs the application's wakers, logger and destructors. A panic in one of them must
        // not leave the other workers unserved.
        let _ = catch_unwind(AssertUnwindSafe(|| visit(&mut self.observers[key], &shared)));
    }
}
