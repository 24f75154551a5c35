//! The lock around an engine, and the record of who sleeps on it.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Bell;
use super::lock::{Held, Lock};
use crate::engine::{Engine, Poller};

/// The most progress calls that the service thread makes for one worker at a time.
const SERVICE_ROUNDS: usize = 64;

pub(crate) struct Cell {
    state: Lock<State>,
    pub poller: Arc<Poller>,
}

struct State {
    engine: Engine,
    /// The bell of each sleeper, with the engine's count of events when it went to sleep.
    sleepers: Vec<(Arc<Bell>, u64)>,
    /// Whether the service thread sleeps on the engine.
    served: bool,
    background: bool,
    presence: Presence,
    /// Whether the application has made progress since the service thread's last tick.
    progressed: bool,
    tethers: usize,
}

/// How recently the application has called the worker, in the service thread's ticks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Active,
    Quiet,
    Away,
}

/// The engine, locked.
pub(crate) struct Guard<'a> {
    state: ManuallyDrop<Held<'a, State>>,
    poller: &'a Poller,
}

impl Cell {
    pub fn new(engine: Engine, background: bool) -> Self {
        let poller = Arc::clone(engine.poller());
        let state = State {
            engine,
            sleepers: Vec::new(),
            served: false,
            background,
            presence: Presence::Active,
            progressed: false,
            tethers: 0,
        };
        Self { state: Lock::new(state), poller }
    }

    /// Locks the engine for the application.
    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        let mut state = self.state.lock();
        if state.presence != Presence::Active {
            state.presence = Presence::Active;
            state.served &= state.needs_service();
        }
        self.guard(state)
    }

    #[inline]
    fn guard<'a>(&'a self, state: Held<'a, State>) -> Guard<'a> {
        Guard { state: ManuallyDrop::new(state), poller: &self.poller }
    }

    /// The service thread's turn after the engine's descriptor woke it. Says whether to watch again.
    pub(super) fn serve(&self) -> bool {
        let mut guard = self.guard(self.state.lock());
        if guard.state.needs_service() {
            guard.catch_up();
        }
        guard.state.served = guard.state.needs_service();
        guard.state.served
    }

    /// The service thread's regular visit, which runs the timers of an engine that nobody else is
    /// advancing. Says whether to start watching.
    pub(super) fn tick(&self) -> bool {
        let Some(state) = self.state.try_lock() else { return false };
        let mut guard = self.guard(state);
        let state = &mut **guard.state;
        state.presence =
            if state.presence == Presence::Active { Presence::Quiet } else { Presence::Away };
        state.engine.expect_signals();
        if !std::mem::take(&mut state.progressed) {
            guard.catch_up();
        }
        guard.request_service()
    }
}

impl State {
    fn needs_service(&self) -> bool {
        self.background
            || self.engine.ops.is_awaited()
            || (self.presence == Presence::Away && self.sleepers.is_empty())
    }
}

impl Guard<'_> {
    /// Makes progress for the application.
    #[inline(never)]
    pub fn progress(&mut self) -> bool {
        self.state.progressed = true;
        self.state.engine.progress()
    }

    /// The count behind [`super::Tether`].
    #[inline]
    pub(super) fn tethers(&mut self) -> &mut usize {
        &mut self.state.tethers
    }

    /// Whether letting go of the lock is all that dropping the guard does.
    #[inline]
    pub(super) fn unlocks_plainly(&self) -> bool {
        !self.state.served && self.state.sleepers.is_empty() && !self.ops.has_chores()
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
        self.state.needs_service() && !std::mem::replace(&mut self.state.served, true)
    }

    /// Has `bell` rung at the next event, if the transports could be armed.
    pub fn add_sleeper(&mut self, bell: &Arc<Bell>) -> bool {
        self.remove_sleeper(bell);
        let (armed, events) = (self.arm(), self.events());
        if armed {
            self.state.sleepers.push((Arc::clone(bell), events));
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

    #[cold]
    fn unlock_with_care(&mut self) {
        let State { engine, sleepers, served, .. } = &mut **self.state;
        sleepers
            .extract_if(.., |(_, events)| *events != engine.events())
            .for_each(|(bell, _)| bell.ring());
        if (*served || !sleepers.is_empty()) && !engine.arm() {
            self.poller.kick();
        }
        let (to_wake, to_drop) = engine.ops.take_chores();
        // SAFETY: this is the end of `drop`, so the lock's guard is not used again.
        unsafe { ManuallyDrop::drop(&mut self.state) };
        to_wake.into_iter().for_each(std::task::Waker::wake);
        drop(to_drop);
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.unlocks_plainly() {
            return self.unlock_with_care();
        }
        // SAFETY: the lock's guard is not used again.
        unsafe { ManuallyDrop::drop(&mut self.state) }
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
