//! One worker's copies along one route of one device. They run back to back, in posting order.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use uct::plugin::Events;
use uct::{Error, Piece, Token};

use super::gather;
use super::route::Route;
use super::signal::{Signal, Watched};
use crate::runtime::{Completion, Device, Lease, Ticket};

/// With this many batches in flight the device has work enough, so small copies wait for company.
const ENOUGH_IN_FLIGHT: usize = 2;

/// This many pieces fill a launch. Starting it at once lets the caller build its next list meanwhile.
const ENOUGH_PIECES: usize = 512;

pub(super) struct Lane {
    device: Arc<Device>,
    route: Route,
    /// The copies that have not been started, and all their pieces.
    waiting: Vec<Waiting>,
    pieces: Vec<Piece>,
    /// Some waiting copy gains nothing from company.
    urgent: bool,
    /// The last copies to start came several at once, so the next probably will too.
    in_burst: bool,
    /// Our place in the queue for a stream, and the work that stands between us and one.
    ticket: Option<Ticket>,
    obstacle: Option<Watched>,
    /// The batches that have been started, and all their tokens.
    in_flight: VecDeque<Batch>,
    tokens: VecDeque<Token>,
    failed: Vec<(Token, Error)>,
}

struct Waiting {
    token: Token,
    pieces: usize,
    /// It has pieces that the kernel could take.
    gathers: bool,
}

struct Batch {
    end: Watched,
    tokens: usize,
}

impl Lane {
    pub fn new(device: Arc<Device>, route: Route) -> Self {
        Self {
            device,
            route,
            waiting: Vec::new(),
            pieces: Vec::new(),
            urgent: false,
            in_burst: false,
            ticket: None,
            obstacle: None,
            in_flight: VecDeque::new(),
            tokens: VecDeque::new(),
            failed: Vec::new(),
        }
    }

    pub fn serves(&self, ordinal: u32, route: Route) -> bool {
        self.route == route && self.device.context().ordinal() == ordinal
    }

    /// Takes a copy. A small one that is likely to get company is held until `progress`.
    ///
    /// # Safety
    /// Both sides of each piece are valid, and addressable by a kernel if `kernel` says so, until
    /// `token` is reported or the lane is dropped.
    pub unsafe fn post(&mut self, pieces: &[Piece], kernel: bool, token: Token) {
        let gathers = kernel && pieces.iter().any(|piece| self.route.is_small(piece));
        let alone = !self.in_burst && self.in_flight.is_empty() && self.waiting.is_empty();
        self.urgent |= !gathers || alone || self.pieces.len() + pieces.len() >= ENOUGH_PIECES;
        self.waiting.push(Waiting { token, pieces: pieces.len(), gathers });
        if self.urgent && self.pieces.is_empty() {
            // A long list that starts at once is not copied here first.
            if !self.start_with(pieces) {
                self.pieces.extend_from_slice(pieces);
            }
            return;
        }
        self.pieces.extend_from_slice(pieces);
        if self.urgent {
            self.start();
        }
    }

    pub fn progress(&mut self, events: &mut Events<'_>) {
        while let Some(batch) = self.in_flight.front()
            && let Poll::Ready(outcome) = batch.end.completion.poll()
        {
            for token in self.tokens.drain(..batch.tokens) {
                events.completed(token, outcome.clone());
            }
            self.in_flight.pop_front();
        }
        if self.wants_to_start() {
            self.start();
        }
        for (token, error) in self.failed.drain(..) {
            events.completed(token, Err(error));
        }
    }

    /// Whether `progress` has nothing to do until `signal` is raised.
    pub fn arm(&mut self, signal: &Signal) -> bool {
        if self.wants_to_start() {
            self.start();
        }
        if self.wants_to_start() {
            if self.obstacle.as_ref().is_none_or(|known| known.completion.poll().is_ready()) {
                self.obstacle = self.device.streams().next_return().map(Watched::copies);
            }
            if !self.obstacle.as_mut().is_some_and(|work| work.arm(&self.device, signal)) {
                return false;
            }
        }
        self.failed.is_empty()
            && self.in_flight.front_mut().is_none_or(|batch| batch.end.arm(&self.device, signal))
    }

    fn wants_to_start(&self) -> bool {
        !self.waiting.is_empty() && (self.urgent || self.in_flight.len() < ENOUGH_IN_FLIGHT)
    }

    /// Starts all that is waiting, or else queues for a stream.
    fn start(&mut self) {
        let mut pieces = mem::take(&mut self.pieces);
        if self.start_with(&pieces) {
            pieces.clear();
        }
        self.pieces = pieces;
    }

    /// The same, given the pieces of all that is waiting. Says whether it is done with them.
    fn start_with(&mut self, pieces: &[Piece]) -> bool {
        let pool = Arc::clone(self.device.streams());
        let lease = match (&self.ticket, self.in_flight.back()) {
            (Some(ticket), _) => pool.redeem(ticket),
            (None, last) => match last.and_then(|batch| pool.resume(&batch.end.completion)) {
                Some(lease) => Ok(Some(lease)),
                None => pool.try_acquire(),
            },
        };
        match lease {
            Ok(Some(lease)) => {
                if let Some(last) = self.fill(&lease, pieces) {
                    lease.finish(last);
                }
            }
            Ok(None) => {
                self.ticket.get_or_insert_with(|| pool.enqueue());
                return false;
            }
            Err(error) => {
                self.failed.extend(self.waiting.iter().map(|copy| (copy.token, error.clone())));
            }
        }
        self.in_burst = self.waiting.len() > 1;
        self.waiting.clear();
        (self.urgent, self.ticket, self.obstacle) = (false, None, None);
        true
    }

    /// Queues the waiting copies, and gives the completion of the last batch that started.
    fn fill(&mut self, lease: &Lease<'_>, mut rest: &[Piece]) -> Option<Completion> {
        let count = |copies: &[Waiting]| copies.iter().map(|copy| copy.pieces).sum::<usize>();
        let mut last = None;
        for run in self.waiting.chunk_by(|first, second| first.gathers && second.gathers) {
            // Without a launch to share, each copy ends, or fails, by itself.
            let shares = run[0].gathers && self.route.repays_launch(&rest[..count(run)]);
            for copies in run.chunks(if shares { run.len() } else { 1 }) {
                let pieces;
                (pieces, rest) = rest.split_at(count(copies));
                // SAFETY: by the contract of `post`: the tokens are reported after the completion,
                // or after a failure that leaves nothing in flight.
                let queued =
                    unsafe { gather::enqueue(&self.device, lease, self.route, pieces, shares) };
                let tokens = copies.iter().map(|copy| copy.token);
                match queued.and_then(|end| end.map_or_else(|| lease.completion(), Ok)) {
                    Ok(end) => {
                        last = Some(end.clone());
                        self.tokens.extend(tokens);
                        self.in_flight
                            .push_back(Batch { end: Watched::copies(end), tokens: copies.len() });
                    }
                    Err(error) => self.failed.extend(tokens.map(|token| (token, error.clone()))),
                }
            }
        }
        last
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        for batch in &self.in_flight {
            // Nobody is left to hear of a failure, and failed work touches nothing.
            let _ = batch.end.completion.wait();
        }
    }
}
