//! The order of an endpoint's operations: what waits for the connection, for a fence or for
//! something of its own, and which flushes are due.

use std::collections::VecDeque;

use crate::limits::MOST_QUESTIONS;
use crate::matching::{Line, Ticket};
use crate::{Error, ErrorKind};

/// What an operation does, as far as ordering cares.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Message,
    /// A write to the stream.
    Write,
    /// A put, get or atomic.
    Access,
}

/// An unfinished operation's place in the order.
#[derive(Debug)]
pub struct Position {
    /// The number of flushes before it, unless flushes pass it by.
    epoch: Option<u64>,
    role: Role,
    /// Whether it is an access that has started, which a fence waits for.
    is_accessing: bool,
    /// Whether it also counts among the accesses that the peer may have to answer.
    is_asking: bool,
}

impl Position {
    pub fn role(&self) -> Role {
        self.role
    }
}

enum Entry<W> {
    Work(W),
    Fence,
}

/// Operations `W` that wait for their turn, and flushes `F` that wait for earlier operations.
pub struct Order<W, F> {
    waiting: Line<Entry<W>>,
    /// Each flush, with the number of unfinished operations between it and the flush before.
    flushes: VecDeque<(F, usize)>,
    /// The epoch of the first of those, and the unfinished operations after the last.
    first_epoch: u64,
    latest: usize,
    /// How many operations are unfinished, and how many of them count as each thing in a [`Position`].
    unfinished: usize,
    writes: usize,
    accessing: usize,
    asking: usize,
    /// The operations that flushes pass by, and whether they have stopped doing so.
    passed: usize,
    flushes_await_all: bool,
    /// The first failure of an operation that nobody was waiting for. The next flush reports it.
    unreported: Option<Error>,
    /// Why no more writes may start.
    write_error: Option<Error>,
}

impl<W, F> Default for Order<W, F> {
    fn default() -> Self {
        Self {
            waiting: Line::default(),
            flushes: VecDeque::new(),
            first_epoch: 0,
            latest: 0,
            unfinished: 0,
            writes: 0,
            accessing: 0,
            asking: 0,
            passed: 0,
            flushes_await_all: false,
            unreported: None,
            write_error: None,
        }
    }
}

