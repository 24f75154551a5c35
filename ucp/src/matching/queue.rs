//! A first-in, first-out queue that can also be searched by key.

use std::collections::BTreeSet;

/// Keeps a short queue from moving its items often.
const FEWEST_PLACES: usize = 64;

pub(super) trait Keyed {
    /// A major and a minor key.
    fn key(&self) -> (u64, u64);
}

/// Items in order of arrival, numbered. They are indexed only once a search needs it, so a queue
/// that is always taken from the front never pays for the index.
pub(super) struct Queue<T> {
    /// Sorted by number, from `head` on. Removing from the middle leaves a hole; neither end is ever
    /// one. A `VecDeque` would do, but its wrapping is a tenth of a short message's cost.
    items: Vec<(u64, Option<T>)>,
    head: usize,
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
        Self {
            items: Vec::new(),
            head: 0,
            holes: 0,
            next: 0,
            index: BTreeSet::new(),
            indexed_below: 0,
        }
    }
}

impl<T: Keyed> Queue<T> {
    #[inline(always)]
    pub fn push(&mut self, item: T) -> u64 {
        let number = self.next;
        self.next += 1;
        if self.items.len() == self.items.capacity() {
            self.make_room();
        }
        self.items.push((number, Some(item)));
        number
    }

    /// Reclaims the places before the head, if moving the items is paid for by as many pops.
    #[cold]
    fn make_room(&mut self) {
        if self.head >= self.items.len() / 4 * 3 {
            self.items.drain(..std::mem::take(&mut self.head));
        }
        self.items.reserve(FEWEST_PLACES);
    }

    fn queued(&self) -> &[(u64, Option<T>)] {
        &self.items[self.head..]
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.items.len()
    }

    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.items.get(self.head)?.1.as_ref()
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        let (number, place) = self.items.get_mut(self.head)?;
        let (number, item) = (*number, place.take()?);
        self.head += 1;
        if number < self.indexed_below || self.holes > 0 {
            self.tidy(number, item.key());
        }
        Some(item)
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.items[self.position(number)?].1.as_ref()
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        if self.queued().first()?.0 == number {
            return self.pop_front();
        }
        let position = self.position(number)?;
        let item = self.items[position].1.take()?;
        self.holes += 1;
        self.tidy(number, item.key());
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.queued().iter().filter_map(|(number, item)| Some((*number, item.as_ref()?)))
    }

    pub fn indexed(&mut self) -> Indexed<'_, T> {
        for (number, item) in self.items[self.head..]
            .iter()
            .rev()
            .take_while(|(number, _)| *number >= self.indexed_below)
        {
            self.index
                .extend(item.as_ref().map(T::key).map(|(major, minor)| (major, minor, *number)));
        }
        self.indexed_below = self.next;
        Indexed(self)
    }

    fn position(&self, number: u64) -> Option<usize> {
        // Until holes are squeezed out, numbers are consecutive.
        let queued = self.queued();
        let guess = usize::try_from(number.checked_sub(queued.first()?.0)?).ok()?;
        if queued.get(guess).is_some_and(|item| item.0 == number) {
            return Some(self.head + guess);
        }
        queued.binary_search_by_key(&number, |item| item.0).ok().map(|index| self.head + index)
    }

    /// Restores the invariants after an item was taken.
    #[inline(never)]
    fn tidy(&mut self, number: u64, (major, minor): (u64, u64)) {
        self.index.remove(&(major, minor, number));
        let is_hole = |item: &&(u64, Option<T>)| item.1.is_none();
        let leading = self.queued().iter().take_while(is_hole).count();
        self.head += leading;
        let trailing = self.queued().iter().rev().take_while(is_hole).count();
        self.items.truncate(self.items.len() - trailing);
        self.holes -= leading + trailing;
        if self.holes > self.queued().len() / 2 {
            self.items.retain(|item| item.1.is_some());
            (self.head, self.holes) = (0, 0);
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
