//! A first-in, first-out queue that can also be searched by key.

use std::collections::{BTreeSet, VecDeque};

pub(super) trait Keyed {
    /// A major and a minor key.
    fn key(&self) -> (u64, u64);
}

/// Items in order of arrival, numbered. They are indexed only once a search needs it, so a queue
/// that is always taken from the front never pays for the index.
pub(super) struct Queue<T> {
    /// Sorted by number. Removing from the middle leaves a hole; neither end is ever one.
    items: VecDeque<(u64, Option<T>)>,
    holes: usize,
    next: u64,
    /// The keys and numbers of the items numbered below `indexed_below`.
    index: BTreeSet<(u64, u64, u64)>,
    indexed_below: u64,
}

/// A queue whose index covers every item.
pub(super) struct Indexed<'a, T>(&'a Queue<T>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: VecDeque::new(), holes: 0, next: 0, index: BTreeSet::new(), indexed_below: 0 }
    }
}

impl<T: Keyed> Queue<T> {
    #[inline(always)]
    pub fn push(&mut self, item: T) -> u64 {
        let number = self.next;
        self.next += 1;
        self.items.push_back((number, Some(item)));
        number
    }

    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.items.front()?.1.as_ref()
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        let (number, item) = self.items.pop_front()?;
        let item = item?;
        if number < self.indexed_below || self.holes > 0 {
            self.tidy(number, item.key());
        }
        Some(item)
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.items[self.position(number)?].1.as_ref()
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        if self.items.front()?.0 == number {
            return self.pop_front();
        }
        let position = self.position(number)?;
        let item = self.items[position].1.take()?;
        self.holes += 1;
        self.tidy(number, item.key());
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.items.iter().filter_map(|(number, item)| Some((*number, item.as_ref()?)))
    }

    pub fn indexed(&mut self) -> Indexed<'_, T> {
        for (number, item) in
            self.items.iter().rev().take_while(|(number, _)| *number >= self.indexed_below)
        {
            self.index
                .extend(item.as_ref().map(T::key).map(|(major, minor)| (major, minor, *number)));
        }
        self.indexed_below = self.next;
        Indexed(self)
    }

    fn position(&self, number: u64) -> Option<usize> {
        // Until holes are squeezed out, numbers are consecutive.
        let guess = usize::try_from(number.checked_sub(self.items.front()?.0)?).ok()?;
        if self.items.get(guess).is_some_and(|item| item.0 == number) {
            return Some(guess);
        }
        self.items.binary_search_by_key(&number, |item| item.0).ok()
    }

    /// Restores the invariants after an item was taken.
    #[inline(never)]
    fn tidy(&mut self, number: u64, (major, minor): (u64, u64)) {
        self.index.remove(&(major, minor, number));
        while self
            .items
            .pop_front_if(|item| item.1.is_none())
            .or_else(|| self.items.pop_back_if(|item| item.1.is_none()))
            .is_some()
        {
            self.holes -= 1;
        }
        if self.holes > self.items.len() / 2 {
            self.items.retain(|item| item.1.is_some());
            self.holes = 0;
        }
    }
}

impl<'a, T: Keyed> Indexed<'a, T> {
    /// The items with `key`, oldest first.
    pub fn with_key(
        &self,
        (major, minor): (u64, u64),
    ) -> impl Iterator<Item = (u64, &'a T)> + use<'a, T> {
        let queue = self.0;
        queue
            .index
            .range((major, minor, 0)..=(major, minor, u64::MAX))
            .filter_map(|&(.., number)| Some((number, queue.get(number)?)))
    }

    /// The number of the oldest item with this major key. It costs a look-up for each minor key.
    pub fn oldest_with_major(&self, major: u64) -> Option<u64> {
        let first_from =
            |minor: u64| self.0.index.range((major, minor, 0)..=(major, u64::MAX, u64::MAX)).next();
        std::iter::successors(first_from(0), |&&(_, minor, _)| first_from(minor.checked_add(1)?))
            .map(|&(.., number)| number)
            .min()
    }
}
