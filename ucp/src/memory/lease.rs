//! The shared word through which a peer on the same host holds a region while it copies.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Exposed, Slot, releases};

/// The low bits of the word count the peer's accesses in flight. The high bits hold the lease's
/// stamp until it is revoked. Stamps are not reused, so neither is a word mistaken for an old one.
const COUNT: u64 = (1 << 24) - 1;

/// The owner's side of a lease.
#[derive(Debug)]
pub(crate) struct Lease {
    slot: Slot,
    stamp: u64,
    region: Weak<Exposed>,
    /// The region's memory, if the lease was revoked while the peer was copying.
    kept: Mutex<Option<Arc<Exposed>>>,
}

impl Lease {
    pub(super) fn new(slot: Slot, region: &Arc<Exposed>) -> Self {
        static STAMPS: AtomicU64 = AtomicU64::new(1);
        let stamp = STAMPS.fetch_add(1, Ordering::Relaxed) * (COUNT + 1);
        let lease = Self { slot, stamp, region: Arc::downgrade(region), kept: Mutex::default() };
        lease.word().store(stamp, Ordering::Release);
        lease
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: the slot is aligned host memory that `self` owns, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.slot.span().address as *mut u64) }
    }

    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    /// Lets the peer start no more accesses, and keeps the memory for those that have started.
    pub fn revoke(&self) {
        let mut kept = self.kept.lock();
        if self.word().fetch_and(COUNT, Ordering::AcqRel) & COUNT != 0 && kept.is_none() {
            *kept = self.region.upgrade();
        }
        releases().fetch_add(1, Ordering::Release);
    }

    /// Whether it is revoked and the peer has let go. Pairs with the release in [`LeaseWord::leave`].
    pub fn is_over(&self) -> bool {
        self.word().load(Ordering::Acquire) == 0
    }

    /// For a revoked lease whose peer will not be heard from again: gives it back if it is over,
    /// and otherwise leaks it with the memory that the peer may still write.
    pub fn unless_in_use(self: Arc<Self>) -> Option<Arc<Self>> {
        if self.is_over() {
            return Some(self);
        }
        std::mem::forget(self);
        None
    }
}

/// The peer's side of a lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseWord {
    address: usize,
    stamp: u64,
}

impl LeaseWord {
    /// # Safety
    /// `address` is an aligned word of host memory that outlives every use of the result.
    pub unsafe fn new(address: usize, stamp: u64) -> Self {
        Self { address, stamp }
    }

    #[inline]
    fn word(&self) -> &AtomicU64 {
        // SAFETY: by the contract of `new`.
        unsafe { AtomicU64::from_ptr(self.address as *mut u64) }
    }

    /// Starts an access, unless the lease is revoked.
    #[inline]
    pub fn enter(&self) -> bool {
        let enter =
            |word: u64| (word & !COUNT == self.stamp && word & COUNT < COUNT).then_some(word + 1);
        self.word().fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok()
    }

    /// Ends an access that `enter` started.
    #[inline]
    pub fn leave(&self) {
        self.word().fetch_sub(1, Ordering::Release);
    }
}
