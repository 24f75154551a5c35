//! Blocking a thread on a worker: spinning, following, and sleeping.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::parker::Parker;
use super::shared::{Guard, Holder, SharedCore};
use super::traffic::{CALLS_PER_PERIOD, STANDBY_PERIOD};
use super::waiters::Sleep;
use crate::raw::{Core, RequestId};

/// The progress calls that a waiter makes before it lets other threads have the lock.
const SPINS_PER_ROUND: u32 = 32;
/// After this long with no work a waiter yields between rounds, in case its peer needs this core.
const YIELD_AFTER: Duration = Duration::from_micros(10);

/// What a thread waits for.
pub(super) trait Goal {
    fn is_reached(&mut self, core: &mut Core) -> bool;

    /// The operation whose end it is. With none, every event wakes the thread.
    fn op(&self) -> Option<RequestId>;
}

impl Goal for RequestId {
    #[inline(always)]
    fn is_reached(&mut self, core: &mut Core) -> bool {
        core.has_ended(*self)
    }

    fn op(&self) -> Option<RequestId> {
        Some(*self)
    }
}

impl<F: FnMut(&mut Core) -> bool> Goal for F {
    fn is_reached(&mut self, core: &mut Core) -> bool {
        self(core)
    }

    fn op(&self) -> Option<RequestId> {
        None
    }
}

/// How a round of progress ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Reached,
    Worked,
    Idle,
}

/// Advances the worker until `goal` is reached or `timeout` has passed, and gives the lock back.
/// The thread sleeps once there has been nothing to do for `spin`.
#[inline(always)]
pub(super) fn wait<'a>(
    shared: &'a SharedCore,
    mut guard: Guard<'a>,
    mut goal: impl Goal,
    spin: &Duration,
    timeout: Option<Duration>,
) -> Guard<'a> {
    // Most waits end in the first round, which reads no clock, and which no other thread learns of.
    match round(&mut guard, &mut goal, if timeout.is_none() { SPINS_PER_ROUND } else { 1 }) {
        Round::Reached => guard,
        first => wait_long(shared, guard, goal, first, *spin, timeout.unwrap_or(Duration::MAX)),
    }
}

/// Makes up to `spins` progress calls without letting go of the lock. One that has done work, and so
/// may have been long, is the last if another thread waits for the lock or for a wake-up.
#[inline(always)]
fn round(guard: &mut Guard<'_>, goal: &mut impl Goal, spins: u32) -> Round {
    guard.count_poll();
    let mut round = Round::Idle;
    for _ in 0..spins {
        let worked = Core::progress(guard);
        if goal.is_reached(guard) {
            return Round::Reached;
        }
        if worked {
            guard.count_poll();
            round = Round::Worked;
            if guard.has_deferred_work() || guard.is_contended() {
                break;
            }
        }
    }
    round
}

#[inline(never)]
fn wait_long<'a>(
    shared: &'a SharedCore,
    guard: Guard<'a>,
    mut goal: impl Goal,
    mut latest: Round,
    spin: Duration,
    timeout: Duration,
) -> Guard<'a> {
    if timeout.is_zero() {
        return guard;
    }
    let mut waiter = Waiter::new(shared, goal.op(), spin, timeout);
    // Declared after the waiter, so that unwinding unlocks before it drops the waiter.
    let mut guard = guard;
    let mut time_left = Some(timeout);
    while let Some(left) = time_left {
        if latest != Round::Idle || waiter.must_pause(&guard) {
            guard = waiter.pause(guard, left, latest == Round::Worked);
            if goal.is_reached(&mut guard) {
                break;
            }
        }
        // One progress call can copy megabytes, so a wait with a time-out reads the clock after each.
        let spins = if waiter.may_spin() && timeout == Duration::MAX { SPINS_PER_ROUND } else { 1 };
        latest = round(&mut guard, &mut goal, spins);
        if latest == Round::Reached {
            break;
        }
        time_left = waiter.read_clock(latest == Round::Worked);
    }
    waiter.leave(&mut guard);
    guard
}

/// A thread whose wait has outlasted its first round.
struct Waiter<'a> {
    shared: &'a SharedCore,
    /// Present from its first pause, when other threads learn of it, until it leaves.
    parker: Option<Arc<Parker>>,
    op: Option<RequestId>,
    spin: Duration,
    timeout: Duration,
    start: Instant,
    /// When it last found work of its own, and how long ago that was when it read the clock.
    idle_since: Instant,
    idle: Duration,
    /// The worker's count of calls when it last found work.
    calls: u32,
    has_slept: bool,
    /// Whether the operation has been given the parker as its waker.
    has_waker: bool,
}

impl<'a> Waiter<'a> {
    fn new(
        shared: &'a SharedCore,
        op: Option<RequestId>,
        spin: Duration,
        timeout: Duration,
    ) -> Self {
        let now = Instant::now();
        Self {
            shared,
            parker: None,
            op,
            spin,
            timeout,
            start: now,
            idle_since: now,
            idle: Duration::ZERO,
            calls: shared.public().calls.get(),
            has_slept: false,
            has_waker: false,
        }
    }

    fn parker(&self) -> &Arc<Parker> {
        self.parker.as_ref().expect("a waiter that has paused has a parker")
    }

    fn may_spin(&self) -> bool {
        self.idle < self.spin
    }

