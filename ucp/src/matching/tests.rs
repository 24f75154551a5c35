use std::cell::Cell;

use proptest::prelude::*;

use super::*;

thread_local! {
    /// How often a message has been looked at.
    static LOOKS: Cell<usize> = const { Cell::new(0) };
}

fn origin_of(bits: u64) -> Option<Origin> {
    NonZeroU64::new(bits).map(Origin)
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Message(u64, Origin, usize);

impl Labelled for Message {
    fn tag(&self) -> u64 {
        LOOKS.set(LOOKS.get() + 1);
        self.0
    }
    fn origin(&self) -> Origin {
        self.1
    }
    fn name(&self) -> Option<Name> {
        LOOKS.set(LOOKS.get() + 1);
        Some((0, self.2 as u64))
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_order_of_events_matches_as_two_plain_lists_would(
        events in prop::collection::vec((0..8u8, 0..4u64, 0..3u64, prop::sample::select(vec![u64::MAX, u64::MAX, 1, 0])), 0..300),
    ) {
        let mut matcher = Matcher::<usize, Message>::default();
        let (mut receives, mut messages) = (Vec::<(Filter, usize, Ticket)>::new(), Vec::<Message>::new());
        for (id, (event, tag, origin, mask)) in events.into_iter().enumerate() {
            // The two origins differ only in bits that the index leaves out.
            let origin = origin << 32;
            if event < 3 {
                let filter = Filter { tags: Tags::masked(tag, mask), origin: origin_of(origin) };
                let expected = messages.iter().position(|message| filter.accepts(message.0, message.1)).map(|at| messages.remove(at));
                prop_assert_eq!(matcher.peek_message(filter).copied(), expected);
                prop_assert_eq!(matcher.take_message(filter), expected);
                if expected.is_none() {
                    receives.push((filter, id, matcher.post(filter, id)));
                }
            } else if event < 6 {
                let message = Message(tag, origin_of(origin.max(1)).unwrap(), id);
                let expected = receives.iter().position(|(filter, ..)| filter.accepts(tag, message.1)).map(|at| receives.remove(at).1);
                prop_assert_eq!(matcher.take_receive(tag, message.1, |_| true), expected);
                if expected.is_none() {
                    messages.push(message);
                    matcher.store(message);
                }
            } else if event == 6 && !messages.is_empty() {
                let message = messages.remove(id % messages.len());
                let mut retract = || matcher.retract(message.0, message.1, (0, message.2 as u64));
                prop_assert_eq!((retract(), retract()), (Some(message), None));
            } else if !receives.is_empty() {
                let (_, receive, ticket) = receives.remove(id % receives.len());
                prop_assert_eq!(matcher.withdraw(ticket), Some(receive));
                prop_assert_eq!(matcher.withdraw(ticket), None);
            }
        }
    }
}

/// The looks that it takes to store `count` messages, and `take` each from the middle outwards.
fn looks(
    count: usize,
    tag: fn(usize) -> u64,
    take: fn(&mut Matcher<usize, Message>, Message) -> Option<Message>,
) -> usize {
    let message = |id| Message(tag(id), origin_of(1).unwrap(), id);
    let mut matcher = Matcher::default();
    LOOKS.set(0);
    (0..count).for_each(|id| matcher.store(message(id)));
    for id in (count / 2..count).chain((0..count / 2).rev()) {
        assert_eq!(take(&mut matcher, message(id)), Some(message(id)));
    }
    LOOKS.get()
}

#[test]
fn taking_and_retracting_out_of_order_cost_a_few_looks_for_each_message() {
    for count in [1000, 20_000] {
        let distinct = |id| id as u64;
        let taking = looks(count, distinct, |matcher, Message(tag, ..)| {
            matcher.take_message(Filter { tags: tag.into(), origin: None })
        });
        let retracting = [distinct, |_| 7].map(|tag| {
            looks(count, tag, |matcher, Message(tag, origin, id)| {
                matcher.retract(tag, origin, (0, id as u64))
            })
        });
        assert!([taking, retracting[0], retracting[1]].iter().all(|&looks| looks <= 8 * count));
    }
}
