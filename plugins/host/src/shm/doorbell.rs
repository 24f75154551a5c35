//! How a sender gets the attention of an interface that does not poll its ring.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::mapping::Shareable;
use crate::ring::{Apart, Flag};

/// One word that an interface polls in place of all its idle rings, shared with all its peers.
///
/// Any value is harmless to read. A peer that cleared the bits of others would delay their
/// messages, but peers are the same user's processes, which could as well stop this one.
#[repr(C)]
pub struct Doorbell {
    /// Connection `n` sets bit `n % BITS`.
    rung: Apart<AtomicU64>,
    /// Only the owner lowers this, so a peer that freezes halfway silences no other.
    asleep: Apart<Flag>,
}

// SAFETY: it holds only atomic integers.
unsafe impl Shareable for Doorbell {}

impl Doorbell {
    /// The number of bits that connections share.
    pub const BITS: usize = u64::BITS as usize;

    /// Sets `bit`. The caller then asks [`Doorbell::is_asleep`].
    pub fn ring(&self, bit: u8) {
        // Pairs with the acquire in `answer`.
        self.rung.0.fetch_or(1 << (usize::from(bit) % Self::BITS), Release);
    }

    /// Whether the owner needs a system call to see what the caller has just done.
    pub fn is_asleep(&self) -> bool {
        self.asleep.0.is_raised()
    }

    /// Whether any bit is set.
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.rung.0.load(Relaxed) != 0
    }

    /// Clears the bits, and gives those that were set.
    pub fn answer(&self) -> impl Iterator<Item = usize> + use<> {
        // Pairs with the release in `ring`.
        let mut bits = self.rung.0.swap(0, Acquire);
        std::iter::from_fn(move || {
            let bit = bits.trailing_zeros() as usize;
            bits &= bits.checked_sub(1)?;
            Some(bit)
        })
    }

    /// Says that the owner is going to sleep. It then asks [`Doorbell::is_rung`].
    pub fn sleep(&self) {
        self.asleep.0.raise();
    }

    /// Says that the owner polls again.
    pub fn wake(&self) {
        self.asleep.0.lower();
    }
}
