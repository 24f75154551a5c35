//! A core behind its lock, and what letting go of that lock involves.
//!
//! Usually it involves nothing. The core has one flag for *deferred work*, which it raises when it
//! has wakers to wake, buffers to drop or transfers to advance, and which this module keeps raised
//! while anything waits. Only then does an unlock go through [`unlock_slowly`].

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use ucs::event::Doorbell;

use super::duty::{Duty, SharedDuty};
use super::lock::{Lock, LockGuard};
use super::reactor::Reactor;
use super::reference::Requests;
use super::spinning::Spinning;
use super::traffic::Traffic;
use super::waiters::{Sleep, Waiters};
use crate::raw::{Core, Poller, RequestId};
use crate::{Error, Result};

/// One poll in this many unlocks slowly, to tell the service thread if it is no longer needed.
const POLLS_PER_REVIEW: u32 = 1024;

pub(super) struct SharedCore(Lock<State, Public>);

/// What other threads read without the lock, so that they need not disturb its holder.
pub(super) struct Public {
    /// The application's rounds of progress.
    pub polls: Counter,
    /// The application's calls while something waited.
    pub calls: Counter,
    pub duty: SharedDuty,
    pub poller: Arc<Poller>,
}

/// A count that wraps around, and that only the lock's holder raises.
#[derive(Default)]
pub(super) struct Counter(AtomicU32);

pub(super) struct State {
    core: Core,
    pub requests: Requests,
    pub waiters: Waiters,
    pub traffic: Traffic,
    pub presence: Presence,
    pub spinning: Spinning,
    pub driver: Option<Driver>,
    /// Whether the service thread has found work since the application's last call. A driver is then not
    /// being run.
    pub has_left_work: bool,
    /// The doorbell of each event loop that sleeps, with the count of events that it has seen.
    event_loops: Vec<(Arc<Doorbell>, u64)>,
    /// What runs once the lock is free, since it is foreign code that could call the worker.
    to_wake: Vec<Waker>,
    to_drop: Vec<Box<dyn Send>>,
    /// Whether the holder has armed the transports as the last thing before it unlocks.
    is_armed: bool,
    /// Whether the service thread is to advance the worker at all times.
    background: bool,
    reactor: Arc<Reactor>,
    key: usize,
    /// Whether the reactor will report the descriptor when that is next readable.
    pub is_watched: bool,
}

/// Says that a task of an async runtime sleeps on this descriptor, and makes progress when it is readable.
pub(super) struct Driver(pub Arc<Poller>);

impl Drop for Driver {
    /// Wakes the task, to find that its worker has gone.
    fn drop(&mut self) {
        self.0.kick();
    }
}

/// How recently the application has called the worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Active,
    /// Not since the service thread's latest tick.
    Quiet,
    /// Not for a whole tick.
    Away,
}

/// Who lets go of the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// A thread of the application, at the end of a call.
    Caller,
    /// One in the middle of a wait.
    Waiter,
    Service,
}

/// The core, locked. It is two words, so that it moves in registers.
pub struct Guard<'a>(ManuallyDrop<LockGuard<'a, State, Public>>);

impl Counter {
    #[inline(always)]
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn increment(&self) -> u32 {
        let count = self.get().wrapping_add(1);
        self.0.store(count, Relaxed);
        count
    }
}

impl SharedCore {
    /// `key` is the worker's in `reactor`.
    pub fn new(core: Core, background: bool, reactor: &Arc<Reactor>, key: usize) -> Result<Self> {
        let doorbell =
            Doorbell::new().map_err(|cause| Error::system("create an event descriptor", cause))?;
        let public = Public {
            polls: Counter::default(),
            calls: Counter::default(),
            duty: SharedDuty::default(),
            poller: Arc::clone(core.poller()),
        };
        let state = State {
            core,
            requests: Requests::default(),
            waiters: Waiters::new(doorbell),
            traffic: Traffic::default(),
            presence: Presence::Active,
            spinning: Spinning::default(),
            driver: None,
            has_left_work: false,
            event_loops: Vec::new(),
            to_wake: Vec::new(),
            to_drop: Vec::new(),
            is_armed: false,
            background,
            reactor: Arc::clone(reactor),
            key,
            is_watched: false,
        };
        Ok(Self(Lock::new(state, public)))
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        Guard(ManuallyDrop::new(self.0.lock()))
    }

