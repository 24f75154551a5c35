//! The memtype cache: what is known about each device allocation, by allocation id.
//!
//! Drivers reuse addresses but never ids. A look-up starts from the id that the driver reports
//! for the pointer now, so an entry cannot be stale and no allocator needs a hook.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dashmap::DashMap;

use crate::memory::MemoryType;

/// A bounded map from allocations to whatever was expensive to learn or make for them.
#[derive(Debug)]
pub struct MemtypeCache<V> {
    entries: DashMap<(MemoryType, u64), Entry<V>>,
    capacity: usize,
    clock: AtomicU64,
}

#[derive(Debug)]
struct Entry<V> {
    value: Arc<V>,
    last_used: AtomicU64,
}

impl<V> MemtypeCache<V> {
    /// A cache of at most `capacity` entries, plus those in use. With 0 it keeps nothing.
    pub fn new(capacity: usize) -> Self {
        Self { entries: DashMap::new(), capacity, clock: AtomicU64::new(0) }
    }

    /// The entry of allocation `id`.
    pub fn get(&self, memory_type: MemoryType, id: u64) -> Option<Arc<V>> {
        let entry = self.entries.get(&(memory_type, id))?;
        entry.last_used.store(self.clock.load(Relaxed), Relaxed);
        Some(Arc::clone(&entry.value))
    }

    /// Adds an entry and returns it, or the one that another thread added first.
    pub fn insert(&self, memory_type: MemoryType, id: u64, value: V) -> Arc<V> {
        let value = Arc::new(value);
        if self.capacity == 0 {
            return value;
        }
        if self.entries.len() >= self.capacity {
            self.evict();
        }
        let last_used = AtomicU64::new(self.clock.fetch_add(2, Relaxed) + 1);
        Arc::clone(
            &self.entries.entry((memory_type, id)).or_insert(Entry { value, last_used }).value,
        )
    }

    /// Drops every entry that `keep` turns down. Its users keep their own references.
    pub fn retain(&self, mut keep: impl FnMut(&V) -> bool) {
        self.entries.retain(|_, entry| keep(&entry.value));
    }

    /// Drops the older half of the idle entries, so that the scan is paid for by many inserts.
    fn evict(&self) {
        let mut idle: Vec<_> = (self.entries.iter())
            .filter(|entry| Arc::strong_count(&entry.value) == 1)
            .map(|entry| (entry.last_used.load(Relaxed), *entry.key()))
            .collect();
        idle.sort_unstable();
        for (_, key) in &idle[..idle.len().div_ceil(2)] {
            self.entries.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUDA: MemoryType = MemoryType::CUDA;

    #[test]
    fn an_id_is_found_only_under_its_own_type() {
        let cache = MemtypeCache::new(4);
        cache.insert(CUDA, 7, "seven");
        assert_eq!(cache.get(CUDA, 7).as_deref(), Some(&"seven"));
        assert_eq!(cache.get(MemoryType::HIP, 7), None);
    }

    #[test]
    fn eviction_spares_what_is_in_use_and_what_was_used_last() {
        let cache = MemtypeCache::new(8);
        let held = cache.insert(CUDA, 0, 0);
        cache.insert(CUDA, 1, 1);
        for id in 2..100 {
            cache.insert(CUDA, id, id);
            assert!(cache.get(CUDA, 1).is_some());
        }
        assert_eq!(cache.get(CUDA, 0), Some(held));
        assert!((0..100).filter(|&id| cache.get(CUDA, id).is_some()).count() <= 8);
    }

    #[test]
    fn a_capacity_of_zero_keeps_nothing() {
        let cache = MemtypeCache::new(0);
        assert_eq!(*cache.insert(CUDA, 1, 5), 5);
        assert_eq!(cache.get(CUDA, 1), None);
    }
}
