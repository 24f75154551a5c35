//! A queue of messages from one writer to one reader, who need not trust each other.
//!
//! Each message takes one slot, whose stamp says that it is ready. A slot is two cache lines. A short
//! message needs only the first, so it costs one transfer between cores; after one that needs both,
//! each side fetches both at once. A longer one lies in the data area, and its slot says where.
//! The reader gives room back by publishing how many slots it has consumed: the credit.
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
use std::sync::atomic::AtomicU64;

pub use flag::Flag;
pub use reader::{Entry, Reader};
use ucs::volatile::VolatileSlice;
use uct::{Error, ErrorKind};
pub use writer::Writer;

use crate::mapping::Shareable;

/// The longest message: 32 KiB of payload and a header.
pub const MAX_MESSAGE: usize = (32 << 10) + LINE;
/// The number of entries that a ring holds. Their pages stay resident, for idle peers too.
pub const SLOTS: usize = 128;

const LINE: usize = 64;
/// The longest message that lies in its slot's first line, and the longest that lies in its slot.
const NARROW: usize = LINE - size_of::<AtomicU64>();
const INLINE: usize = NARROW + LINE;
/// The size of what comes before the data area.
const HEAD: usize = 3 * size_of::<Apart<u64>>() + SLOTS * size_of::<Slot>();
/// Room for eight of the longest messages, however they are aligned. It ends with a page, so that an
/// idle ring can give all but its first bytes back.
const DATA: usize = (HEAD + 8 * (MAX_MESSAGE + LINE)).next_multiple_of(4096) - HEAD;

/// The memory of a ring.
#[repr(C)]
pub struct Ring {
    credit: Apart<AtomicU64>,
    /// Raised by a reader that has stopped polling.
    reader_away: Apart<Flag>,
    /// Raised by a writer that sleeps until there is room.
    writer_away: Apart<Flag>,
    slots: [Slot; SLOTS],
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
#[derive(Clone, Copy)]
struct Stamp {
    /// The trip round the ring on which the slot was last written; 0 before the first.
    lap: u16,
    /// The length of the message, or 0 for a marker.
    length: usize,
    /// Where a message longer than [`INLINE`] starts in the data area.
    offset: usize,
}

impl Stamp {
    const FIELD: u64 = (1 << 24) - 1;

    #[inline]
    fn lap_of(position: u64) -> u16 {
        (position / SLOTS as u64 + 1) as u16
    }

    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.lap) | (self.length as u64) << 16 | (self.offset as u64) << 40
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        let length = (word >> 16 & Self::FIELD) as usize;
        Self { lap: word as u16, length, offset: (word >> 40) as usize }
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
