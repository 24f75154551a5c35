//! Deciding whether a worker is *busy*: called so often that a sleeper had better stand by.
//!
//! Calls are counted only while something waits. A worker is busy while they come at least as often
//! as a sleeper could be woken, so that standing by delays a message little.

use std::time::{Duration, Instant};

/// How often a thread that stands by looks at the worker. It takes over at the second look after
/// the last call at the latest, which with the timer's slack is within a millisecond.
pub(super) const STANDBY_PERIOD: Duration = Duration::from_micros(400);
/// The calls in each period that keep a worker busy.
pub(super) const CALLS_PER_PERIOD: u32 = 8;
/// The calls at that rate that make it busy. They outweigh the system calls of starting to stand by.
pub(super) const CALLS_TO_BECOME_BUSY: u32 = 128;
/// A busy worker makes progress once in this many calls, even if none of them asks for it.
const CALLS_PER_PROGRESS: u32 = 4;

#[derive(Default)]
pub(super) struct Traffic {
    busy: bool,
    /// The calls that count towards becoming busy, and when the first of them came.
    calls: u32,
    since: Option<Instant>,
    /// The worker's count of polls at the latest call, and the calls since that last changed.
    polls: u32,
    calls_without_poll: u32,
}

impl Traffic {
    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn count_call(&mut self) {
        if self.busy {
            return;
        }
        let since = *self.since.get_or_insert_with(Instant::now);
        self.calls += 1;
        if self.calls == CALLS_TO_BECOME_BUSY {
            let busy = since.elapsed() < STANDBY_PERIOD * (CALLS_TO_BECOME_BUSY / CALLS_PER_PERIOD);
            *self = Self { busy, ..Self::default() };
        }
    }

    /// Whether this call must make progress for the thread that stands by, as in a run of short
    /// sends. `polls` is the worker's count.
    pub fn owes_progress(&mut self, polls: u32) -> bool {
        let polled = std::mem::replace(&mut self.polls, polls) != polls;
        self.calls_without_poll = if polled { 0 } else { self.calls_without_poll + 1 };
        self.calls_without_poll >= CALLS_PER_PROGRESS
    }

    /// Notes that the calls have stopped, or that a caller is going to sleep.
    pub fn pause(&mut self) {
        *self = Self::default();
    }
}
