//! A first-in, first-out queue that any item can leave at little cost.

use std::ops::Range;

/// The slots at the front of a line. An item that leaves from there leaves no hole, because those
/// before it move up. So a few items that stay for long do not make the others hard to find.
const FRONT: usize = 4;

/// An item's place in a [`Line`]. No other item of that line ever has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

struct Slot<T> {
    ticket: Ticket,
    /// `None` once the item has left. After the head, that is a hole.
    item: Option<T>,
}

/// Items in order of arrival. `SPARE` slots keep a short line from moving its items often.
pub struct Line<T, const SPARE: usize = 4> {
    /// Sorted by ticket, from `head` on. The head is never a hole, and at most half of the slots
    /// after it are. A `VecDeque` would do, but its wrapping is a tenth of a short message's cost.
    slots: Vec<Slot<T>>,
    head: usize,
    holes: usize,
    next: u64,
    compactions: u64,
}

impl<T, const SPARE: usize> Default for Line<T, SPARE> {
    fn default() -> Self {
        Self { slots: Vec::new(), head: 0, holes: 0, next: 0, compactions: 0 }
    }
}

impl<T, const SPARE: usize> Line<T, SPARE> {
    /// The ticket that the next item gets.
    #[inline]
    pub fn next_ticket(&self) -> Ticket {
        Ticket(self.next)
    }

    /// Adds an item at the back.
    #[inline(always)]
    pub fn push(&mut self, item: T) -> Ticket {
        let ticket = Ticket(self.next);
        self.next += 1;
        // With a push in each branch, the compiler drops the first one's own test for room.
        if self.slots.len() != self.slots.capacity() {
            self.slots.push(Slot { ticket, item: Some(item) });
        } else {
            self.make_room();
            self.slots.push(Slot { ticket, item: Some(item) });
        }
        ticket
    }

    /// Makes room for another item, unless memory has run out.
    #[inline(always)]
    pub fn reserve(&mut self) -> bool {
        self.slots.len() != self.slots.capacity() || self.make_room()
    }

    /// Whether it holds no item.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head >= self.slots.len()
    }

    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.positions().len() - self.holes
    }

    /// The oldest item.
    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        self.at(self.head)
    }

    /// The oldest item.
    #[inline]
    pub fn front_mut(&mut self) -> Option<&mut T> {
        self.slots.get_mut(self.head)?.item.as_mut()
    }

    /// Takes the oldest item.
    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<(Ticket, T)> {
        let slot = self.slots.get_mut(self.head)?;
        let front = (slot.ticket, slot.item.take()?);
        self.head += 1;
        if self.holes > 0 {
            self.tidy();
        }
        Some(front)
    }

    /// The item with this ticket, unless it has left.
    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        self.at(self.position_of(ticket)?)
    }

    /// Takes the item with this ticket, unless it has left.
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.remove_at(self.position_of(ticket)?)
    }

    /// Takes all items out, oldest first.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T, SPARE> {
        let emptied =
            Self { next: self.next, compactions: self.compactions + 1, ..Self::default() };
        std::mem::replace(self, emptied).slots.into_iter().filter_map(|slot| slot.item)
    }

    /// The items, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> {
        self.slots[self.head..].iter().filter_map(|slot| Some((slot.ticket, slot.item.as_ref()?)))
    }

    fn position_of(&self, ticket: Ticket) -> Option<usize> {
        // Until holes are squeezed out, tickets are consecutive.
        let queued = &self.slots[self.head..];
        let guess = usize::try_from(ticket.0.checked_sub(queued.first()?.ticket.0)?).ok()?;
        if queued.get(guess).is_some_and(|slot| slot.ticket == ticket) {
            return Some(self.head + guess);
        }
        Some(self.head + queued.binary_search_by_key(&ticket, |slot| slot.ticket).ok()?)
    }

    /// Reclaims the unused slots, if moving the items is paid for by as many removals. A long line
    /// does so sooner, since its memory matters more.
    #[cold]
    fn make_room(&mut self) -> bool {
        let quarters = if self.slots.len() < 4096 { 3 } else { 1 };
        if self.head + self.holes > self.slots.len() / 4 * quarters {
            self.compact();
        }
        self.slots.try_reserve(SPARE).is_ok() || self.slots.len() < self.slots.capacity()
    }

    /// Restores what holds of holes, after an item was taken.
    #[inline(never)]
    fn tidy(&mut self) {
        let leading = self.slots[self.head..].iter().take_while(|slot| slot.item.is_none()).count();
        self.head += leading;
        self.holes -= leading;
        if self.holes > self.positions().len() / 2 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        self.slots.drain(..self.head);
        if self.holes > 0 {
            self.slots.retain(|slot| slot.item.is_some());
        }
        self.head = 0;
        self.holes = 0;
        self.compactions += 1;
    }
}

/// Access by position, for indexes. Behind the front, a position means one item until the next
/// compaction, and is not used again once that item has left or has reached the front.
impl<T, const SPARE: usize> Line<T, SPARE> {
    pub(super) fn compactions(&self) -> u64 {
        self.compactions
    }

    /// The positions of all items, and of the holes between them.
    #[inline]
    pub(super) fn positions(&self) -> Range<usize> {
        self.head..self.slots.len()
    }

    #[inline]
    pub(super) fn front_positions(&self) -> Range<usize> {
        self.head..self.slots.len().min(self.head + FRONT)
    }

    #[inline]
    pub(super) fn rear_positions(&self) -> Range<usize> {
        self.front_positions().end..self.slots.len()
    }

    #[inline(always)]
    pub(super) fn at(&self, position: usize) -> Option<&T> {
        #[cfg(test)]
        super::tests::count_look();
        self.slots.get(position)?.item.as_ref()
    }

    /// The item at `position`, unless it has left or has reached the front.
    #[inline]
    pub(super) fn in_rear(&self, position: usize) -> Option<&T> {
        if position < self.head + FRONT { None } else { self.at(position) }
    }

    /// The first of `positions` whose item is `wanted`.
    #[inline]
    pub(super) fn scan(
        &self,
        mut positions: Range<usize>,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Option<usize> {
        positions.find(|&position| self.at(position).is_some_and(&mut wanted))
    }

    #[inline]
    pub(super) fn remove_at(&mut self, position: usize) -> Option<T> {
        let item = self.slots[position].item.take()?;
        if position < self.head + FRONT {
            (self.head..position).rev().for_each(|older| self.slots.swap(older, older + 1));
            self.head += 1;
        } else {
            self.holes += 1;
        }
        if self.holes > 0 {
            self.tidy();
        }
        Some(item)
    }

    pub(super) fn remove_each(&mut self, positions: &[usize]) -> Vec<T> {
        let items: Vec<T> =
            positions.iter().filter_map(|&position| self.slots[position].item.take()).collect();
        self.holes += items.len();
        self.tidy();
        items
    }
}