impl<W, F> Order<W, F> {
    /// Whether a new operation has nothing ahead of it.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.waiting.is_empty()
    }

    /// How many operations have entered and not left.
    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// Whether every operation has ended, and well.
    pub fn is_settled(&self) -> bool {
        self.unfinished == 0 && self.unreported.is_none()
    }

    /// Whether so many operations wait for their turn that a caller who keeps none should wait too.
    pub fn is_congested(&self) -> bool {
        self.waiting.len() >= MOST_QUESTIONS
    }

    /// Whether another access may start without too many being unanswered.
    pub fn may_ask(&self) -> bool {
        self.asking < MOST_QUESTIONS
    }

    #[inline]
    pub fn enter(&mut self, role: Role) -> Position {
        self.latest += 1;
        self.unfinished += 1;
        self.writes += usize::from(role == Role::Write);
        let epoch = self.first_epoch + self.flushes.len() as u64;
        Position { epoch: Some(epoch), role, is_accessing: false, is_asking: false }
    }

    /// Has `work` wait for its turn, or gives it back if memory has run out.
    pub fn push(&mut self, work: W) -> Result<Ticket, W> {
        if self.waiting.reserve() { Ok(self.waiting.push(Entry::Work(work))) } else { Err(work) }
    }

    /// Holds later operations back until the earlier accesses have ended.
    pub fn fence(&mut self) {
        if self.accessing > 0 || !self.is_clear() {
            self.waiting.push(Entry::Fence);
        }
    }

    /// The work whose turn it is.
    pub fn peek(&mut self) -> Option<&W> {
        while self.accessing == 0 && matches!(self.waiting.front(), Some(Entry::Fence)) {
            self.waiting.pop_front();
        }
        let Entry::Work(work) = self.waiting.front()? else { return None };
        Some(work)
    }

    /// Takes the work that [`Order::peek`] has just shown.
    pub fn pop(&mut self) -> Option<W> {
        let (_, Entry::Work(work)) = self.waiting.pop_front()? else { return None };
        Some(work)
    }

    pub fn withdraw(&mut self, ticket: Ticket) -> Option<W> {
        let Entry::Work(work) = self.waiting.remove(ticket)? else { return None };
        Some(work)
    }

    pub fn on_access_started(&mut self, position: &mut Position) {
        position.is_accessing = true;
        position.is_asking = true;
        self.accessing += 1;
        self.asking += 1;
    }

    /// Notes that an access needs no more answers. True says that the next may have waited for that.
    pub fn stop_asking(&mut self, position: &mut Position) -> bool {
        let was_full = !self.may_ask();
        self.asking -= usize::from(std::mem::take(&mut position.is_asking));
        was_full && self.may_ask()
    }

    /// Notes that an operation has ended. True says that waiting work or a flush may be due.
    #[inline]
    pub fn leave(&mut self, mut position: Position) -> bool {
        let may_ask_again = self.stop_asking(&mut position);
        let ends_epoch = match position.epoch {
            Some(epoch) => self.leave_epoch(epoch),
            None => {
                self.passed -= 1;
                self.passed == 0
            }
        } && !self.flushes.is_empty();
        self.unfinished -= 1;
        self.writes -= usize::from(position.role == Role::Write);
        self.accessing -= usize::from(position.is_accessing);
        let lifts_fence = self.accessing == 0 && matches!(self.waiting.front(), Some(Entry::Fence));
        may_ask_again || ends_epoch || lifts_fence
    }

    /// Says whether the epoch has no unfinished operation left.
    #[inline]
    fn leave_epoch(&mut self, epoch: u64) -> bool {
        let in_epoch = match self.flushes.get_mut((epoch - self.first_epoch) as usize) {
            Some((_, unfinished)) => unfinished,
            None => &mut self.latest,
        };
        *in_epoch -= 1;
        *in_epoch == 0
    }

    /// Has flushes not wait for an operation, such as a message that awaits its receive.
    pub fn let_flushes_pass(&mut self, position: &mut Position) {
        if let Some(epoch) = position.epoch.take() {
            self.leave_epoch(epoch);
            self.passed += 1;
        }
    }

    /// From now on flushes pass nothing by, as closing needs.
    pub fn flush_everything(&mut self) {
        self.flushes_await_all = true;
    }

    pub fn push_flush(&mut self, flush: F) {
        self.flushes.push_back((flush, std::mem::take(&mut self.latest)));
    }

    /// Takes the oldest flush if all before it has ended, with the failure that it is to report.
    pub fn pop_flush(&mut self) -> Option<(F, Option<Error>)> {
        let is_held = self.flushes_await_all && self.passed > 0;
        let (flush, _) =
            self.flushes.pop_front_if(|(_, unfinished)| *unfinished == 0 && !is_held)?;
        self.first_epoch += 1;
        Some((flush, self.unreported.take()))
    }

    /// Has the next flush report the failure of a request that was dropped.
    pub fn keep_for_flush(&mut self, error: &Error) {
        if error.kind() != ErrorKind::Cancelled {
            self.unreported.get_or_insert_with(|| error.clone());
        }
    }

    #[inline(always)]
    pub fn write_error(&self) -> Option<&Error> {
        self.write_error.as_ref()
    }

    /// Ends the outgoing stream at a write that has failed. False says that it had ended already.
    pub fn reset_stream(&mut self, cause: &Error) -> bool {
        let is_first = self.write_error.is_none();
        self.write_error.get_or_insert_with(|| {
            let message = format!("the stream ends at an earlier write, which failed: {cause}");
            Error::new(cause.kind(), message)
        });
        is_first
    }

    /// Ends the outgoing stream after the writes that have started. False says that it had ended already.
    pub fn shut_stream_down(&mut self) -> bool {
        let is_first = self.write_error.is_none();
        self.write_error
            .get_or_insert_with(|| Error::new(ErrorKind::Closed, "the stream has been shut down"));
        is_first
    }

    /// Whether the peer would miss bytes of the stream if the connection ended now.
    pub fn is_writing(&self) -> bool {
        self.writes > 0 || self.write_error.is_some()
    }

    /// The work that has not started, and the flushes that are not due.
    pub fn close(mut self) -> (impl Iterator<Item = W>, impl Iterator<Item = F>) {
        let waiting = self.waiting.drain().filter_map(|entry| match entry {
            Entry::Work(work) => Some(work),
            Entry::Fence => None,
        });
        (waiting, self.flushes.into_iter().map(|(flush, _)| flush))
    }
}
