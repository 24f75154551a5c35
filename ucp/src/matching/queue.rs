//! A first-in, first-out queue that can also be searched by key.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::{Line, Ticket};

pub(super) trait Keyed {
    /// A major and a minor key.
    fn key(&self) -> (u64, u64);
}

/// Items in order of arrival. They are indexed only once a search needs it, so a queue that is
/// always taken from the front never pays for the index.
pub(super) struct Queue<T> {
    line: Line<T, 64>,
    /// It covers the items before `indexed_below`.
    index: BTreeSet<Entry>,
    indexed_below: Ticket,
}

/// A tree that grows at one end is half empty, so each byte here costs a queued message two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
struct Entry {
    major: u64,
    /// The low half of the minor key.
    minor: u32,
    ticket: Ticket,
}

impl Entry {
    fn new((major, minor): (u64, u64), ticket: Ticket) -> Self {
        Self { major, minor: minor as u32, ticket }
    }
}

/// A queue whose index covers every item.
pub(super) struct Indexed<'a, T>(&'a Queue<T>);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { line: Line::default(), index: BTreeSet::new(), indexed_below: Ticket::default() }
    }
}

impl<T> Deref for Queue<T> {
    type Target = Line<T, 64>;

    #[inline(always)]
    fn deref(&self) -> &Line<T, 64> {
        &self.line
    }
}

impl<T: Keyed> Queue<T> {
    #[inline(always)]
    pub fn push(&mut self, item: T) -> Ticket {
        self.line.push(item)
    }

    #[inline]
    pub fn reserve(&mut self) -> bool {
        self.line.reserve()
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<T> {
        let (ticket, item) = self.line.pop_front()?;
        if ticket < self.indexed_below {
            self.unindex(item.key(), ticket);
        }
        Some(item)
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let item = self.line.remove(ticket)?;
        if ticket < self.indexed_below {
            self.unindex(item.key(), ticket);
        }
        Some(item)
    }

    #[inline(never)]
    fn unindex(&mut self, key: (u64, u64), ticket: Ticket) {
        self.index.remove(&Entry::new(key, ticket));
    }

    pub fn indexed(&mut self) -> Indexed<'_, T> {
        if self.indexed_below < self.line.next_ticket() {
            let new = self.line.since(self.indexed_below);
            self.index.extend(new.map(|(ticket, item)| Entry::new(item.key(), ticket)));
            self.indexed_below = self.line.next_ticket();
        }
        Indexed(self)
    }
}

impl<'a, T: Keyed> Indexed<'a, T> {
    /// The items with `key`, oldest first.
    pub fn with_key(&self, key: (u64, u64)) -> impl Iterator<Item = (Ticket, &'a T)> + use<'a, T> {
        let queue = self.0;
        queue
            .index
            .range(Entry::new(key, Ticket(0))..=Entry::new(key, Ticket(u64::MAX)))
            .filter_map(|&Entry { ticket, .. }| Some((ticket, queue.get(ticket)?)))
            .filter(move |(_, item)| item.key() == key)
    }

    /// The oldest item with this major key. It costs a look-up for each minor key.
    pub fn oldest_with_major(&self, major: u64) -> Option<Ticket> {
        let last = Entry { major, minor: u32::MAX, ticket: Ticket(u64::MAX) };
        let first_from =
            |minor| self.0.index.range(Entry { major, minor, ticket: Ticket(0) }..=last).next();
        std::iter::successors(first_from(0), |entry| first_from(entry.minor.checked_add(1)?))
            .map(|entry| entry.ticket)
            .min()
    }
}
