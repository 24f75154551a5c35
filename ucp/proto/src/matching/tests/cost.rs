//! Each operation looks at a few slots, however long the queues are.

use super::super::{Filter, Tags};
use super::{LOOKS, Message, Request, origin};

type Matcher = super::super::Matcher<Request, Message>;

const COUNT: u64 = 100_000;
/// As MPI packs a tag: the user's tag above, and the source's rank below.
const SOURCE: u64 = 0xf_ffff;
const MPI_MASKS: [u64; 3] = [u64::MAX, !SOURCE, SOURCE];

/// Every number below [`COUNT`], far from in order.
fn scattered() -> impl Iterator<Item = u64> {
    (0..COUNT).map(|step| (step * 7919 + COUNT / 2) % COUNT)
}

/// A message that each of [`MPI_MASKS`] tells from all others.
fn message(id: u64) -> Message {
    Message { tag: id << 20 | id, origin: origin(id % 1000), id }
}

fn filter_for(id: u64, mask: u64, names_origin: bool) -> Filter {
    let Message { tag, origin, .. } = message(id);
    Filter { tags: Tags::masked(tag, mask), origin: names_origin.then_some(origin) }
}

/// One of the six filters that MPI would use for a message.
fn mixed_filter(id: u64) -> Filter {
    filter_for(id, MPI_MASKS[id as usize % 3], id.is_multiple_of(2))
}

/// Asserts that `work` looks at no more than `each` slots for each of [`COUNT`] operations.
#[track_caller]
fn assert_looks(each: usize, work: impl Fn(&mut Matcher)) {
    for seed in [0, 1, u64::MAX] {
        LOOKS.set(0);
        work(&mut Matcher::new(seed));
        let looks = LOOKS.get() / COUNT as usize;
        assert!(looks <= each, "{looks} looks for each, with the seed {seed}");
    }
}

#[test]
fn masked_receives_are_matched_in_any_order() {
    assert_looks(40, |matcher| {
        for id in 0..COUNT {
            matcher.post(mixed_filter(id), Request(id));
        }
        for Message { tag, origin, id } in scattered().map(message) {
            assert_eq!(matcher.take_receive(tag, origin), Some(Request(id)));
        }
    });
}

#[test]
fn messages_are_taken_by_masked_receives_in_any_order() {
    assert_looks(40, |matcher| {
        (0..COUNT).for_each(|id| matcher.store(message(id)));
        for id in scattered() {
            assert_eq!(matcher.take_message(mixed_filter(id)), Some(message(id)));
        }
    });
}

#[test]
fn tags_that_differ_in_any_few_bits_spread_over_the_index() {
    for shift in [0, 8, 16, 32, 47] {
        assert_looks(12, |matcher| {
            (0..COUNT).for_each(|id| matcher.store(Message { tag: id << shift, ..message(id) }));
            for id in scattered() {
                let filter = Filter { tags: (id << shift).into(), origin: None };
                assert_eq!(matcher.take_message(filter).unwrap().id, id);
            }
        });
    }
}

#[test]
fn a_long_run_of_one_tag_does_not_slow_another() {
    assert_looks(12, |matcher| {
        (0..COUNT).for_each(|id| matcher.store(Message { tag: id * 2 / COUNT, ..message(id) }));
        for id in (COUNT / 2..COUNT).chain(0..COUNT / 2) {
            let filter = Filter { tags: (id * 2 / COUNT).into(), origin: None };
            assert_eq!(matcher.take_message(filter).unwrap().id, id);
        }
    });
}

#[test]
fn messages_of_one_tag_are_retracted_in_any_order() {
    assert_looks(20, |matcher| {
        let message = |id| Message { tag: 7, origin: origin(0), id: 5 * id };
        (0..COUNT).for_each(|id| matcher.store(message(id)));
        for message in scattered().map(message) {
            assert_eq!(matcher.retract(7, message.origin, (0, message.id)), Some(message));
        }
    });
}

#[test]
fn a_disconnect_costs_nothing_for_the_entries_of_others() {
    assert_looks(60, |matcher| {
        for id in 0..COUNT {
            matcher.post(mixed_filter(id), Request(id));
            matcher.store(message(id));
        }
        for id in COUNT..2 * COUNT {
            let visitor = origin(id);
            matcher.post(Filter { tags: Tags::ANY, origin: Some(visitor) }, Request(id));
            matcher.store(Message { origin: visitor, ..message(id) });
            assert_eq!(matcher.withdraw_naming(visitor), [Request(id)]);
            assert_eq!(matcher.messages_of(visitor).count(), 1);
            assert_eq!(matcher.take_messages_if(visitor, |_| true).len(), 1);
        }
    });
}

#[test]
fn an_entry_that_stays_at_the_head_adds_a_look_or_two() {
    assert_looks(4, |matcher| {
        matcher.post(filter_for(COUNT, u64::MAX, false), Request(COUNT));
        matcher.store(message(COUNT + 1));
        for window in (0..COUNT).step_by(100).map(|first| first..first + 100) {
            for id in window.clone() {
                assert_eq!(matcher.take_message(mixed_filter(id)), None);
                matcher.post(mixed_filter(id), Request(id));
            }
            for Message { tag, origin, id } in window.map(message) {
                assert_eq!(matcher.take_receive(tag, origin), Some(Request(id)));
            }
        }
    });
}

#[test]
fn a_mask_costs_nothing_once_its_receives_have_gone() {
    assert_looks(30, |matcher| {
        for id in 0..COUNT {
            matcher.post(filter_for(id, u64::MAX, false), Request(id));
        }
        for id in 0..COUNT {
            let tags = Tags::masked(u64::MAX, 1 << 63 | id);
            matcher.post(Filter { tags, origin: None }, Request(id));
            assert_eq!(matcher.take_receive(u64::MAX, origin(0)), Some(Request(id)));
        }
    });
}

#[test]
fn a_mask_that_is_used_often_gets_an_index_after_many_others() {
    assert_looks(200, |matcher| {
        (0..COUNT).for_each(|id| matcher.store(message(id)));
        for other in 0..100 {
            let tags = Tags::masked(u64::MAX, 1 << 63 | other);
            assert_eq!(matcher.peek_message(Filter { tags, origin: None }), None);
        }
        for id in scattered() {
            assert_eq!(matcher.take_message(filter_for(id, !SOURCE, false)), Some(message(id)));
        }
    });
}
