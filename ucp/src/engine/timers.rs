//! What a worker does by the clock: polling descriptors, keepalives, and releasing memory.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::Engine;
use super::poller::Signal;
use crate::config::NEVER;
use crate::memory::releases;
use crate::wire::{Frame, Kind};
use crate::{Error, ErrorKind};

/// How often foreign allocations are checked for having been freed.
const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A peer that computes needs some ticks of its service thread to answer.
const SHORTEST_ROUND: Duration = Duration::from_millis(95);
/// A signal is often the first of several, as in a handshake, so this many calls look for more.
const POLLS_AFTER_SIGNAL: u32 = 64;

/// The kernel's tick: a few milliseconds coarse, and read with no system call.
#[inline]
pub(super) fn now() -> Duration {
    #[cfg(any(test, fuzzing))]
    if let Some(now) = crate::fuzz::CLOCK.get() {
        return now;
    }
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[derive(Default)]
pub(super) struct Timers {
    last_tick: Duration,
    /// The progress calls that are to poll descriptors, whatever the clock says.
    polls_due: u32,
    /// Calls since the clock was read.
    calls: u32,
    last_keepalive: Duration,
    last_sweep: Duration,
    releases_seen: u64,
}

/// Whether a peer still answers.
pub(super) struct Liveness {
    /// Whether anything has come since the last keepalive round.
    pub heard: bool,
    /// For how many rounds nothing had. So time in which this side was itself stopped does not count
    /// against the peer.
    silent: u32,
    /// Whether silence means anything: both sides answer while their programs compute.
    watched: bool,
}

impl Liveness {
    pub fn new(watched: bool) -> Self {
        Self { heard: true, silent: 0, watched }
    }
}

/// The time between keepalive rounds, and how many of them fit the time-out. They leave a twentieth
/// of it for ending the peer's requests.
fn keepalive_rounds(interval: Duration, timeout: Duration) -> (Duration, u32) {
    if interval >= NEVER {
        return (NEVER, u32::MAX);
    }
    let interval = interval.max(SHORTEST_ROUND * 20 / 19);
    let rounds = (timeout.div_duration_f64(interval).ceil() as u32).max(3);
    ((timeout * 19 / 20 / rounds).clamp(SHORTEST_ROUND, interval), rounds)
}

impl Engine {
    /// Polls the descriptors once a tick, and runs what is due. Even reading the clock is put off
    /// for some calls, if the transports are `busy` or the service thread makes up for a slow caller.
    #[inline(always)]
    pub(super) fn keep_time(&mut self, busy: bool) {
        self.timers.calls += 1;
        if (busy || self.config().service_thread)
            && self.timers.calls < 32
            && self.timers.polls_due == 0
        {
            return;
        }
        self.timers.calls = 0;
        let now = now();
        if now != self.timers.last_tick || self.timers.polls_due > 0 {
            self.tick(now);
        }
    }

    /// Has the next progress call poll the descriptors, as it must after a sleep.
    pub fn expect_signals(&mut self) {
        self.timers.polls_due = self.timers.polls_due.max(1);
    }

    /// Makes progress once a tick, for a call that holds the lock for long and may end without
    /// waiting. In a run of those the service thread never finds the lock free to answer keepalives.
    #[inline(never)]
    pub(super) fn stay_in_touch(&mut self) {
        if now() != self.timers.last_tick && self.config().service_thread {
            self.expect_signals();
            self.progress();
        }
    }

    /// The longest that a sleeper may leave the engine alone.
    pub fn patience(&self) -> Duration {
        let pressing =
            self.wiring.is_busy() || self.remnants.any_pressing() || !self.retries.is_empty();
        Duration::from_millis(if pressing { 10 } else { 100 })
    }

    #[inline(never)]
    fn tick(&mut self, now: Duration) {
        self.poll_descriptors();
        if std::mem::replace(&mut self.timers.last_tick, now) == now {
            return;
        }
        if self.wiring.is_busy() {
            self.tend_wiring(now);
        }
        if !self.copies.is_empty() {
            self.time_out_copies(now);
        }
        if now - self.timers.last_sweep >= SWEEP_EVERY {
            self.timers.last_sweep = now;
            self.resources.memory.sweep();
            self.serve_listeners();
            // A revoked lease ends when its peer lets go, which nothing announces.
            self.peers.keys().into_iter().for_each(|key| self.end_leases(key));
        }
        let released = releases().load(Ordering::Acquire);
        if std::mem::replace(&mut self.timers.releases_seen, released) != released {
            for key in self.peers.keys() {
                self.end_leases(key);
                self.release_exports(key);
            }
        }
        let (period, rounds) =
            keepalive_rounds(self.config().keepalive_interval, self.config().keepalive_timeout);
        if let Some(late) = (now - self.timers.last_keepalive).checked_sub(period) {
            // Small delays must not add up, and a long one must not cut the next round short.
            self.timers.last_keepalive = now - late.min(period / 4);
            self.keep_alive(period, rounds);
        }
    }

    fn poll_descriptors(&mut self) {
        let mut callers = false;
        self.timers.polls_due =
            self.timers.polls_due.saturating_sub(1).max(self.wiring.is_busy().into());
        self.poller.poll(|signal| match signal {
            Signal::Port(port) => self.ports[port].signalled = true,
            Signal::Listener | Signal::Kick => callers = true,
        });
        if callers {
            self.serve_listeners();
        }
        for port in self.ports.ids() {
            if self.ports[port].signalled {
                self.timers.polls_due = POLLS_AFTER_SIGNAL;
                self.poll_port(port);
            }
        }
    }

    fn keep_alive(&mut self, period: Duration, rounds: u32) {
        for key in self.peers.keys() {
            let Some(session) = self.peers.session(key) else { continue };
            let liveness = &mut session.liveness;
            liveness.silent = if std::mem::take(&mut liveness.heard) {
                0
            } else {
                liveness.silent.saturating_add(1)
            };
            // It was last heard up to one round before the silence began to be counted.
            if liveness.watched && liveness.silent >= rounds - 1 {
                let message = format!(
                    "worker {} has not answered for {:.1?} (UCX_KEEPALIVE_TIMEOUT)",
                    session.id,
                    period * liveness.silent
                );
                self.on_peer_silent(key, Error::new(ErrorKind::PeerLost, message));
            } else if session.outbox.is_clear() {
                // Sent also to a peer that was heard: one that only sends needs to hear this side.
                self.post(key, Frame::new(Kind::Echo, 0));
            }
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
            let (period, rounds) = keepalive_rounds(interval, timeout);
            assert!(period <= interval.max(SHORTEST_ROUND));
            assert!(
                (timeout * 9 / 10..=timeout).contains(&(period * rounds)),
                "{period:?} {rounds}"
            );
        }
        assert!(keepalive_rounds(Duration::from_secs(5), NEVER).0 <= Duration::from_secs(5));
    }
}
