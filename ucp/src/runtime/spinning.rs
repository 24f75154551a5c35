//! A future's short wait within its poll, for a reply that is about to come.
//!
//! Going to sleep and being woken costs many times a round trip. But a poll that spins holds up the other tasks
//! of its thread. So it spins only while that pays, stops as soon as another request's task is due, and gives
//! the executor a turn now and then.

use std::time::{Duration, Instant};

use super::shared::Guard;
use crate::raw::RequestId;

/// Long enough for a sleeping peer to wake and answer, after which it is awake for the next message.
const LONGEST_SPIN: Duration = Duration::from_micros(100);
/// After this much spinning the executor gets a turn.
const TURN: Duration = Duration::from_micros(250);
/// Each spin in vain doubles the polls that do without, up to 2 to this power.
const MOST_DOUBLINGS: u32 = 8;
const ROUNDS_PER_LOOK: u32 = 8;

/// What a worker remembers of its futures' spins.
#[derive(Default)]
pub(super) struct Spinning {
    doublings: u32,
    polls_to_skip: u32,
    since_turn: Duration,
}

/// How a poll ends.
pub(super) enum Polled {
    Ended,
    /// The request has ended, but other tasks are to run first.
    Yield,
    Running,
}

/// Advances the worker until `op` has ended, for as long as that is worth it and at most for `longest`.
pub(super) fn spin(guard: &mut Guard<'_>, op: RequestId, longest: Duration) -> Polled {
    let state = guard.state();
    if state.spinning.polls_to_skip > 0 || !state.waiters.is_empty() {
        state.spinning.polls_to_skip = state.spinning.polls_to_skip.saturating_sub(1);
        return Polled::Running;
    }
    let (start, longest) = (Instant::now(), longest.min(LONGEST_SPIN));
    let has_ended = loop {
        if guard.is_contended()
            || guard.state().collect_deferred_work()
            || start.elapsed() >= longest
        {
            break false;
        }
        if (0..ROUNDS_PER_LOOK).any(|_| guard.test(op)) {
            break true;
        }
    };
    let spinning = &mut guard.state().spinning;
    if !has_ended {
        spinning.doublings = MOST_DOUBLINGS.min(spinning.doublings + 1);
        spinning.polls_to_skip = (1 << spinning.doublings) / 2 - 1;
        return Polled::Running;
    }
    spinning.doublings /= 2;
    spinning.since_turn += start.elapsed();
    if spinning.since_turn < TURN {
        return Polled::Ended;
    }
    spinning.since_turn = Duration::ZERO;
    Polled::Yield
}
