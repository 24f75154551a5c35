//! Which parts of a heap are free. The same calls give the same offsets on every rank.

use std::collections::BTreeMap;
use std::ops::Range;

/// Arrays start at multiples of this, so that two never share a pair of cache lines.
pub const ALIGNMENT: usize = 128;

#[derive(Debug)]
pub struct Space {
    /// The start and the end of each free range. No two touch.
    free: BTreeMap<usize, usize>,
    /// Nothing from here on has ever been in use.
    untouched: usize,
}

impl Space {
    /// `length` is a multiple of [`ALIGNMENT`].
    pub fn new(length: usize) -> Self {
        Self { free: BTreeMap::from([(0, length)]), untouched: 0 }
    }

    /// The first range that holds `length` bytes. Even an empty array gets an offset of its own.
    pub fn find(&self, length: usize) -> Option<Range<usize>> {
        let length = length.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let (&start, _) = self.free.iter().find(|&(start, end)| end - start >= length)?;
        Some(start..start + length)
    }

    pub fn largest(&self) -> usize {
        self.free.iter().map(|(start, end)| end - start).max().unwrap_or(0)
    }

    /// The part of `range` that may hold the bytes of an earlier array.
    pub fn used_part(&self, range: &Range<usize>) -> Range<usize> {
        range.start..self.untouched.clamp(range.start, range.end)
    }

    /// Takes what [`Space::find`] has just found.
    pub fn take(&mut self, range: &Range<usize>) {
        let rest = self.free.remove(&range.start).filter(|&end| end > range.end);
        self.free.extend(rest.map(|end| (range.end, end)));
        self.untouched = self.untouched.max(range.end);
    }

    pub fn give_back(&mut self, range: Range<usize>) {
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let before =
            self.free.range(..range.start).next_back().filter(|&(_, &end)| end == range.start);
        self.free.insert(before.map_or(range.start, |(&start, _)| start), end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const LENGTH: usize = 64 * ALIGNMENT;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn arrays_never_overlap_and_freed_room_joins_up(
            calls in prop::collection::vec((any::<bool>(), 0..LENGTH / 4), 0..60),
        ) {
            let (mut space, mut held) = (Space::new(LENGTH), Vec::<Range<usize>>::new());
            for (frees, number) in calls {
                if frees && !held.is_empty() {
                    space.give_back(held.swap_remove(number % held.len()));
                } else if let Some(range) = space.find(number) {
                    prop_assert!(range.len() >= number && range.end <= LENGTH);
                    prop_assert!(held.iter().all(|it| it.end <= range.start || range.end <= it.start));
                    space.take(&range);
                    held.push(range);
                } else {
                    prop_assert!(space.largest() < number.max(1));
                }
            }
            held.into_iter().for_each(|range| space.give_back(range));
            prop_assert_eq!(space.find(LENGTH), Some(0..LENGTH));
        }
    }
}
