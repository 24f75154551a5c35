//! The service thread's visits to one worker.
//!
//! Taking the lock would withdraw the application's bias. So each visit first decides, from what
//! the worker publishes, whether it is needed.

use std::time::{Duration, Instant};

use super::duty::Duty;
use super::shared::{Guard, Holder, Presence, SharedCore};
use super::traffic::CALLS_PER_PERIOD;
use crate::raw::Core;

/// How long the thread works for one worker before the others get their turns.
const TIME_SLICE: Duration = Duration::from_micros(250);
/// How long it polls a transfer that has stalled. A peer that keeps up answers sooner.
const SPIN: Duration = Duration::from_micros(50);
/// The looks for which it goes on standing by after the worker last needed that.
pub(super) const LINGERING_LOOKS: u32 = 50;
/// With this many polls in a tick, a worker keeps its own time.
const POLLS_OF_AN_ACTIVE_WORKER: u32 = 32;

/// What the service thread remembers about a worker.
#[derive(Clone, Copy, Default)]
pub(super) struct Observer {
    /// The worker's counts at the latest look, if the thread was standing by.
    latest: Option<Counts>,
    lingering_looks: u32,
    polls_at_tick: u32,
}

#[derive(Clone, Copy)]
struct Counts {
    polls: u32,
    calls: u32,
}

impl Observer {
    /// Whether the worker needs another look after a standby period.
    pub fn is_standing_by(&self) -> bool {
        self.latest.is_some()
    }

    /// Takes over if the application has left since the look before.
    pub fn look(&mut self, shared: &SharedCore) {
        let public = shared.public();
        let now = Counts { polls: public.polls.get(), calls: public.calls.get() };
        let duty = public.duty.get();
        let has_left = self.latest.replace(now).is_some_and(|before| match duty {
            Duty::FinishTransfers => now.polls == before.polls && !shared.is_locked(),
            Duty::StandBy => now.calls.wrapping_sub(before.calls) < CALLS_PER_PERIOD,
            _ => false,
        });
        if has_left {
            let mut guard = shared.lock();
            guard.state().traffic.pause();
            advance(guard);
        }
        self.lingering_looks = if duty == Duty::Linger { self.lingering_looks + 1 } else { 0 };
        if self.lingering_looks >= LINGERING_LOOKS {
            public.duty.stop_lingering();
        }
        if !public.duty.get().is_periodic() {
            (self.latest, self.lingering_looks) = (None, 0);
        }
    }

    /// The regular visit, which finds out whether the application is away, and runs the timers of a
    /// worker that nobody else is advancing.
    pub fn tick(&mut self, shared: &SharedCore) {
        let public = shared.public();
        let polls = public.polls.get();
        let polls = polls.wrapping_sub(std::mem::replace(&mut self.polls_at_tick, polls));
        if polls >= POLLS_OF_AN_ACTIVE_WORKER
            || public.duty.get() == Duty::WatchDescriptor
            || shared.is_locked()
        {
            return;
        }
        let mut guard = shared.lock();
        let state = guard.state();
        let stays_quiet = state.presence == Presence::Active || state.is_attended();
        state.presence = if stays_quiet { Presence::Quiet } else { Presence::Away };
        if polls == 0 {
            return advance(guard);
        }
        guard.expect_signals();
        guard.unlock_as(Holder::Service);
    }
}

/// The visit after the reactor has reported the worker's descriptor.
pub(super) fn serve(shared: &SharedCore) {
    // The event may be left over from an earlier duty.
    if shared.public().duty.get() == Duty::WatchDescriptor {
        let mut guard = shared.lock();
        guard.state().is_watched = false;
        advance(guard);
    }
}

/// Makes progress for one time slice, unless a blocked thread sees to that. If work is left then,
/// the unlock makes the descriptor readable, which puts the worker at the back of the queue.
fn advance(mut guard: Guard<'_>) {
    // If progress panics, the guard's drop must still hand the worker on.
    guard.set_deferred_work(true);
    if guard.state().waiters.is_empty() {
        guard.expect_signals();
        let start = Instant::now();
        let mut latest_work = None;
        loop {
            let worked = Core::progress(&mut guard);
            let now = Instant::now();
            if worked {
                latest_work = Some(now);
                guard.state().has_left_work = true;
            }
            let expects_more =
                worked || (latest_work.is_some_and(|at| now - at < SPIN) && guard.needs_progress());
            if !expects_more
                || now - start >= TIME_SLICE
                || guard.is_contended()
                || guard.state().collect_deferred_work()
            {
                break;
            }
        }
    }
    guard.unlock_as(Holder::Service);
}
