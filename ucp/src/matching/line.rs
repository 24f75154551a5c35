//! A first-in, first-out queue that any item can leave at little cost.

/// An item's place in a [`Line`]. No other item of that line ever has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(super) u64);

/// Items in order of arrival. `SPARE` places keep a short line from moving its items often.
pub(crate) struct Line<T, const SPARE: usize = 4> {
    /// Sorted by ticket, from `head` on. Removing from the middle leaves a hole; neither end is ever
    /// one. A `VecDeque` would do, but its wrapping is a tenth of a short message's cost.
    items: Vec<(Ticket, Option<T>)>,
    head: usize,
    holes: usize,
    next: u64,
}

impl<T, const SPARE: usize> Default for Line<T, SPARE> {
    fn default() -> Self {
        Self { items: Vec::new(), head: 0, holes: 0, next: 0 }
    }
}

impl<T, const SPARE: usize> Line<T, SPARE> {
    /// The ticket that the next item gets.
    #[inline]
    pub fn next_ticket(&self) -> Ticket {
        Ticket(self.next)
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) -> Ticket {
        let ticket = Ticket(self.next);
        self.next += 1;
        self.reserve();
        self.items.push((ticket, Some(item)));
        ticket
    }

    /// Makes room for another item, unless memory has run out.
    #[inline(always)]
    pub fn reserve(&mut self) -> bool {
        self.items.len() < self.items.capacity() || self.make_room()
    }

    /// Reclaims the places before the head, if moving the items is paid for by as many pops. A long
    /// line does so sooner, since its memory matters more.
    #[cold]
    fn make_room(&mut self) -> bool {
        let quarters = if self.items.len() < 4096 { 3 } else { 1 };
        if self.head >= self.items.len() / 4 * quarters {
            self.items.drain(..std::mem::take(&mut self.head));
        }
        self.items.try_reserve(SPARE).is_ok()
    }

    fn queued(&self) -> &[(Ticket, Option<T>)] {
        &self.items[self.head..]
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.items.len()
    }

    pub fn len(&self) -> usize {
        self.queued().len() - self.holes
    }

    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.items.get(self.head)?.1.as_ref()
    }

    #[inline]
    pub fn front_mut(&mut self) -> Option<&mut T> {
        self.items.get_mut(self.head)?.1.as_mut()
    }

    #[inline(always)]
    pub fn pop_front(&mut self) -> Option<(Ticket, T)> {
        let (ticket, place) = self.items.get_mut(self.head)?;
        let front = (*ticket, place.take()?);
        self.head += 1;
        if self.holes > 0 {
            self.tidy();
        }
        Some(front)
    }

    pub fn get(&self, ticket: Ticket) -> Option<&T> {
        self.items[self.position(ticket)?].1.as_ref()
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        if self.queued().first()?.0 == ticket {
            return self.pop_front().map(|(_, item)| item);
        }
        let position = self.position(ticket)?;
        let item = self.items[position].1.take()?;
        self.holes += 1;
        self.tidy();
        Some(item)
    }

    /// Takes all items out, oldest first.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T, SPARE> {
        (self.head, self.holes) = (0, 0);
        std::mem::take(&mut self.items).into_iter().filter_map(|(_, item)| item)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> {
        self.queued().iter().filter_map(|(ticket, item)| Some((*ticket, item.as_ref()?)))
    }

    /// The items from `first` on, oldest first.
    pub fn since(&self, first: Ticket) -> impl Iterator<Item = (Ticket, &T)> {
        let new = self.queued().iter().rev().take_while(|item| item.0 >= first).count();
        let new = &self.items[self.items.len() - new..];
        new.iter().filter_map(|(ticket, item)| Some((*ticket, item.as_ref()?)))
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        // Until holes are squeezed out, tickets are consecutive.
        let queued = self.queued();
        let guess = usize::try_from(ticket.0.checked_sub(queued.first()?.0.0)?).ok()?;
        if queued.get(guess).is_some_and(|item| item.0 == ticket) {
            return Some(self.head + guess);
        }
        queued.binary_search_by_key(&ticket, |item| item.0).ok().map(|index| self.head + index)
    }

    /// Restores the invariants after an item was taken.
    #[inline(never)]
    fn tidy(&mut self) {
        let is_hole = |item: &&(Ticket, Option<T>)| item.1.is_none();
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
