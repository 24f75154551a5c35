//! The receives that await a message.

use std::ops::Range;

use super::filter::Mask;
use super::index::{Hasher, Index, Queue};
use super::{Filter, Origin};

pub(super) struct Receive<R> {
    pub filter: Filter,
    pub request: R,
}

/// A mask that some receive in the rear of the queue has.
struct MaskInUse {
    mask: Mask,
    /// The position of the oldest such receive.
    oldest: usize,
}

/// For each mask in use, only one filter accepts a message. A search looks up each of those filters,
/// and picks the oldest receive that it finds.
pub(super) struct Posted<R> {
    pub queue: Queue<Receive<R>>,
    by_filter: Index<3>,
    by_mask: Index<2>,
    by_origin: Index<1>,
    masks: Vec<MaskInUse>,
}

impl<R> Posted<R> {
    pub fn new(hasher: Hasher) -> Self {
        Self {
            queue: Queue::default(),
            by_filter: Index::new(hasher),
            by_mask: Index::new(hasher),
            by_origin: Index::new(hasher),
            masks: Vec::new(),
        }
    }

    /// The position of the oldest receive that accepts a message.
    #[inline(never)]
    pub fn search(&mut self, tag: u64, origin: Origin) -> Option<usize> {
        let accepts = |receive: &Receive<R>| receive.filter.accepts(tag, origin);
        if let Some(position) = self.queue.scan(self.queue.front_positions(), accepts) {
            return Some(position);
        }
        if self.update().is_none() {
            return self.queue.scan(self.queue.rear_positions(), accepts);
        }
        let mut best = None;
        for &MaskInUse { mask, oldest } in &self.masks {
            if best.is_none_or(|best| oldest < best) {
                let key = mask.filter_for(tag, origin).key();
                let found = self.by_filter.find(&self.queue, key, |_, receive| accepts(receive));
                best = best.into_iter().chain(found).min();
            }
        }
        best
    }

    /// Takes the oldest receive that accepts a message.
    #[inline(never)]
    pub fn take(&mut self, tag: u64, origin: Origin) -> Option<R> {
        let position = self.search(tag, origin)?;
        self.queue.remove_at(position).map(|receive| receive.request)
    }

    /// Takes the receives that name `origin`, oldest first.
    pub fn take_naming(&mut self, origin: Origin) -> Vec<R> {
        let positions = self.by_origin.all(
            &self.queue,
            |receive| receive.filter.origin.map(|named| [named.0.get()]),
            [origin.0.get()],
            |receive| receive.filter.origin == Some(origin),
        );
        self.queue.remove_each(&positions).into_iter().map(|receive| receive.request).collect()
    }

    /// Brings all that a search needs up to date. With `None` the queue is to be scanned.
    fn update(&mut self) -> Option<()> {
        self.by_filter.update(&self.queue, |receive| Some(receive.filter.key()))?;
        let added =
            self.by_mask.update(&self.queue, |receive| Some(receive.filter.mask().key()))?;
        self.update_masks(added);
        Some(())
    }

    /// Forgets the masks of receives that have left, and lists those that are new among `added`.
    fn update_masks(&mut self, added: Range<usize>) {
        let queue = &self.queue;
        let mut oldest_with = |mask: Mask| {
            self.by_mask.find(queue, mask.key(), |_, receive| receive.filter.mask() == mask)
        };
        self.masks.retain_mut(|used| {
            if queue.in_rear(used.oldest).is_none() {
                used.oldest = oldest_with(used.mask).unwrap_or(added.end);
            }
            // An index that has started over has added every position, so no mask is kept.
            used.oldest < added.start
        });
        let mut previous = None;
        for position in added {
            let Some(receive) = queue.in_rear(position) else { continue };
            let mask = receive.filter.mask();
            if previous.replace(mask) != Some(mask) && oldest_with(mask) == Some(position) {
                self.masks.push(MaskInUse { mask, oldest: position });
            }
        }
    }
}