    #[inline(always)]
    pub fn lock_unless_forked(&self) -> Option<Guard<'_>> {
        Some(Guard(ManuallyDrop::new(self.0.lock_unless_forked()?)))
    }

    pub fn is_locked(&self) -> bool {
        self.0.is_held()
    }

    #[inline(always)]
    pub fn public(&self) -> &Public {
        &self.0.unguarded
    }
}

impl<'a> Guard<'a> {
    /// Makes progress for the application.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.count_poll();
        self.0.core.progress()
    }

    /// Whether `op` has ended, after one progress call if that is needed.
    #[inline(always)]
    pub fn test(&mut self, op: RequestId) -> bool {
        self.has_ended(op) || (self.progress() && self.has_ended(op))
    }

    /// Has a future's `waker` woken when `op` ends. The service thread must be running.
    pub fn wake_future_on_end(&mut self, op: RequestId, waker: &Waker) {
        self.wake_on_end(op, waker);
        self.0.traffic.pause();
        self.set_deferred_work(true);
    }

    /// Has an event loop's `doorbell` rung at the next event, if the transports could be armed.
    pub fn add_event_loop(&mut self, doorbell: &Arc<Doorbell>) -> bool {
        self.0.traffic.pause();
        let armed = self.arm_for_sleep();
        if armed {
            let events = self.events();
            self.0.event_loops.push((Arc::clone(doorbell), events));
        }
        armed
    }

    /// Says whether `doorbell` was still to be rung. If not, it may be readable.
    pub fn remove_event_loop(&mut self, doorbell: &Arc<Doorbell>) -> bool {
        let event_loops = &mut self.0.event_loops;
        let index = event_loops.iter().position(|(other, _)| Arc::ptr_eq(other, doorbell));
        index.map(|index| event_loops.swap_remove(index)).is_some()
    }

    /// Tells whoever stands by that the application is making progress.
    #[inline(always)]
    pub(super) fn count_poll(&mut self) {
        if self.0.unguarded().polls.increment().is_multiple_of(POLLS_PER_REVIEW) {
            std::hint::cold_path();
            self.set_deferred_work(true);
        }
    }

    /// Arms the transports, for a holder that will not use the core again before it unlocks.
    pub(super) fn arm_for_sleep(&mut self) -> bool {
        self.set_deferred_work(true);
        self.0.is_armed = self.arm();
        self.0.is_armed
    }

    #[inline(always)]
    pub(super) fn state(&mut self) -> &mut State {
        &mut self.0
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.0.is_contended()
    }

    /// Unlocks a core that has no deferred work. That touches nothing once the lock is free.
    #[inline(always)]
    pub(super) fn unlock_quickly(self) {
        drop(self.into_inner());
    }

    pub(super) fn unlock_as(self, holder: Holder) {
        unlock_slowly(self.into_inner(), holder);
    }

    #[inline(always)]
    fn into_inner(self) -> LockGuard<'a, State, Public> {
        // SAFETY: the guard is not used or dropped again.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let state = unsafe { ManuallyDrop::take(&mut self.0) };
        if state.core.has_deferred_work() {
            unlock_slowly(state, Holder::Caller);
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.0.core
    }
}

impl DerefMut for Guard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Core {
        &mut self.0.core
    }
}

/// Takes the guard's parts by value, so that a guard can live in registers.
#[cold]
#[inline(never)]
fn unlock_slowly(mut state: LockGuard<'_, State, Public>, holder: Holder) {
    let public = state.unguarded();
    state.leave_somebody_in_charge(public, holder);
    if !state.collect_deferred_work() {
        return;
    }
    let (to_wake, to_drop) =
        (std::mem::take(&mut state.to_wake), std::mem::take(&mut state.to_drop));
    drop(state);
    // A waker that panics must not leave the others asleep.
    let mut panic = None;
    for waker in to_wake {
        panic = panic.or(catch_unwind(AssertUnwindSafe(|| waker.wake())).err());
    }
    drop(to_drop);
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
}

impl State {
    /// Takes over the core's wakers and buffers, and says whether the unlock has any to deal with.
    #[inline]
    pub fn collect_deferred_work(&mut self) -> bool {
        let (to_wake, to_drop) = self.core.take_deferred_work();
        if !(to_wake.is_empty() && to_drop.is_empty()) {
            self.to_wake.extend(to_wake);
            self.to_drop.extend(to_drop);
        }
        !(self.to_wake.is_empty() && self.to_drop.is_empty())
    }

