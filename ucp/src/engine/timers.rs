//! What a worker does by the clock: polling descriptors, keepalives, and releasing memory.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::Engine;
use super::poller::Signal;
use crate::memory::releases;
use crate::wire::{Frame, Kind};
use crate::{Error, ErrorKind};

/// How often foreign allocations are checked for having been freed.
const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// A signal is often the first of several, as in a handshake, so this many calls look for more.
const POLLS_AFTER_SIGNAL: u32 = 64;

/// The kernel's tick: a few milliseconds coarse, and read with no system call.
#[inline]
pub(super) fn now() -> Duration {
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
    /// For how long nothing had, by this side's rounds. Time in which this side was itself stopped
    /// does not count against the peer.
    silent: Duration,
    /// Whether silence means anything: both sides answer while their programs compute.
    watched: bool,
}

impl Liveness {
    pub fn new(watched: bool) -> Self {
        Self { heard: true, silent: Duration::ZERO, watched }
    }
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
        if now - self.timers.last_keepalive >= self.config().keepalive_interval {
            self.timers.last_keepalive = now;
            self.keep_alive();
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

    fn keep_alive(&mut self) {
        let (interval, timeout) =
            (self.config().keepalive_interval, self.config().keepalive_timeout);
        for key in self.peers.keys() {
            let Some(session) = self.peers.session(key) else { continue };
            let liveness = &mut session.liveness;
            liveness.silent = if std::mem::take(&mut liveness.heard) {
                Duration::ZERO
            } else {
                liveness.silent + interval
            };
            // It was last heard up to one interval before the silence began to be counted.
            if liveness.watched
                && !liveness.silent.is_zero()
                && liveness.silent + interval >= timeout
            {
                let message = format!(
                    "worker {} has not answered for {:?} (UCX_KEEPALIVE_TIMEOUT)",
                    session.id, liveness.silent
                );
                self.on_peer_silent(key, Error::new(ErrorKind::PeerLost, message));
            } else if session.outbox.is_clear() {
                // Sent also to a peer that was heard: one that only sends needs to hear this side.
                self.post(key, Frame::new(Kind::Echo, 0));
            }
        }
    }
}
