//! A matcher and two plain lists are given the same events, and must agree.

use proptest::prelude::*;

use super::super::{Filter, Labelled, Line, Matcher, Tags, Ticket};
use super::{Message, Request, origin};

#[derive(Clone, Copy, Debug)]
enum Event {
    Receive,
    Arrive,
    Withdraw,
    Retract,
    WithdrawNaming,
    TakeAll,
    TakeSome,
}

/// The operands that any event may use.
#[derive(Clone, Copy, Debug)]
struct Step {
    event: Event,
    tag: u64,
    mask: u64,
    origin: u64,
    names_origin: bool,
    pick: usize,
}

/// A run of steps that favours receives or messages, so that both queues grow long and drain again.
fn phase() -> impl Strategy<Value = Vec<Step>> {
    (1..60u32, 1..60u32, prop::sample::select(vec![2u64, 16, 256])).prop_flat_map(
        |(receives, arrivals, tags)| {
            let event = prop_oneof![
                4 * receives => Just(Event::Receive),
                4 * arrivals => Just(Event::Arrive),
                12 => Just(Event::Withdraw),
                12 => Just(Event::Retract),
                1 => Just(Event::WithdrawNaming),
                1 => Just(Event::TakeAll),
                2 => Just(Event::TakeSome),
            ];
            let mask =
                prop_oneof![8 => Just(u64::MAX), 4 => Just(!3), 1 => Just(0), 6 => 0..256u64];
            let operands = (event, 0..tags, mask, 0..4u64, any::<bool>(), any::<usize>());
            let step = operands.prop_map(|(event, tag, mask, origin, names_origin, pick)| Step {
                event,
                tag,
                mask,
                origin,
                names_origin,
                pick,
            });
            prop::collection::vec(step, 0..400)
        },
    )
}

struct PostedReceive {
    filter: Filter,
    id: u64,
    ticket: Ticket,
}

struct Pair {
    matcher: Matcher<Request, Message>,
    receives: Vec<PostedReceive>,
    messages: Vec<Message>,
}

impl Pair {
    fn run(&mut self, step: Step, id: u64) {
        let from = origin(step.origin);
        let tags = Tags::masked(step.tag, step.mask);
        let filter = Filter { tags, origin: step.names_origin.then_some(from) };
        let accepted = |message: &Message| {
            (message.tag ^ step.tag) & step.mask == 0
                && (!step.names_origin || message.origin == from)
        };
        let Self { matcher, receives, messages } = self;
        match step.event {
            Event::Receive => {
                let expected = messages.iter().position(accepted).map(|at| messages.remove(at));
                if step.pick.is_multiple_of(2) {
                    assert_eq!(matcher.peek_message(filter).copied(), expected);
                }
                assert_eq!(matcher.take_message(filter), expected);
                if expected.is_none() {
                    assert!(matcher.reserve_receive());
                    let ticket = matcher.post(filter, Request(id));
                    receives.push(PostedReceive { filter, id, ticket });
                }
            }
            Event::Arrive => {
                let found = receives.iter().position(|it| it.filter.accepts(step.tag, from));
                let expected = found.map(|at| Request(receives.remove(at).id));
                if step.pick.is_multiple_of(2) {
                    assert_eq!(matcher.peek_receive(step.tag, from), expected.as_ref());
                }
                assert_eq!(matcher.take_receive(step.tag, from), expected);
                if expected.is_none() {
                    let message = Message { tag: step.tag, origin: from, id };
                    assert!(matcher.reserve());
                    matcher.store(message);
                    messages.push(message);
                }
            }
            Event::Withdraw if !receives.is_empty() => {
                let receive = receives.remove(step.pick % receives.len());
                assert_eq!(matcher.withdraw(receive.ticket), Some(Request(receive.id)));
                assert_eq!(matcher.withdraw(receive.ticket), None);
            }
            Event::Retract if !messages.is_empty() => {
                let at = step.pick % messages.len();
                let Message { tag, origin, id } = messages[at];
                let expected = messages[at].name().map(|_| messages.remove(at));
                assert_eq!(matcher.retract(tag ^ 1, origin, (0, id)), None);
                assert_eq!(matcher.retract(tag, origin, (0, id)), expected);
                assert_eq!(matcher.retract(tag, origin, (0, id)), None);
            }
            Event::Withdraw | Event::Retract => {}
            Event::WithdrawNaming => {
                let named = receives.extract_if(.., |it| it.filter.origin == Some(from));
                let expected: Vec<_> = named.map(|it| Request(it.id)).collect();
                assert_eq!(matcher.withdraw_naming(from), expected);
            }
            Event::TakeAll => {
                let expected: Vec<_> = messages.extract_if(.., |it| accepted(it)).collect();
                assert_eq!(matcher.take_messages(filter), expected);
            }
            Event::TakeSome => {
                let own: Vec<_> = messages.iter().copied().filter(|it| it.origin == from).collect();
                assert_eq!(matcher.messages_of(from).copied().collect::<Vec<_>>(), own);
                let mut shown = Vec::new();
                let taken = matcher.take_messages_if(from, |message| {
                    shown.push(*message);
                    message.id.is_multiple_of(3)
                });
                let expected =
                    messages.extract_if(.., |it| it.origin == from && it.id.is_multiple_of(3));
                assert_eq!(taken, expected.collect::<Vec<_>>());
                assert_eq!(shown, own);
            }
        }
        assert_eq!(matcher.has_receives(), !receives.is_empty());
        assert_eq!(matcher.has_messages(), !messages.is_empty());
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_order_of_events_matches_as_two_plain_lists_would(
        seed: u64,
        phases in prop::collection::vec(phase(), 1..6),
    ) {
        let mut pair = Pair { matcher: Matcher::new(seed), receives: vec![], messages: vec![] };
        for (id, step) in (0..).zip(phases.concat()) {
            pair.run(step, id);
        }
    }

    #[test]
    fn a_line_keeps_its_order_whichever_items_leave(
        events in prop::collection::vec((0..200u8, any::<usize>()), 0..600),
    ) {
        let (mut line, mut list) = (Line::<usize>::default(), Vec::new());
        for (event, number) in events {
            match event {
                0 => prop_assert!(line.drain().eq(list.drain(..).map(|(_, item)| item))),
                1..30 if !list.is_empty() => prop_assert_eq!(line.pop_front(), Some(list.remove(0))),
                30..90 if !list.is_empty() => {
                    let (ticket, item) = list.remove(number % list.len());
                    prop_assert_eq!(line.get(ticket), Some(&item));
                    prop_assert_eq!((line.remove(ticket), line.remove(ticket)), (Some(item), None));
                }
                _ => {
                    list.push((line.next_ticket(), number));
                    prop_assert_eq!(Some(&(line.push(number), number)), list.last());
                }
            }
            prop_assert!(line.iter().eq(list.iter().map(|(ticket, item)| (*ticket, item))));
            prop_assert_eq!((line.len(), line.is_empty()), (list.len(), list.is_empty()));
            prop_assert_eq!(line.front(), list.first().map(|(_, item)| item));
        }
    }
}
