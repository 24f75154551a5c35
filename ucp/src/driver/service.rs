//! A context's one thread. It sleeps until a worker that nobody else is advancing has work, so a
//! program that computes for minutes still accepts connections and answers keepalives.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::epoll::{self, EventData, EventFlags};
use slab::Slab;
use ucs::fork::Birth;

use super::{Bell, Cell};
use crate::{Error, Result};

/// A worker counts as left alone after one to two ticks with no call.
const TICK: Duration = Duration::from_millis(20);
const STOP: u64 = u64::MAX;

#[derive(Debug)]
pub(crate) struct Service {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    birth: Birth,
}

#[derive(Debug)]
struct Shared {
    /// Holds each worker's descriptor, to fire once each time that it is switched on.
    epoll: OwnedFd,
    stop: Bell,
    cells: Mutex<Slab<Weak<Cell>>>,
}

impl Service {
    pub fn new() -> Result<Self> {
        let failed = |cause| Error::system("create an epoll set", cause);
        let shared = Shared {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?,
            stop: Bell::new()?,
            cells: Mutex::default(),
        };
        epoll::add(&shared.epoll, &shared.stop, EventData::new_u64(STOP), EventFlags::IN)
            .map_err(failed)?;
        Ok(Self { shared: Arc::new(shared), thread: Mutex::default(), birth: Birth::now() })
    }

    /// Starts the thread, unless it runs already.
    pub fn start(&self) -> Result<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() {
            let shared = Arc::clone(&self.shared);
            let started = ucs::signals::spawn("ucxide", move || shared.run());
            *thread = Some(started.map_err(|cause| {
                Error::system("start the service thread (UCX_SERVICE_THREAD)", cause)
            })?);
        }
        Ok(())
    }

    pub fn is_current_thread(&self) -> bool {
        self.thread
            .lock()
            .as_ref()
            .is_some_and(|thread| thread.thread().id() == thread::current().id())
    }

    /// Takes a worker into its care, and gives its key.
    pub fn add(&self, cell: &Arc<Cell>) -> Result<usize> {
        let mut cells = self.shared.cells.lock();
        let data = EventData::new_u64(cells.vacant_key() as u64);
        epoll::add(&self.shared.epoll, &*cell.poller, data, EventFlags::ONESHOT)
            .map_err(|cause| Error::system("watch a worker", cause))?;
        Ok(cells.insert(Arc::downgrade(cell)))
    }

    pub fn remove(&self, key: usize, cell: &Cell) {
        // It cannot fail for a descriptor that was added.
        let _ = epoll::delete(&self.shared.epoll, &*cell.poller);
        self.shared.cells.lock().remove(key);
    }

    /// Has the thread serve a worker when its descriptor is next readable.
    pub fn watch(&self, key: usize, cell: &Cell) {
        self.shared.watch(key, cell);
    }
}

impl Shared {
    fn watch(&self, key: usize, cell: &Cell) {
        // This fails only for a worker that has just been removed.
        let _ = epoll::modify(
            &self.epoll,
            &*cell.poller,
            EventData::new_u64(key as u64),
            EventFlags::IN | EventFlags::ONESHOT,
        );
    }

    fn run(&self) {
        super::bias::enable();
        let mut next_tick = Instant::now() + TICK;
        loop {
            let mut space = [MaybeUninit::uninit(); 16];
            let timeout = next_tick.saturating_duration_since(Instant::now()).try_into().ok();
            for event in epoll::wait(&self.epoll, &mut space, timeout.as_ref())
                .iter()
                .flat_map(|(events, _)| events.iter())
            {
                match event.data.u64() {
                    STOP => return,
                    key => self.visit(key as usize, Cell::serve),
                }
            }
            if next_tick <= Instant::now() {
                let keys: Vec<usize> = self.cells.lock().iter().map(|(key, _)| key).collect();
                keys.into_iter().for_each(|key| self.visit(key, Cell::tick));
                next_tick = Instant::now() + TICK;
            }
        }
    }

    fn visit(&self, key: usize, turn: fn(&Cell) -> bool) {
        let Some(cell) = self.cells.lock().get(key).and_then(Weak::upgrade) else { return };
        // A turn runs the application's wakers, logger and destructors. A panic in one of them must
        // not leave the other workers unserved.
        if catch_unwind(AssertUnwindSafe(|| turn(&cell))).unwrap_or(true) {
            self.watch(key, &cell);
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let Some(thread) = self.thread.get_mut().take() else { return };
        if self.birth.inherited() {
            // The thread is the parent's, and so is the bell that would stop it.
            return std::mem::forget(thread);
        }
        self.shared.stop.ring();
        // The thread can itself drop the last handle, with a buffer's owner.
        if thread.thread().id() != thread::current().id() && thread.join().is_err() {
            log::error!("the service thread panicked");
        }
    }
}
