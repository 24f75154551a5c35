//! The messages that await a receive.

use super::filter::Mask;
use super::index::{Hasher, Index, Queue, is_short};
use super::{Filter, Labelled, Name, Origin};

/// The masks that can have an index, however long the queue is. With the other two indexes they take
/// 42 bytes for each message.
const FEWEST_MASKS: usize = 4;
/// The masks that can have an index while the queue is short.
const MOST_MASKS: usize = 32;
/// Between those bounds, the positions that the masks' indexes may cover together: 16 MiB of them.
const INDEXED_POSITIONS: usize = 2 << 20;
/// Building an index costs about as much as scanning the queue this many times.
const SCANS_PER_BUILD: usize = 8;

/// Every message, under the filter of one mask that accepts it.
struct MaskIndex {
    mask: Mask,
    index: Index<3>,
}

pub(super) struct Unexpected<M> {
    pub queue: Queue<M>,
    hasher: Hasher,
    /// The most recently used comes first.
    by_mask: Vec<MaskIndex>,
    by_origin: Index<1, 4>,
    by_name: Index<4, 4>,
    /// The positions scanned for masks with no index, since one last took another's place.
    scanned: usize,
}

impl<M: Labelled> Unexpected<M> {
    pub fn new(hasher: Hasher) -> Self {
        Self {
            queue: Queue::default(),
            hasher,
            by_mask: Vec::new(),
            by_origin: Index::new(hasher),
            by_name: Index::new(hasher),
            scanned: 0,
        }
    }

    /// The position of the oldest message that `filter` accepts.
    pub fn search(&mut self, filter: Filter) -> Option<usize> {
        let accepted = accepted_by(filter);
        if is_short(&self.queue) {
            return self.queue.scan(self.queue.positions(), accepted);
        }
        if let Some(position) = self.queue.scan(self.queue.front_positions(), accepted) {
            return Some(position);
        }
        if self.select_index(filter.mask()) {
            let index = &mut self.by_mask[0].index;
            if index.update(&self.queue, key_under(filter.mask())).is_some() {
                return index.find(&self.queue, filter.key(), |_, message| accepted(message));
            }
        }
        let rear = self.queue.rear_positions();
        let found = self.queue.scan(rear.clone(), accepted);
        self.scanned += found.unwrap_or(rear.end) - rear.start;
        found
    }

    /// Takes the oldest message that `filter` accepts.
    #[inline(never)]
    pub fn take(&mut self, filter: Filter) -> Option<M> {
        let position = self.search(filter)?;
        self.queue.remove_at(position)
    }

    /// The positions of the messages that `filter` accepts, oldest first.
    pub fn search_all(&mut self, filter: Filter) -> Vec<usize> {
        let accepted = accepted_by(filter);
        if self.select_index(filter.mask()) {
            let index = &mut self.by_mask[0].index;
            return index.all(&self.queue, key_under(filter.mask()), filter.key(), accepted);
        }
        let positions = self.queue.positions();
        self.scanned += positions.len();
        positions.filter(|&position| self.queue.at(position).is_some_and(accepted)).collect()
    }

    /// The positions of the messages from `origin` that are `wanted`, oldest first.
    pub fn search_origin(
        &mut self,
        origin: Origin,
        mut wanted: impl FnMut(&M) -> bool,
    ) -> Vec<usize> {
        self.by_origin.all(
            &self.queue,
            |message| Some([message.origin().0.get()]),
            [origin.0.get()],
            |message| message.origin() == origin && wanted(message),
        )
    }

    /// The position of the message with this label and name.
    pub fn search_name(&mut self, tag: u64, origin: Origin, name: Name) -> Option<usize> {
        // The label is in the key, or a peer could make a long chain by giving one name many tags.
        let key = |tag, origin: Origin, name: Name| [tag, origin.0.get(), name.0, name.1];
        let key_of = |message: &M| Some(key(message.tag(), message.origin(), message.name()?));
        let sought = key(tag, origin, name);
        self.by_name.first(&self.queue, key_of, sought, |message| key_of(message) == Some(sought))
    }

    /// Puts the index for `mask` first, unless there is no room for one. It takes the place of the
    /// least recently used only once scans have cost as much as building it, so masks that take
    /// turns do not build an index for each search.
    fn select_index(&mut self, mask: Mask) -> bool {
        let length = self.queue.positions().len().max(1);
        let room = (INDEXED_POSITIONS / length).clamp(FEWEST_MASKS, MOST_MASKS);
        self.by_mask.truncate(room);
        if let Some(found) = self.by_mask.iter().position(|it| it.mask == mask) {
            self.by_mask[..=found].rotate_right(1);
            return true;
        }
        if self.by_mask.len() == room {
            if self.scanned < SCANS_PER_BUILD * length {
                return false;
            }
            self.scanned = 0;
            self.by_mask.pop();
        }
        self.by_mask.insert(0, MaskIndex { mask, index: Index::new(self.hasher) });
        true
    }
}

fn accepted_by<M: Labelled>(filter: Filter) -> impl Fn(&M) -> bool + Copy {
    move |message| filter.accepts(message.tag(), message.origin())
}

fn key_under<M: Labelled>(mask: Mask) -> impl Fn(&M) -> Option<[u64; 3]> {
    move |message| Some(mask.filter_for(message.tag(), message.origin()).key())
}
