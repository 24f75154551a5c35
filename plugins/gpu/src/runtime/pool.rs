//! A bounded pool of one device's streams.
//!
//! A stream is *leased* while someone fills it, *pending* from then until its work is done, and
//! *idle* after that. Leases are short, and anyone who needs a stream can find that a pending one
//! is done. So a worker that stops calling us never keeps a stream from another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use uct::Result;

use super::{Completion, Context};
use crate::driver::{Priority, Stream, released};

/// How long a free stream is kept for a ticket whose holder does not come for it.
const PATIENCE: Duration = Duration::from_millis(1);

/// A device's streams, each made on first need.
pub struct StreamPool {
    context: Arc<Context>,
    limit: usize,
    blocking: bool,
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Stream>,
    /// The oldest first.
    pending: VecDeque<(Stream, Completion)>,
    leased: usize,
    /// The numbers of the tickets that wait, in order.
    queue: VecDeque<u64>,
    tickets_issued: u64,
    /// Since when a free stream has been kept for the first ticket.
    kept_since: Option<Instant>,
    /// The threads within `acquire`, which go before all others.
    blocked: usize,
}

/// How many of a pool's streams are in each state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    /// They exist and have no work.
    pub idle: usize,
    /// Someone holds them.
    pub leased: usize,
    /// They were given back, and their work is not yet done.
    pub pending: usize,
}

impl StreamPool {
    pub(super) fn new(context: Arc<Context>, limit: usize, blocking: bool) -> Self {
        Self { context, limit, blocking, state: Mutex::default(), returned: Condvar::new() }
    }

    /// Leases an empty stream, unless there is none or others are waiting for it.
    pub fn try_acquire(&self) -> Result<Option<Lease<'_>>> {
        self.take_in_turn(&mut self.state.lock(), None)
    }

    /// Leases an empty stream, and blocks until there is one.
    pub fn acquire(&self) -> Result<Lease<'_>> {
        let mut state = self.state.lock();
        while self.free(&mut state, 1) == 0 {
            state.blocked += 1;
            match state.pending.front().map(|(_, completion)| completion.clone()) {
                // A failure is for the work's owner to report, and frees the stream all the same.
                Some(oldest) => {
                    drop(parking_lot::MutexGuard::unlocked(&mut state, || oldest.wait()))
                }
                None => self.returned.wait(&mut state),
            }
            state.blocked -= 1;
        }
        self.take(&mut state)
    }

    /// Joins the queue for a stream, without blocking.
    pub fn enqueue(self: &Arc<Self>) -> Ticket {
        let mut state = self.state.lock();
        state.tickets_issued += 1;
        let number = state.tickets_issued;
        state.queue.push_back(number);
        Ticket { pool: Arc::clone(self), number }
    }

    /// Leases an empty stream if it is the turn of `ticket`, which should then be dropped.
    pub fn redeem(&self, ticket: &Ticket) -> Result<Option<Lease<'_>>> {
        self.take_in_turn(&mut self.state.lock(), Some(ticket.number))
    }

    /// Leases the pending stream whose last work is `last`, so that more runs right behind it.
    /// While others wait for a stream this is refused, which lets that one drain.
    pub fn resume(&self, last: &Completion) -> Option<Lease<'_>> {
        let mut state = self.state.lock();
        if state.blocked > 0 || !state.queue.is_empty() {
            return None;
        }
        let index = state.pending.iter().position(|(_, completion)| completion.is(last))?;
        let (stream, _) = state.pending.remove(index)?;
        state.leased += 1;
        Some(Lease { pool: self, stream: Some(stream) })
    }

    /// What to sleep on until a stream is free, or `None` if one may be free at any moment.
    pub fn next_return(&self) -> Option<Completion> {
        let mut state = self.state.lock();
        if self.free(&mut state, 1) > 0 {
            return None;
        }
        state.pending.front().map(|(_, completion)| completion.clone())
    }

    /// How many streams are in each state.
    pub fn counts(&self) -> Counts {
        let mut state = self.state.lock();
        state.reclaim(|completion| completion.poll().is_ready());
        Counts { idle: state.idle.len(), leased: state.leased, pending: state.pending.len() }
    }

    /// How many streams are idle or yet to be made. Asks the driver only if that is below `wanted`.
    fn free(&self, state: &mut State, wanted: usize) -> usize {
        state.reclaim(Completion::was_seen_to_end);
        if self.limit - state.leased - state.pending.len() < wanted {
            state.reclaim(|completion| completion.poll().is_ready());
        }
        self.limit - state.leased - state.pending.len()
    }

    fn take_in_turn(&self, state: &mut State, ticket: Option<u64>) -> Result<Option<Lease<'_>>> {
        let place = state.queue.iter().position(|&number| Some(number) == ticket);
        let ahead = place.unwrap_or(state.queue.len());
        state.queue.extend(ticket.filter(|_| place.is_none()));
        let free = self.free(state, state.blocked + ahead + 1).saturating_sub(state.blocked);
        if free == 0 {
            return Ok(None);
        }
        if free <= ahead {
            let now = Instant::now();
            if now - *state.kept_since.get_or_insert(now) < PATIENCE {
                return Ok(None);
            }
            // Their holders are busy elsewhere. Each joins the queue anew when it next asks.
            state.queue.drain(..ahead);
        }
        state.kept_since = None;
        self.take(state).map(Some)
    }

    fn take(&self, state: &mut State) -> Result<Lease<'_>> {
        let stream = match state.idle.pop() {
            Some(stream) => stream,
            None => ucs::signals::blocked(|| {
                self.context.run(|driver| driver.create_stream(self.blocking, Priority::Highest))
            })?,
        };
        state.leased += 1;
        Ok(Lease { pool: self, stream: Some(stream) })
    }
}

