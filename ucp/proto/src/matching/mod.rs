//! Tag matching: pairs receives with messages, oldest first, and does no I/O.
//!
//! Posted receives and unexpected messages each wait in a queue, in order of arrival. A search looks
//! at the first few entries, which is all that traffic in order needs. Beyond those it uses hash
//! indexes, which are built when first needed.
//!
//! # Cost
//!
//! A *mask* here is a filter's tag mask, together with whether it names an origin. The costs are
//! amortised, and are averages over the seed, whatever tags the peers choose.
//!
//! | Operation | Cost |
//! |---|---|
//! | finding a message's receive | one look-up for each mask among the receives that are posted now |
//! | finding a receive's message | one look-up, and each message is added once to each mask's index |
//! | the same, for a mask with no index | a scan of the queue, up to the match |
//! | withdrawing by ticket | a binary search at most |
//! | all that concerns one origin | in proportion to that origin's entries |
//!
//! Up to 32 masks have an index of the unexpected messages. To bound memory that number falls as the
//! queue grows: it is 20 for 100,000 messages, and 4 from half a million on. So with very many masks
//! an operation costs at most a constant times a scan of its queue.
//!
//! A long queue takes 50 bytes for each message at most, beside the `Option<M>` itself.

mod filter;
mod index;
mod line;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub use filter::{Filter, Labelled, Name, Origin, Tags};
use index::Hasher;
pub use line::{Line, Ticket};
use posted::{Posted, Receive};
use unexpected::Unexpected;

/// Receives `R` that await a message, and messages `M` that await a receive.
pub struct Matcher<R, M> {
    posted: Posted<R>,
    unexpected: Unexpected<M>,
}

impl<R, M: Labelled> Matcher<R, M> {
    /// An empty matcher. A peer that knows `seed` can choose tags that make matching slow, so it
    /// should be random. It has no effect on what matches what.
    pub fn new(seed: u64) -> Self {
        let hasher = Hasher::new(seed);
        Self { posted: Posted::new(hasher), unexpected: Unexpected::new(hasher) }
    }

    /// Whether any receive is posted.
    #[inline]
    pub fn has_receives(&self) -> bool {
        !self.posted.queue.is_empty()
    }

    /// How many receives are posted.
    pub fn receive_count(&self) -> usize {
        self.posted.queue.len()
    }

    /// How many messages wait.
    pub fn message_count(&self) -> usize {
        self.unexpected.queue.len()
    }

    /// Makes room for [`Matcher::post`], unless memory has run out.
    #[inline]
    pub fn reserve_receive(&mut self) -> bool {
        self.posted.queue.reserve()
    }

    /// Queues a receive for which [`Matcher::take_message`] found nothing.
    #[inline(always)]
    pub fn post(&mut self, filter: Filter, receive: R) -> Ticket {
        self.posted.queue.push(Receive { filter, request: receive })
    }

    /// The oldest receive that accepts a message.
    #[inline(always)]
    pub fn peek_receive(&mut self, tag: u64, origin: Origin) -> Option<&R> {
        let receive = if self.posted.queue.front()?.filter.accepts(tag, origin) {
            self.posted.queue.front()
        } else {
            let position = self.posted.search(tag, origin)?;
            self.posted.queue.at(position)
        };
        receive.map(|receive| &receive.request)
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(always)]
    pub fn take_receive(&mut self, tag: u64, origin: Origin) -> Option<R> {
        if self.posted.queue.front()?.filter.accepts(tag, origin) {
            self.posted.queue.pop_front().map(|(_, receive)| receive.request)
        } else {
            self.posted.take(tag, origin)
        }
    }

    /// Takes a receive back, unless it has been taken already.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<R> {
        self.posted.queue.remove(ticket).map(|receive| receive.request)
    }

    /// Withdraws the receives that name `origin`, oldest first.
    pub fn withdraw_naming(&mut self, origin: Origin) -> Vec<R> {
        self.posted.take_naming(origin)
    }

    /// Whether any message is queued.
    #[inline]
    pub fn has_messages(&self) -> bool {
        !self.unexpected.queue.is_empty()
    }

    /// Makes room for [`Matcher::store`], unless memory has run out.
    #[inline]
    pub fn reserve(&mut self) -> bool {
        self.unexpected.queue.reserve()
    }

    /// Queues a message for which [`Matcher::take_receive`] found nothing.
    #[inline]
    pub fn store(&mut self, message: M) {
        self.unexpected.queue.push(message);
    }

    /// The oldest message that `filter` accepts.
    pub fn peek_message(&mut self, filter: Filter) -> Option<&M> {
        let position = self.unexpected.search(filter)?;
        self.unexpected.queue.at(position)
    }

    /// Takes the oldest message that `filter` accepts.
    #[inline(always)]
    pub fn take_message(&mut self, filter: Filter) -> Option<M> {
        if self.has_messages() { self.unexpected.take(filter) } else { None }
    }

    /// Takes every message that `filter` accepts, oldest first.
    pub fn take_messages(&mut self, filter: Filter) -> Vec<M> {
        let positions = self.unexpected.search_all(filter);
        self.unexpected.queue.remove_each(&positions)
    }

    /// The messages from `origin`, oldest first. It finds them all before it gives the first.
    pub fn messages_of(&mut self, origin: Origin) -> impl Iterator<Item = &M> {
        let positions = self.unexpected.search_origin(origin, |_| true);
        let queue = &self.unexpected.queue;
        positions.into_iter().filter_map(|position| queue.at(position))
    }

    /// Shows `wanted` each message from `origin` once, oldest first, and takes those that it picks.
    pub fn take_messages_if(&mut self, origin: Origin, wanted: impl FnMut(&M) -> bool) -> Vec<M> {
        let positions = self.unexpected.search_origin(origin, wanted);
        self.unexpected.queue.remove_each(&positions)
    }

    /// Takes the message with this label and name.
    pub fn retract(&mut self, tag: u64, origin: Origin, name: Name) -> Option<M> {
        let position = self.unexpected.search_name(tag, origin, name)?;
        self.unexpected.queue.remove_at(position)
    }
}
