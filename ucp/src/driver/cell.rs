//! The lock around an engine, and the record of who sleeps on it.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Bell;
use super::lock::{Held, Lock};
use super::tether::Tethers;
use crate::engine::{Engine, Poller};

/// The most progress calls that the service thread makes for one worker at a time.
const SERVICE_ROUNDS: usize = 64;

/// With this many progress calls in a tick, a worker keeps its own time.
const CALLS_OF_A_BUSY_WORKER: u32 = 256;

pub(crate) struct Cell {
    state: Lock<State>,
    pub poller: Arc<Poller>,
    /// Counts the application's progress calls, and what the count was at the service thread's last
    /// tick. They lie outside the lock, so that a tick need not disturb a busy worker.
    progress_calls: Arc<AtomicU32>,
    calls_at_tick: AtomicU32,
}

struct State {
    engine: Engine,
    /// The bell of each sleeper, with the engine's count of events when it went to sleep.
    sleepers: Vec<(Arc<Bell>, u64)>,
    /// Whether the service thread sleeps on the engine.
    served: bool,
    background: bool,
    presence: Presence,
    tethers: Tethers,
    progress_calls: Arc<AtomicU32>,
}

/// How recently the application has called the worker, in the service thread's ticks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Active,
    Quiet,
    Away,
}

/// The engine, locked. It is two words, so that it moves in registers.
pub(crate) struct Guard<'a> {
    state: ManuallyDrop<Held<'a, State>>,
}

impl Cell {
    pub fn new(engine: Engine, background: bool) -> Self {
        let (poller, progress_calls) = (Arc::clone(engine.poller()), Arc::default());
        let state = State {
            engine,
            sleepers: Vec::new(),
            served: false,
            background,
            presence: Presence::Active,
            tethers: Tethers::default(),
            progress_calls: Arc::clone(&progress_calls),
        };
        Self { state: Lock::new(state), poller, progress_calls, calls_at_tick: AtomicU32::new(0) }
    }

    /// Locks the engine for the application.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        let mut state = self.state.lock();
        if state.presence != Presence::Active {
            state.come_back();
        }
        Guard::new(state)
    }

    /// The service thread's turn after the engine's descriptor woke it. Says whether to watch again.
    pub(super) fn serve(&self) -> bool {
        let mut guard = Guard::new(self.state.lock());
        if guard.state.needs_service() {
            guard.catch_up();
        }
        guard.state.served = guard.state.needs_service();
        guard.ops.needs_care |= guard.state.served;
        guard.state.served
    }

    /// The service thread's regular visit, which runs the timers of an engine that nobody else is
    /// advancing. Says whether to start watching.
    pub(super) fn tick(&self) -> bool {
        let calls = self.progress_calls.load(Relaxed);
        let calls = calls.wrapping_sub(self.calls_at_tick.swap(calls, Relaxed));
        if calls >= CALLS_OF_A_BUSY_WORKER {
            return false;
        }
        let Some(state) = self.state.try_lock() else { return false };
        let mut guard = Guard::new(state);
        let state = &mut **guard.state;
        state.presence =
            if state.presence == Presence::Active { Presence::Quiet } else { Presence::Away };
        state.engine.expect_signals();
        if calls == 0 {
            guard.catch_up();
        }
        guard.request_service()
    }
}

impl State {
    #[cold]
    fn come_back(&mut self) {
        self.presence = Presence::Active;
        self.served &= self.needs_service();
    }

    fn needs_service(&self) -> bool {
        self.background
            || self.engine.ops.is_awaited()
            || (self.presence == Presence::Away && self.sleepers.is_empty())
    }
}

impl<'a> Guard<'a> {
    #[inline(always)]
    fn new(state: Held<'a, State>) -> Self {
        Self { state: ManuallyDrop::new(state) }
    }

    /// Makes progress for the application.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        // Only the lock's holder writes this.
        let calls = &self.state.progress_calls;
        calls.store(calls.load(Relaxed).wrapping_add(1), Relaxed);
        self.state.engine.progress()
    }

    #[inline(always)]
    pub(super) fn tethers(&mut self) -> &mut Tethers {
        &mut self.state.tethers
    }

    /// Whether letting go of the lock is all that dropping the guard does.
    #[inline(always)]
    pub(super) fn unlocks_plainly(&self) -> bool {
        !self.ops.needs_care
    }

    /// Drops a guard that [`Guard::unlocks_plainly`].
    #[inline(always)]
    pub(super) fn unlock_plainly(self) {
        // SAFETY: the guard is not used or dropped again.
        unsafe { ManuallyDrop::drop(&mut ManuallyDrop::new(self).state) }
    }

    fn catch_up(&mut self) {
        self.expect_signals();
        for _ in 0..SERVICE_ROUNDS {
            if !self.state.engine.progress() {
                break;
            }
        }
    }

    /// Says whether the service thread must be told to watch the engine, and counts it as told.
    pub fn request_service(&mut self) -> bool {
        let needed = self.state.needs_service();
        self.ops.needs_care |= needed;
        needed && !std::mem::replace(&mut self.state.served, true)
    }

    /// Has `bell` rung at the next event, if the transports could be armed.
    pub fn add_sleeper(&mut self, bell: &Arc<Bell>) -> bool {
        self.remove_sleeper(bell);
        let (armed, events) = (self.arm(), self.events());
        if armed {
            self.state.sleepers.push((Arc::clone(bell), events));
            self.ops.needs_care = true;
        }
        armed
    }

    /// Says whether `bell` was still to be rung. If not, it may be ringing.
    pub fn remove_sleeper(&mut self, bell: &Arc<Bell>) -> bool {
        let sleepers = &mut self.state.sleepers;
        sleepers
            .iter()
            .position(|(sleeper, _)| Arc::ptr_eq(sleeper, bell))
            .map(|index| sleepers.swap_remove(index))
            .is_some()
    }
}

/// Takes the guard's parts by value, so that a guard can live in registers.
#[cold]
#[inline(never)]
fn unlock_with_care(mut state: Held<'_, State>) {
    let State { engine, sleepers, served, .. } = &mut *state;
    sleepers
        .extract_if(.., |(_, events)| *events != engine.events())
        .for_each(|(bell, _)| bell.ring());
    let watched = *served || !sleepers.is_empty();
    if watched && !engine.arm() {
        engine.poller().kick();
    }
    engine.ops.needs_care = watched;
    let (to_wake, to_drop) = engine.ops.take_chores();
    drop(state);
    to_wake.into_iter().for_each(std::task::Waker::wake);
    drop(to_drop);
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let plainly = self.unlocks_plainly();
        // SAFETY: the field is not used again.
        let state = unsafe { ManuallyDrop::take(&mut self.state) };
        if !plainly {
            unlock_with_care(state);
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.state.engine
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.state.engine
    }
}
