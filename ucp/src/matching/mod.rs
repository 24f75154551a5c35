//! Tag matching: pairs receives with messages, oldest first, and does no I/O.

mod queue;

use queue::{Keyed, Queue};

use crate::WorkerId;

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

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Filter {
    pub tags: Tags,
    pub sender: Option<WorkerId>,
}

impl Filter {
    #[inline]
    fn accepts(&self, tag: u64, sender: WorkerId) -> bool {
        tag & self.tags.mask == self.tags.tag && self.sender.is_none_or(|named| named == sender)
    }

    fn exact_tag(&self) -> Option<u64> {
        (self.tags.mask == u64::MAX).then_some(self.tags.tag)
    }
}

/// A message, as far as matching cares.
pub(crate) trait Labelled {
    fn tag(&self) -> u64;
    fn sender(&self) -> WorkerId;
}

/// A receive's place in line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket(u64);

/// Stand-ins for a sender in the index of receives. No worker has either id.
const ANY_SENDER: u64 = 0;
const MASKED: (u64, u64) = (0, u64::MAX);

impl<R> Keyed for (Filter, R) {
    fn key(&self) -> (u64, u64) {
        self.0
            .exact_tag()
            .map_or(MASKED, |tag| (tag, self.0.sender.map_or(ANY_SENDER, WorkerId::bits)))
    }
}

struct Unexpected<M>(M);

impl<M: Labelled> Keyed for Unexpected<M> {
    fn key(&self) -> (u64, u64) {
        (self.0.tag(), self.0.sender().bits())
    }
}

/// Receives `R` that await a message, and messages `M` that await a receive.
pub(crate) struct Matcher<R, M> {
    posted: Queue<(Filter, R)>,
    unexpected: Queue<Unexpected<M>>,
}

impl<R, M> Default for Matcher<R, M> {
    fn default() -> Self {
        Self { posted: Queue::default(), unexpected: Queue::default() }
    }
}

impl<R: Copy, M: Labelled> Matcher<R, M> {
    /// Queues a receive for which [`Matcher::take_message`] found nothing.
    #[inline(always)]
    pub fn post(&mut self, filter: Filter, receive: R) -> Ticket {
        Ticket(self.posted.push((filter, receive)))
    }

    pub fn withdraw(&mut self, ticket: Ticket) -> Option<R> {
        self.posted.remove(ticket.0).map(|(_, receive)| receive)
    }

    /// Withdraws the receives that name `sender`.
    pub fn withdraw_naming(&mut self, sender: WorkerId) -> Vec<R> {
        let named = self.posted.iter().filter(|(_, (filter, _))| filter.sender == Some(sender));
        let tickets: Vec<Ticket> = named.map(|(number, _)| Ticket(number)).collect();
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
    pub fn first_receive(&self, tag: u64, sender: WorkerId) -> Option<R> {
        let (filter, receive) = self.posted.front()?;
        filter.accepts(tag, sender).then_some(*receive)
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
        sender: WorkerId,
        suits: impl FnOnce(R) -> bool,
    ) -> Option<R> {
        if let Some(receive) = self.first_receive(tag, sender) {
            return suits(receive).then(|| self.drop_first_receive()).map(|()| receive);
        }
        self.posted.front()?;
        let (number, receive) = self.search_receives(tag, sender)?;
        if suits(receive) { self.withdraw(Ticket(number)) } else { None }
    }

    #[inline(never)]
    fn search_receives(&mut self, tag: u64, sender: WorkerId) -> Option<(u64, R)> {
        let posted = self.posted.indexed();
        [(tag, sender.bits()), (tag, ANY_SENDER), MASKED]
            .into_iter()
            .filter_map(|key| {
                posted.with_key(key).find(|(_, (filter, _))| filter.accepts(tag, sender))
            })
            .map(|(number, &(_, receive))| (number, receive))
            .min_by_key(|&(number, _)| number)
    }

    /// Queues a message for which [`Matcher::take_receive`] found nothing.
    pub fn store(&mut self, message: M) {
        self.unexpected.push(Unexpected(message));
    }

    /// The oldest message that `filter` accepts.
    pub fn peek_message(&mut self, filter: Filter) -> Option<&M> {
        let number = self.search_messages(filter)?;
        self.unexpected.get(number).map(|message| &message.0)
    }

    /// Takes the oldest message that `filter` accepts.
    #[inline]
    pub fn take_message(&mut self, filter: Filter) -> Option<M> {
        let number = self.search_messages(filter)?;
        self.unexpected.remove(number).map(|message| message.0)
    }

    /// Takes the message with this label that `wanted` picks.
    pub fn retract(
        &mut self,
        tag: u64,
        sender: WorkerId,
        wanted: impl Fn(&M) -> bool,
    ) -> Option<M> {
        let (number, _) = self
            .unexpected
            .indexed()
            .with_key((tag, sender.bits()))
            .find(|(_, message)| wanted(&message.0))?;
        self.unexpected.remove(number).map(|message| message.0)
    }

    fn search_messages(&mut self, filter: Filter) -> Option<u64> {
        let accepted = |(number, message): (u64, &Unexpected<M>)| {
            filter.accepts(message.0.tag(), message.0.sender()).then_some(number)
        };
        if let Some(oldest) = accepted(self.unexpected.iter().next()?) {
            return Some(oldest);
        }
        match (filter.exact_tag(), filter.sender) {
            (Some(tag), Some(sender)) => self
                .unexpected
                .indexed()
                .with_key((tag, sender.bits()))
                .next()
                .map(|(number, _)| number),
            (Some(tag), None) => self.unexpected.indexed().oldest_with_major(tag),
            (None, _) => self.unexpected.iter().find_map(accepted),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Message(u64, WorkerId, usize);

    impl Labelled for Message {
        fn tag(&self) -> u64 {
            self.0
        }
        fn sender(&self) -> WorkerId {
            self.1
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_order_of_events_matches_as_two_plain_lists_would(
            events in prop::collection::vec((0..7u8, 0..4u64, 0..3u64, prop::sample::select(vec![u64::MAX, u64::MAX, 1, 0])), 0..300),
        ) {
            let mut matcher = Matcher::<usize, Message>::default();
            let (mut receives, mut messages) = (Vec::<(Filter, usize, Ticket)>::new(), Vec::<Message>::new());
            for (id, (event, tag, sender, mask)) in events.into_iter().enumerate() {
                if event < 3 {
                    let filter = Filter { tags: Tags::masked(tag, mask), sender: WorkerId::from_bits(sender) };
                    let expected = messages.iter().position(|message| filter.accepts(message.0, message.1)).map(|at| messages.remove(at));
                    prop_assert_eq!(matcher.peek_message(filter).copied(), expected);
                    prop_assert_eq!(matcher.take_message(filter), expected);
                    if expected.is_none() {
                        receives.push((filter, id, matcher.post(filter, id)));
                    }
                } else if event < 6 {
                    let message = Message(tag, WorkerId::from_bits(sender.max(1)).unwrap(), id);
                    let expected = receives.iter().position(|(filter, ..)| filter.accepts(tag, message.1)).map(|at| receives.remove(at).1);
                    prop_assert_eq!(matcher.take_receive(tag, message.1, |_| true), expected);
                    if expected.is_none() {
                        messages.push(message);
                        matcher.store(message);
                    }
                } else if !receives.is_empty() {
                    let (_, receive, ticket) = receives.remove(id % receives.len());
                    prop_assert_eq!(matcher.withdraw(ticket), Some(receive));
                    prop_assert_eq!(matcher.withdraw(ticket), None);
                }
            }
        }
    }
}