impl State {
    fn reclaim(&mut self, has_ended: impl Fn(&Completion) -> bool) {
        for index in (0..self.pending.len()).rev() {
            if has_ended(&self.pending[index].1) {
                self.idle.extend(self.pending.remove(index).map(|(stream, _)| stream));
            }
        }
    }
}

impl Drop for StreamPool {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        state.reclaim(|completion| {
            released(completion.wait());
            true
        });
        for stream in state.idle.drain(..) {
            // SAFETY: leases borrow the pool, so the list was the stream's only owner.
            released(self.context.run(|driver| unsafe { driver.destroy_stream(&stream) }));
        }
    }
}

/// A place in the queue for a stream. Dropping it leaves the queue.
pub struct Ticket {
    pool: Arc<StreamPool>,
    number: u64,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.state.lock().queue.retain(|&number| number != self.number);
    }
}

/// The use of one stream. However it is given back, nobody else gets it before its work is done.
pub struct Lease<'a> {
    pool: &'a StreamPool,
    /// Present until it is given back.
    stream: Option<Stream>,
}

impl Lease<'_> {
    /// The stream.
    pub fn stream(&self) -> &Stream {
        self.stream.as_ref().expect("giving the stream back ends the lease")
    }

    /// The stream's context.
    pub fn context(&self) -> &Arc<Context> {
        &self.pool.context
    }

    /// The completion of all that is in the stream now. On failure that work has ended.
    pub fn completion(&self) -> Result<Completion> {
        Completion::record(self.context(), self.stream()).inspect_err(|_| drop(self.drain()))
    }

    /// Blocks until all that is in the stream has ended.
    pub fn drain(&self) -> Result<()> {
        self.context().ask(|driver| driver.drain(self.stream()))
    }

    /// Waits for the stream's work, and gives the stream back.
    pub fn wait(mut self) -> Result<()> {
        let outcome = self.drain();
        self.give_back(None);
        outcome
    }

    /// Gives the stream back without the cost of another event. `last` came from
    /// [`Lease::completion`], after the last of the work was queued.
    pub fn finish(mut self, last: Completion) {
        self.give_back(Some(last));
    }

    fn give_back(&mut self, last: Option<Completion>) {
        let Some(stream) = self.stream.take() else { return };
        let mut state = self.pool.state.lock();
        state.leased -= 1;
        match last {
            Some(completion) => state.pending.push_back((stream, completion)),
            None => state.idle.push(stream),
        }
        self.pool.returned.notify_all();
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if self.stream.is_some() {
            self.give_back(self.completion().ok());
        }
    }
}
