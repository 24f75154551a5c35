//! A queue of messages from one writer to one reader, who need not trust each other.
//!
//! Each message takes one slot, whose stamp says that it is ready. A slot is two cache lines. A short
//! message needs only the first, so it costs one transfer between cores; after one that needs both,
//! each side fetches both at once. A longer one lies in the data area, and its slot says where.
//! The reader gives room back by publishing how many slots it has consumed: the credit.
//!
//! A writer that must not miss a reader's going to sleep needs a full fence after each message, which
//! makes it wait for one cache miss at a time. So a reader that keeps polling *waives* that fence, and
//! revokes the waiver before it stops.
//!
//! [`Ring`] is the memory that the two share, and starts as zeros. [`Writer`] and [`Reader`] hold
//! each side's private state. Nothing here makes a system call.

mod area;
mod flag;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod prefetch;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use flag::Flag;
pub use reader::{Entry, Polled, Reader};
use ucs::volatile::VolatileSlice;
use uct::{Error, ErrorKind};
pub use writer::Writer;

use crate::mapping::Shareable;

/// The longest message: 32 KiB of payload and a header.
pub const MAX_MESSAGE: usize = (32 << 10) + LINE;
/// The number of entries that a ring holds. Their pages stay resident, for idle peers too.
pub const SLOTS: usize = 128;

const LINE: usize = 64;
/// The longest message that lies in its slot.
const INLINE: usize = 2 * LINE - size_of::<AtomicU64>();
/// The size of what comes before the data area.
const HEAD: usize = 4 * size_of::<Apart<u64>>() + SLOTS * size_of::<Slot>();
/// Room for eight of the longest messages, however they are aligned. It ends with a page, so that an
/// idle ring can give all but its first bytes back.
const DATA: usize = (HEAD + 8 * (MAX_MESSAGE + LINE)).next_multiple_of(4096) - HEAD;

/// The memory of a ring.
#[repr(C)]
pub struct Ring {
    slots: [Slot; SLOTS],
    credit: Apart<AtomicU64>,
    /// Raised by a reader that has stopped polling.
    reader_away: Apart<Flag>,
    /// Not 0 while the reader polls, so that the writer need not look at `reader_away`.
    fence_waived: Apart<AtomicU32>,
    /// Raised by a writer that sleeps until there is room.
    writer_away: Apart<Flag>,
    data: UnsafeCell<[u8; DATA]>,
}

// SAFETY: the stamps and the credit give each plain byte to one side at a time.
unsafe impl Sync for Ring {}
// SAFETY: it holds only integers, in atomics and cells.
unsafe impl Shareable for Ring {}

impl Ring {
    #[inline]
    fn slot(&self, position: u64) -> &Slot {
        &self.slots[position as usize % SLOTS]
    }

    #[inline]
    fn slot_bytes(&self, position: u64) -> *mut u8 {
        self.slot(position).bytes.get().cast()
    }

    /// Where a message of `length` bytes would end in its slot.
    #[inline]
    fn last_byte(&self, position: u64, length: usize) -> *const u8 {
        self.slot_bytes(position).wrapping_add(length).wrapping_sub(1)
    }

    #[inline]
    fn data_bytes(&self, offset: usize) -> *mut u8 {
        self.data.get().cast::<u8>().wrapping_add(offset)
    }
}

/// Keeps a value clear of its neighbours: processors fetch cache lines in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C, align(128))]
struct Slot {
    stamp: AtomicU64,
    bytes: UnsafeCell<[u8; INLINE]>,
}

/// All that describes an entry, in one word so that the reader checks the very value that it uses.
///
/// | Bits | Hold |
/// |---|---|
/// | 48 to 63 | the entry's position plus one |
/// | 24 to 47 | where a message longer than [`INLINE`] starts in the data area, or else 0 |
/// | 0 to 23 | the length of the message, or 0 for a marker |
#[derive(Clone, Copy)]
struct Stamp(u64);

impl Stamp {
    const FIELD: u64 = (1 << 24) - 1;

    #[inline]
    fn new(position: u64, length: usize, offset: usize) -> Self {
        Self(position.wrapping_add(1) << 48 | (offset as u64) << 24 | length as u64)
    }

    /// The length of the entry at `position`, if this is its stamp and it is a message in its slot.
    #[inline]
    fn inline_length(self, position: u64) -> Option<usize> {
        let length = self.0 ^ Self::new(position, 0, 0).0;
        (1..=INLINE as u64).contains(&length).then_some(length as usize)
    }

    /// Whether this is the stamp of the entry at `position`.
    #[inline]
    fn is_of(self, position: u64) -> bool {
        (self.0 ^ Self::new(position, 0, 0).0) >> 48 == 0
    }

    /// Whether this is what a slot holds until the entry at `position` is written.
    #[inline]
    fn is_before(self, position: u64) -> bool {
        self.is_of(position.wrapping_sub(SLOTS as u64)) || (position < SLOTS as u64 && self.0 == 0)
    }

    #[inline]
    fn length(self) -> usize {
        (self.0 & Self::FIELD) as usize
    }

    #[inline]
    fn offset(self) -> usize {
        (self.0 >> 24 & Self::FIELD) as usize
    }
}

const _: () = assert!(DATA as u64 <= Stamp::FIELD);

/// The other side wrote something that no correct peer writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

impl From<Corrupt> for Error {
    #[cold]
    fn from(_: Corrupt) -> Self {
        Self::new(ErrorKind::Invalid, "the peer corrupted the connection's shared memory")
    }
}

/// The bytes of a short send's header.
#[inline(always)]
pub fn header_bytes(header: [u64; 2]) -> [u8; 16] {
    // SAFETY: the two are of one size, and any bytes are valid.
    unsafe { std::mem::transmute(header) }
}

/// The length of a message, if a ring carries it.
#[inline]
pub fn message_length(header: &[u8], payload: VolatileSlice<'_>) -> uct::Result<usize> {
    #[cold]
    fn refuse(length: usize) -> Error {
        let reason = format!("a message holds 1 to {MAX_MESSAGE} bytes, not {length}");
        Error::new(ErrorKind::Invalid, reason)
    }
    let length = header.len() + payload.len();
    if (1..=MAX_MESSAGE).contains(&length) { Ok(length) } else { Err(refuse(length)) }
}
