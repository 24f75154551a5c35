//! A hash index over a queue, which finds the items with a key in order of arrival.
//!
//! The queue does not know its indexes, so adding and removing items costs nothing for them. An
//! index catches up when it is next used, and forgets an item when a search finds that it has left.

use std::ops::Range;

use super::Line;

/// A line that indexes can cover. They cover its rear, so a search scans its front first.
pub(super) type Queue<T> = Line<T, 64>;

/// Up to this many positions, scanning a queue is faster than keeping an index of it.
const SHORT: usize = 16;
/// In a bucket, that its chain is empty.
const NONE: u32 = u32::MAX;
/// 2^64 divided by the golden ratio.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// A hash function that is chosen by a seed, so that a peer cannot tell which tags collide.
#[derive(Clone, Copy)]
pub(super) struct Hasher {
    start: u64,
    factor: u64,
}

impl Hasher {
    pub fn new(seed: u64) -> Self {
        let derive = |salt: u64| (0..3).fold(seed, |state, _| mix(state ^ salt, GOLDEN));
        Self { start: derive(GOLDEN), factor: derive(!GOLDEN) | 1 << 63 | 1 }
    }

    #[inline]
    fn hash<const WORDS: usize>(self, key: [u64; WORDS]) -> u32 {
        let state = key.into_iter().fold(self.start, |state, word| mix(state ^ word, self.factor));
        (mix(state, GOLDEN) >> 32) as u32
    }
}

/// Both halves of a full product, so that every bit of a factor reaches every bit of the result.
#[inline]
fn mix(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

/// Chains of positions, by the hash of a key of `WORDS` words. It stores no keys, and takes
/// `4 + 4 / LOAD` bytes for each position.
pub(super) struct Index<const WORDS: usize, const LOAD: usize = 1> {
    hasher: Hasher,
    /// The newest entry of each chain. An entry is a position less `base`.
    buckets: Vec<u32>,
    /// For each entry, the next newer one of its chain. The newest leads back to the oldest.
    links: Vec<u32>,
    base: usize,
    /// The queue's count when the index was built. Positions mean nothing after another compaction.
    compactions: u64,
}

impl<const WORDS: usize, const LOAD: usize> Index<WORDS, LOAD> {
    pub fn new(hasher: Hasher) -> Self {
        Self { hasher, buckets: Vec::new(), links: Vec::new(), base: 0, compactions: 0 }
    }

    /// Catches up with `queue`, leaving out the items that have no key, and gives the positions that
    /// were added. With `None` the queue is to be scanned: it is short, or memory has run out.
    #[inline]
    pub fn update<T>(
        &mut self,
        queue: &Queue<T>,
        key_of: impl Fn(&T) -> Option<[u64; WORDS]>,
    ) -> Option<Range<usize>> {
        let rear = queue.rear_positions();
        if is_short(queue) {
            return None;
        }
        if self.compactions != queue.compactions()
            || rear.end - self.base > 2 * LOAD * self.buckets.len()
        {
            self.start_over(queue)?;
        }
        let added = self.base + self.links.len()..rear.end;
        self.links.try_reserve(added.len()).ok()?;
        for position in added.clone() {
            let entry = self.links.len() as u32;
            self.links.push(entry);
            let Some(key) = queue.in_rear(position).and_then(&key_of) else { continue };
            let bucket = self.bucket_of(key);
            let newest = std::mem::replace(&mut self.buckets[bucket], entry);
            if newest != NONE {
                self.links.swap(newest as usize, entry as usize);
            }
        }
        Some(added)
    }

    /// Empties the index, and sizes it for `queue`.
    fn start_over<T>(&mut self, queue: &Queue<T>) -> Option<()> {
        let rear = queue.rear_positions();
        self.base = rear.start;
        self.compactions = queue.compactions();
        for table in [&mut self.buckets, &mut self.links] {
            table.clear();
            table.shrink_to(4 * rear.len());
        }
        // Entries must still fit their type when the queue has doubled.
        u32::try_from(4 * rear.len()).ok()?;
        let buckets = rear.len().div_ceil(LOAD);
        self.buckets.try_reserve_exact(buckets).ok()?;
        self.buckets.resize(buckets, NONE);
        Some(())
    }

    #[inline]
    fn bucket_of(&self, key: [u64; WORDS]) -> usize {
        ((u64::from(self.hasher.hash(key)) * self.buckets.len() as u64) >> 32) as usize
    }

    /// The position of the oldest item in the rear that has `key` and is `wanted`, which is also
    /// shown a few items with other keys. The index must be up to date.
    #[inline]
    pub fn find<T>(
        &mut self,
        queue: &Queue<T>,
        key: [u64; WORDS],
        mut wanted: impl FnMut(usize, &T) -> bool,
    ) -> Option<usize> {
        let bucket = self.bucket_of(key);
        let newest = self.buckets[bucket];
        if newest == NONE {
            return None;
        }
        let mut previous = newest;
        loop {
            let entry = self.links[previous as usize];
            let position = self.base + entry as usize;
            match queue.in_rear(position) {
                Some(item) if wanted(position, item) => return Some(position),
                Some(_) => previous = entry,
                None if entry == previous => self.buckets[bucket] = NONE,
                None => {
                    self.links[previous as usize] = self.links[entry as usize];
                    if entry == newest {
                        self.buckets[bucket] = previous;
                    }
                }
            }
            if entry == newest {
                return None;
            }
        }
    }

    /// The position of the oldest item of the whole queue that is `wanted`. All such have `key`.
    #[inline]
    pub fn first<T>(
        &mut self,
        queue: &Queue<T>,
        key_of: impl Fn(&T) -> Option<[u64; WORDS]>,
        key: [u64; WORDS],
        wanted: impl Fn(&T) -> bool,
    ) -> Option<usize> {
        queue.scan(queue.front_positions(), &wanted).or_else(|| match self.update(queue, key_of) {
            Some(_) => self.find(queue, key, |_, item| wanted(item)),
            None => queue.scan(queue.rear_positions(), &wanted),
        })
    }

    /// The positions of all items that are `wanted`, oldest first. All such have `key`.
    pub fn all<T>(
        &mut self,
        queue: &Queue<T>,
        key_of: impl Fn(&T) -> Option<[u64; WORDS]>,
        key: [u64; WORDS],
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Vec<usize> {
        let is_indexed = self.update(queue, key_of).is_some();
        let scanned = if is_indexed { queue.front_positions() } else { queue.positions() };
        let mut positions: Vec<usize> =
            scanned.filter(|&position| queue.at(position).is_some_and(&mut wanted)).collect();
        if is_indexed {
            self.find(queue, key, |position, item| {
                if wanted(item) {
                    positions.push(position);
                }
                false
            });
        }
        positions
    }
}

/// Whether `queue` is too short to be worth an index.
#[inline]
pub(super) fn is_short<T>(queue: &Queue<T>) -> bool {
    queue.positions().len() <= SHORT
}
