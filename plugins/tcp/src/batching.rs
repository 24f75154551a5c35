//! When a short message may wait for those that follow it.
//!
//! Messages that share a system call go many times faster, but the last of them wait for the
//! caller's next `progress`, `flush` or `arm`. So the first few sends after such a call are written at
//! once, unless the caller's last burst shows that this gains nothing: it came back promptly, or the
//! burst was so long that its end was held back anyway.

use std::time::{Duration, Instant};

/// How many sends of a turn each connection writes at once, for a caller that may be about to compute.
const UNBATCHED: u32 = 8;
/// A caller that comes back within this time is taken to be polling.
const PROMPT: Duration = Duration::from_micros(100);

/// What an interface knows of its caller. A *turn* is the time between two calls that release what
/// is held back.
#[derive(Default)]
pub struct Batching {
    turn: u64,
    /// Whether all but the first send of a turn are held back.
    holds_early: bool,
    /// Whether this turn has had more than [`UNBATCHED`] sends on a connection.
    has_long_burst: bool,
    /// When this turn first held a message back, or last wrote one that it could have held.
    last_send: Option<Instant>,
}

/// The sends of one connection in its latest turn.
#[derive(Default)]
pub struct Burst {
    turn: u64,
    sends: u32,
}

impl Batching {
    /// The number of turns that have ended.
    pub fn turn(&self) -> u64 {
        self.turn
    }

    /// Ends a turn. The clock is read only after one with several sends on a connection.
    #[inline]
    pub fn end_turn(&mut self, now: impl FnOnce() -> Instant) {
        self.turn += 1;
        if let Some(last_send) = self.last_send.take() {
            self.holds_early =
                std::mem::take(&mut self.has_long_burst) || now() - last_send < PROMPT;
        }
    }

    /// Counts a send, and says whether it may be held back.
    #[inline]
    pub fn may_hold(&mut self, burst: &mut Burst, now: impl FnOnce() -> Instant) -> bool {
        if burst.turn != self.turn {
            *burst = Burst { turn: self.turn, sends: 0 };
        }
        burst.sends = burst.sends.saturating_add(1);
        match burst.sends {
            ..=1 => false,
            2..=UNBATCHED => {
                // Beside a write the clock costs nothing, but beside a copy it would.
                if !self.holds_early || self.last_send.is_none() {
                    self.last_send = Some(now());
                }
                self.holds_early
            }
            _ => {
                self.has_long_burst = true;
                true
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_burst_is_held_back_only_after_a_long_one_or_a_prompt_return() {
        let (mut batching, mut burst, start) =
            (Batching::default(), Burst::default(), Instant::now());
        let mut held = |sends: usize, away: Duration| {
            let count = (0..sends).filter(|_| batching.may_hold(&mut burst, || start)).count();
            batching.end_turn(|| start + away);
            count
        };
        let (polls, computes) = (PROMPT / 2, PROMPT * 2);
        assert_eq!(held(2, computes), 0);
        assert_eq!(held(1, polls), 0, "one send says nothing of the caller");
        assert_eq!(held(2, polls), 0);
        assert_eq!(held(32, polls), 31);
        assert_eq!(held(2, computes), 1);
        assert_eq!(held(8, computes), 0);
        assert_eq!(held(32, computes), 24);
        assert_eq!(held(32, computes), 31);
    }
}