    /// Gives the time that is left, unless there is none.
    fn read_clock(&mut self, worked: bool) -> Option<Duration> {
        let now = Instant::now();
        if worked {
            // Work between other threads' calls is taken for theirs, and does not keep this awake.
            let calls = self.shared.public().calls.get();
            if std::mem::replace(&mut self.calls, calls) == calls {
                self.idle_since = now;
            }
        }
        self.idle = now - self.idle_since;
        self.timeout.checked_sub(now - self.start).filter(|left| !left.is_zero())
    }

    /// Whether to let go of the lock after a round that has found no work.
    fn must_pause(&self, guard: &Guard<'_>) -> bool {
        self.idle >= self.spin.min(YIELD_AFTER) || guard.is_contended()
    }

    /// Lets go of the lock between two rounds, for a moment or for a sleep of at most `left`.
    fn pause(&mut self, mut guard: Guard<'a>, left: Duration, worked: bool) -> Guard<'a> {
        if self.parker.is_none() {
            self.parker = Some(guard.state().waiters.join());
            // A task that has polled the request must poll it again, to put its waker back.
            if let Some(task) = self.op.and_then(|op| guard.take_waker(op)) {
                guard.state().wake_after_unlock(task);
            }
        }
        let (state, parker) = (guard.state(), self.parker());
        let may_lead = !state.waiters.has_spinner() || state.waiters.is_spinner(parker);
        // Foreign code may block, even on this worker. So it never runs on a thread that others
        // take for asleep, and a destructor does not run on the spinner either.
        let runs_foreign_code = state.collect_deferred_work();
        if may_lead && (self.may_spin() || worked) && !state.has_buffers_to_drop() {
            state.waiters.start_spinning(parker);
        } else {
            state.waiters.stop_spinning(parker);
            if !runs_foreign_code {
                return self.sleep(guard, left);
            }
        }
        guard.unlock_as(Holder::Waiter);
        if self.idle >= YIELD_AFTER && !worked {
            thread::yield_now();
        }
        self.shared.lock()
    }

    fn sleep(&mut self, mut guard: Guard<'a>, left: Duration) -> Guard<'a> {
        let would_spin = self.may_spin();
        let state = guard.state();
        if !would_spin && !std::mem::replace(&mut self.has_slept, true) {
            state.traffic.pause();
        }
        let role = if would_spin || state.waiters.sleep().is_some() {
            None
        } else if state.traffic.is_busy() {
            Some(Sleep::StandingBy)
        } else if state.waiters.has_spinner() {
            None
        } else if guard.arm_for_sleep() {
            Some(Sleep::OnDescriptor)
        } else {
            guard.state().waiters.start_spinning(self.parker());
            guard.unlock_as(Holder::Waiter);
            return self.shared.lock();
        };
        self.ask_to_be_woken(&mut guard);
        match role {
            Some(sleep) => guard.state().waiters.set_sleeper(self.parker(), sleep),
            None => guard.state().waiters.add_follower(self.parker(), would_spin),
        }
        guard.unlock_as(Holder::Waiter);

        let mut calls_have_stopped = false;
        match role {
            Some(Sleep::OnDescriptor) => self.parker().park_on(&*self.shared.public().poller, left),
            Some(_) => calls_have_stopped = self.stand_by(),
            None => self.follow(),
        }

        let mut guard = self.shared.lock();
        guard.state().waiters.remove(self.parker());
        if calls_have_stopped {
            guard.state().traffic.pause();
        }
        if role.is_some() {
            guard.expect_signals();
        }
        guard
    }

    fn ask_to_be_woken(&mut self, guard: &mut Guard<'_>) {
        self.parker().reset();
        let Some(op) = self.op else {
            let events = guard.events();
            return guard.state().waiters.wake_on_any_event(self.parker(), events);
        };
        if !std::mem::replace(&mut self.has_waker, true) {
            guard.wake_on_end(op, &Waker::from(Arc::clone(self.parker())));
        }
    }

    fn time_left(&self) -> Option<Duration> {
        self.timeout.checked_sub(self.start.elapsed()).filter(|left| !left.is_zero())
    }

    /// Waits to be woken, spinning on its own parker for as long as it would have on the core.
    fn follow(&self) {
        while !self.parker().is_woken()
            && let Some(left) = self.time_left()
        {
            match self.idle_since.elapsed() {
                idle if idle >= self.spin => self.parker().park(left),
                idle if idle >= YIELD_AFTER => thread::yield_now(),
                _ => hint::spin_loop(),
            }
        }
    }

    /// Waits to be woken, or for the other threads' calls to stop. Says whether they have.
    fn stand_by(&self) -> bool {
        let calls = &self.shared.public().calls;
        while let Some(left) = self.time_left() {
            let before = calls.get();
            self.parker().park(left.min(STANDBY_PERIOD));
            if self.parker().is_woken() || left < STANDBY_PERIOD {
                break;
            }
            if calls.get().wrapping_sub(before) < CALLS_PER_PERIOD {
                return true;
            }
        }
        false
    }

    /// Gives up its role, which the next unlock hands on.
    fn leave(&mut self, guard: &mut Guard<'_>) {
        let Some(parker) = self.parker.take() else { return };
        if let Some(op) = self.op.filter(|_| self.has_waker) {
            drop(guard.take_waker(op));
        }
        guard.state().waiters.leave(parker);
        guard.set_deferred_work(true);
    }
}

impl Drop for Waiter<'_> {
    /// Keeps a panic, from a logger say, from leaving the followers with no leader.
    fn drop(&mut self) {
        if let Some(parker) = &self.parker {
            let mut guard = self.shared.lock();
            guard.state().waiters.remove(parker);
            self.leave(&mut guard);
        }
    }
}
