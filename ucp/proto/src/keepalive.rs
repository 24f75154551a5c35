//! Finding out that a peer has frozen, or can no longer be reached.
//!
//! Silence is counted in rounds and not in seconds, so time in which this side was itself stopped
//! does not count against the peer.

use std::time::Duration;

use crate::limits::NEVER;

/// A peer that computes needs some ticks of its service thread to answer.
const SHORTEST_ROUND: Duration = Duration::from_millis(95);

/// When a worker's rounds are.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub period: Duration,
    /// How many fit the time-out. They leave a twentieth of it for ending the peer's requests.
    rounds: u32,
}

impl Schedule {
    pub fn new(interval: Duration, timeout: Duration) -> Self {
        if interval >= NEVER {
            return Self { period: NEVER, rounds: u32::MAX };
        }
        let interval = interval.max(SHORTEST_ROUND * 20 / 19);
        let rounds = (timeout.div_duration_f64(interval).ceil() as u32).max(3);
        Self { period: (timeout * 19 / 20 / rounds).clamp(SHORTEST_ROUND, interval), rounds }
    }

    /// The time of the round after one that was `due` and runs `now`. Small delays do not add up,
    /// and a long one does not cut the next round short.
    pub fn next_round(&self, due: Duration, now: Duration) -> Duration {
        now - now.saturating_sub(due).min(self.period / 4) + self.period
    }
}

/// Whether one peer still answers.
pub struct Keepalive {
    /// Whether a frame has come since the signs of life were last counted.
    heard: bool,
    /// The transport's count of bytes that have moved, as it was then.
    bytes_moved: u64,
    /// The count of signs of life, and what it was at the last round.
    signs: u64,
    signs_at_round: u64,
    silent_rounds: u32,
    /// Whether silence means anything: both sides answer while their programs compute.
    is_watched: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Ping it, even if it was heard: a peer that only sends needs to hear this side.
    Alive,
    SilentFor(Duration),
}

impl Keepalive {
    pub fn new(is_watched: bool) -> Self {
        Self {
            heard: true,
            bytes_moved: 0,
            signs: 0,
            signs_at_round: 0,
            silent_rounds: 0,
            is_watched,
        }
    }

    #[inline(always)]
    pub fn on_frame(&mut self) {
        self.heard = true;
    }

    /// Whether silence means anything.
    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    /// A count that has changed if the peer has shown life since any earlier call. On a slow link one
    /// frame can take longer than a time-out, so the transport's `bytes_moved` counts too.
    pub fn signs_of_life(&mut self, bytes_moved: u64) -> u64 {
        let has_moved = std::mem::replace(&mut self.bytes_moved, bytes_moved) != bytes_moved;
        self.signs += u64::from(std::mem::take(&mut self.heard) || has_moved);
        self.signs
    }

    pub fn on_round(&mut self, schedule: &Schedule, bytes_moved: u64) -> Verdict {
        let signs = self.signs_of_life(bytes_moved);
        let has_lived = std::mem::replace(&mut self.signs_at_round, signs) != signs;
        self.silent_rounds = if has_lived { 0 } else { self.silent_rounds.saturating_add(1) };
        // It was last heard up to one round before the silence began to be counted.
        match self.is_watched && self.silent_rounds >= schedule.rounds - 1 {
            true => Verdict::SilentFor(schedule.period * self.silent_rounds),
            false => Verdict::Alive,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rounds_fit_the_time_out_whatever_the_interval() {
        for (interval, timeout) in [(5.0, 30.0), (5.0, 3.0), (5.0, 12.0), (60.0, 30.0), (0.0, 1.0)]
        {
            let [interval, timeout] = [interval, timeout].map(Duration::from_secs_f64);
            let Schedule { period, rounds } = Schedule::new(interval, timeout);
            assert!(period <= interval.max(SHORTEST_ROUND));
            assert!((timeout * 9 / 10..=timeout).contains(&(period * rounds)), "{period:?}");
        }
        assert!(Schedule::new(Duration::from_secs(5), NEVER).period <= Duration::from_secs(5));
    }

    #[test]
    fn a_peer_lives_while_bytes_move_and_is_lost_once_they_stop() {
        let schedule = Schedule::new(Duration::from_secs(1), Duration::from_secs(4));
        let mut keepalive = Keepalive::new(true);
        assert!((1..100).all(|moved| keepalive.on_round(&schedule, moved) == Verdict::Alive));
        let lost = (1..).find(|_| keepalive.on_round(&schedule, 99) != Verdict::Alive);
        assert_eq!(lost, Some(3));
    }
}
