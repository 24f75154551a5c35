//! Tag matching: pairs receives with messages, oldest first, and does no I/O.

mod line;
mod queue;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;

pub(crate) use line::{Line, Ticket};
use queue::{Keyed, Queue};
use rustc_hash::FxHashMap;

/// The tags that a receive accepts: one tag, a masked set, or any.
///
/// A `u64` converts into the filter for exactly that tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tags {
    tag: u64,
    mask: u64,
}

impl Tags {
    /// Every tag.
    pub const ANY: Self = Self::masked(0, 0);

    /// The tags that equal `tag` in the bits that are set in `mask`.
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask }
    }
}

impl From<u64> for Tags {
    #[inline]
    fn from(tag: u64) -> Self {
        Self { tag, mask: u64::MAX }
    }
}

/// The connection that a message came by. It is neither 0 nor all ones, and its low half had better
/// differ from those of others, since the index keeps only that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin(pub NonZeroU64);

impl Origin {
    #[inline]
    fn bits(self) -> u64 {
        self.0.get()
    }
}

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filter {
    pub tags: Tags,
    pub origin: Option<Origin>,
}

impl Filter {
    #[inline]
    fn accepts(&self, tag: u64, origin: Origin) -> bool {
        tag & self.tags.mask == self.tags.tag && self.origin.is_none_or(|named| named == origin)
    }

    fn exact_tag(&self) -> Option<u64> {
        (self.tags.mask == u64::MAX).then_some(self.tags.tag)
    }
}

/// A message, as far as matching cares.
pub(crate) trait Labelled {
    fn tag(&self) -> u64;
    fn origin(&self) -> Origin;
    fn name(&self) -> Option<Name>;
}

/// What tells a message that can be retracted from all others.
pub(crate) type Name = (u64, u64);

/// Stand-ins for an origin in the index of receives. No origin has either value.
const ANY_ORIGIN: u64 = 0;
const MASKED: (u64, u64) = (0, u64::MAX);

impl<R> Keyed for (Filter, R) {
    fn key(&self) -> (u64, u64) {
        self.0
            .exact_tag()
            .map_or(MASKED, |tag| (tag, self.0.origin.map_or(ANY_ORIGIN, Origin::bits)))
    }
}

struct Unexpected<M>(M);

impl<M: Labelled> Keyed for Unexpected<M> {
    fn key(&self) -> (u64, u64) {
        (self.0.tag(), self.0.origin().bits())
    }
}

/// Receives `R` that await a message, and messages `M` that await a receive.
pub(crate) struct Matcher<R, M> {
    posted: Queue<(Filter, R)>,
    unexpected: Queue<Unexpected<M>>,
    /// The messages before `named_below`, and some that have gone. It is filled only when a
    /// message is retracted from among others of its tag.
    names: FxHashMap<Name, Ticket>,
    named_below: Ticket,
}

impl<R, M> Default for Matcher<R, M> {
    fn default() -> Self {
        Self {
            posted: Queue::default(),
            unexpected: Queue::default(),
            names: FxHashMap::default(),
            named_below: Ticket::default(),
        }
    }
}

impl<R: Copy, M: Labelled> Matcher<R, M> {
    /// Queues a receive for which [`Matcher::take_message`] found nothing.
    #[inline(always)]
    pub fn post(&mut self, filter: Filter, receive: R) -> Ticket {
        self.posted.push((filter, receive))
    }

    /// Makes room for [`Matcher::post`], unless memory has run out.
    pub fn reserve_receive(&mut self) -> bool {
        self.posted.reserve()
    }

    pub fn withdraw(&mut self, ticket: Ticket) -> Option<R> {
        self.posted.remove(ticket).map(|(_, receive)| receive)
    }

    /// Withdraws the receives that name `origin`.
    pub fn withdraw_naming(&mut self, origin: Origin) -> Vec<R> {
        let named = self.posted.iter().filter(|(_, (filter, _))| filter.origin == Some(origin));
        let tickets: Vec<Ticket> = named.map(|(ticket, _)| ticket).collect();
        tickets.into_iter().filter_map(|ticket| self.withdraw(ticket)).collect()
    }

    #[inline]
    pub fn has_receives(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline]
    pub fn has_messages(&self) -> bool {
        !self.unexpected.is_empty()
    }