    pub fn has_buffers_to_drop(&self) -> bool {
        !self.to_drop.is_empty()
    }

    pub fn wake_after_unlock(&mut self, waker: Waker) {
        self.to_wake.push(waker);
        self.core.set_deferred_work(true);
    }

    /// Whether a thread of the application will call again as soon as there is news.
    pub fn is_attended(&self) -> bool {
        !self.waiters.is_empty()
            || !self.event_loops.is_empty()
            || (self.relies_on_driver() && !self.has_left_work)
    }

    fn relies_on_driver(&self) -> bool {
        self.driver.is_some() && self.core.is_awaited()
    }

    /// The rule that keeps wake-ups from being lost.
    fn leave_somebody_in_charge(&mut self, public: &Public, holder: Holder) {
        if holder == Holder::Caller && self.is_relieving_the_sleeper() {
            self.presence = Presence::Active;
            return self.count_call(public);
        }
        if holder != Holder::Service {
            (self.presence, self.has_left_work) = (Presence::Active, false);
        }
        let needs_reactor = self.background
            || (self.core.is_awaited() && self.driver.is_none())
            || self.presence == Presence::Away;
        let has_waiters = !self.waiters.is_empty();
        if !(needs_reactor || has_waiters) {
            self.traffic.pause();
        } else if holder == Holder::Caller {
            self.count_call(public);
        }

        let events = self.core.events();
        for (doorbell, _) in self.event_loops.extract_if(.., |(_, seen)| *seen != events) {
            doorbell.ring();
        }
        if has_waiters {
            self.waiters.hand_over(self.traffic.is_busy(), events, &mut self.to_wake);
        }
        let duty = self.assign_duty(public, holder, needs_reactor);

        let descriptor_has_sleeper = duty == Duty::WatchDescriptor
            || self.waiters.sleep() == Some(Sleep::OnDescriptor)
            || !self.event_loops.is_empty()
            || (self.relies_on_driver() && !has_waiters);
        let is_armed = std::mem::take(&mut self.is_armed);
        if descriptor_has_sleeper && !is_armed && !self.waiters.has_spinner() && !self.core.arm() {
            public.poller.kick();
        }
        self.core.set_deferred_work(
            needs_reactor
                || descriptor_has_sleeper
                || has_waiters
                || self.presence != Presence::Active,
        );
    }

    /// Whether a thread stands by for the callers, and so the unlock has nothing to hand on.
    fn is_relieving_the_sleeper(&self) -> bool {
        self.traffic.is_busy() && self.waiters.only_stand_by() && self.event_loops.is_empty()
    }

    #[inline]
    fn count_call(&mut self, public: &Public) {
        public.calls.increment();
        self.traffic.count_call();
        if self.traffic.is_busy()
            && self.traffic.owes_progress(public.polls.get())
            && !std::thread::panicking()
        {
            public.polls.increment();
            self.core.progress();
        }
    }

    /// Tells the service thread what is left to it.
    fn assign_duty(&mut self, public: &Public, holder: Holder, needs_reactor: bool) -> Duty {
        let current = public.duty.get();
        let relieved = if current.is_periodic() { Duty::Linger } else { Duty::None };
        let duty = if !self.reactor.is_running() {
            Duty::None
        } else if self.waiters.has_spinner() && holder != Holder::Service {
            // Most spins end soon, and a change that has to be undone then costs system calls.
            current
        } else if !self.waiters.is_empty() {
            relieved
        } else if needs_reactor {
            if self.traffic.is_busy() { Duty::StandBy } else { Duty::WatchDescriptor }
        } else if !self.core.needs_progress() {
            relieved
        } else if holder == Holder::Service {
            Duty::WatchDescriptor
        } else {
            Duty::FinishTransfers
        };

        if duty != current && !public.duty.replace(duty).is_periodic() && duty.is_periodic() {
            self.reactor.ring();
        }
        let was_watched = std::mem::replace(&mut self.is_watched, duty == Duty::WatchDescriptor);
        if self.is_watched && !was_watched {
            self.reactor.watch(self.key, &*public.poller);
        }
        duty
    }
}
