//! Atomic operations on a peer's host memory.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::{Error, Result};
use ucp_proto::wire::heads;

/// An atomic operation on a `u32` or a `u64` in a host [`Region`](crate::Region), at an address that
/// is a multiple of its size.
///
/// A CPU carries out each one, the initiator's through a mapping or else the target's. So they are
/// atomic among all peers, whatever their transports, and with the target's own atomics. A region
/// can choose [`Access::NicAtomics`](crate::Access::NicAtomics) instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// Adds, wrapping round.
    Add(T),
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
    /// Stores the value.
    Swap(T),
    /// Stores `new` if the word holds `expected`.
    CompareSwap {
        /// What the word must hold.
        expected: T,
        /// What to store.
        new: T,
    },
}

/// `u32` or `u64`. No other type can implement it.
pub trait Word: Copy + Into<u64> + crate::Output<()> {}

impl Word for u32 {}
impl Word for u64 {}

impl<T: Word> Atomic<T> {
    pub(crate) fn encode(self, region: u64, offset: usize) -> heads::Atomic {
        let (operation, operand, expected) = match self {
            Self::Add(operand) => (0, operand, operand),
            Self::And(operand) => (1, operand, operand),
            Self::Or(operand) => (2, operand, operand),
            Self::Xor(operand) => (3, operand, operand),
            Self::Swap(operand) => (4, operand, operand),
            Self::CompareSwap { expected, new } => (5, new, expected),
        };
        heads::Atomic {
            region,
            offset,
            operand: operand.into(),
            expected: expected.into(),
            operation,
            width: size_of::<T>() as u32,
        }
    }
}

/// Carries out `atomic` on the word at `address`, and returns what it held before.
///
/// # Safety
/// `address` is live host memory of `atomic.width` bytes, to which no reference exists.
pub(crate) unsafe fn apply(atomic: &heads::Atomic, address: usize) -> Result<u64> {
    macro_rules! on {
        ($word:ty, $integer:ty) => {{
            // SAFETY: the caller vouches for the memory, and its alignment was checked.
            let word = unsafe { <$word>::from_ptr(address as *mut $integer) };
            let (operand, expected) = (atomic.operand as $integer, atomic.expected as $integer);
            u64::from(match atomic.operation {
                0 => word.fetch_add(operand, SeqCst),
                1 => word.fetch_and(operand, SeqCst),
                2 => word.fetch_or(operand, SeqCst),
                3 => word.fetch_xor(operand, SeqCst),
                4 => word.swap(operand, SeqCst),
                5 => word
                    .compare_exchange(expected, operand, SeqCst, SeqCst)
                    .unwrap_or_else(|held| held),
                _ => return Err(Error::invalid("the peer knows no such atomic operation")),
            })
        }};
    }
    match atomic.width {
        4 if address.is_multiple_of(4) => Ok(on!(AtomicU32, u32)),
        8 if address.is_multiple_of(8) => Ok(on!(AtomicU64, u64)),
        width => Err(Error::invalid(format!(
            "an atomic of {width} bytes at offset {} is not aligned",
            atomic.offset
        ))),
    }
}

pub(crate) fn is_add(atomic: &heads::Atomic) -> bool {
    atomic.operation == 0
}

/// What a word that holds `held` holds after `atomic`, before it is cut to its width.
pub(crate) fn result(atomic: &heads::Atomic, held: u64) -> u64 {
    let mut word = held;
    // SAFETY: the word is a local, of the width given.
    let applied =
        unsafe { apply(&heads::Atomic { width: 8, ..*atomic }, (&raw mut word) as usize) };
    applied.map_or(held, |_| word)
}

pub(crate) fn needs_host_memory() -> Error {
    Error::new(crate::ErrorKind::Unsupported, "atomics need a region in host memory")
}