    /// The oldest receive of all, if it accepts a message.
    #[inline(always)]
    pub fn first_receive(&self, tag: u64, origin: Origin) -> Option<R> {
        let (filter, receive) = self.posted.front()?;
        filter.accepts(tag, origin).then_some(*receive)
    }

    #[inline(always)]
    pub fn drop_first_receive(&mut self) {
        self.posted.pop_front();
    }

    /// Takes the oldest receive that accepts a message, if `suits` it.
    #[inline(always)]
    pub fn take_receive(
        &mut self,
        tag: u64,
        origin: Origin,
        suits: impl FnOnce(R) -> bool,
    ) -> Option<R> {
        if let Some(receive) = self.first_receive(tag, origin) {
            return suits(receive).then(|| self.drop_first_receive()).map(|()| receive);
        }
        self.posted.front()?;
        let (ticket, receive) = self.search_receives(tag, origin)?;
        if suits(receive) { self.withdraw(ticket) } else { None }
    }

    #[inline(never)]
    fn search_receives(&mut self, tag: u64, origin: Origin) -> Option<(Ticket, R)> {
        let posted = self.posted.indexed();
        [(tag, origin.bits()), (tag, ANY_ORIGIN), MASKED]
            .into_iter()
            .filter_map(|key| {
                posted.with_key(key).find(|(_, (filter, _))| filter.accepts(tag, origin))
            })
            .map(|(ticket, &(_, receive))| (ticket, receive))
            .min_by_key(|&(ticket, _)| ticket)
    }

    /// Makes room for [`Matcher::store`], unless memory has run out.
    #[inline]
    pub fn reserve(&mut self) -> bool {
        self.unexpected.reserve()
    }

    /// Queues a message for which [`Matcher::take_receive`] found nothing.
    pub fn store(&mut self, message: M) {
        self.unexpected.push(Unexpected(message));
    }

    /// The oldest message that `filter` accepts.
    pub fn peek_message(&mut self, filter: Filter) -> Option<&M> {
        let ticket = self.search_messages(filter)?;
        self.unexpected.get(ticket).map(|message| &message.0)
    }

    /// Takes the oldest message that `filter` accepts.
    #[inline]
    pub fn take_message(&mut self, filter: Filter) -> Option<M> {
        let ticket = self.search_messages(filter)?;
        self.unexpected.remove(ticket).map(|message| message.0)
    }

    /// Takes every message that `filter` accepts.
    pub fn take_messages(&mut self, filter: Filter) -> Vec<M> {
        if filter.exact_tag().is_some() {
            return std::iter::from_fn(|| self.take_message(filter)).collect();
        }
        let accepted =
            self.unexpected.iter().filter(|(_, it)| filter.accepts(it.0.tag(), it.0.origin()));
        let tickets: Vec<Ticket> = accepted.map(|(ticket, _)| ticket).collect();
        tickets.into_iter().filter_map(|ticket| Some(self.unexpected.remove(ticket)?.0)).collect()
    }

    /// Takes the message with this label and name.
    pub fn retract(&mut self, tag: u64, origin: Origin, name: Name) -> Option<M> {
        let (mut ticket, oldest) =
            self.unexpected.indexed().with_key((tag, origin.bits())).next()?;
        if oldest.0.name() != Some(name) {
            if self.names.len() > 2 * self.unexpected.len() {
                (self.names, self.named_below) = Default::default();
            }
            let new = self.unexpected.since(self.named_below);
            self.names
                .extend(new.filter_map(|(ticket, message)| Some((message.0.name()?, ticket))));
            self.named_below = self.unexpected.next_ticket();
            ticket = self.names.remove(&name)?;
        }
        self.unexpected.remove(ticket).map(|message| message.0)
    }

    fn search_messages(&mut self, filter: Filter) -> Option<Ticket> {
        let accepted = |(ticket, message): (Ticket, &Unexpected<M>)| {
            filter.accepts(message.0.tag(), message.0.origin()).then_some(ticket)
        };
        if let Some(oldest) = accepted(self.unexpected.iter().next()?) {
            return Some(oldest);
        }
        match (filter.exact_tag(), filter.origin) {
            (Some(tag), Some(origin)) => self
                .unexpected
                .indexed()
                .with_key((tag, origin.bits()))
                .next()
                .map(|(ticket, _)| ticket),
            (Some(tag), None) => self.unexpected.indexed().oldest_with_major(tag),
            (None, _) => self.unexpected.iter().find_map(accepted),
        }
    }
}
