//! The receiving side of a ring.

use std::sync::atomic::Ordering::{Acquire, Release};

use ucs::volatile::VolatileSlice;

use super::prefetch::prefetch_for_read;
use super::{Corrupt, DATA, INLINE, LINE, MAX_MESSAGE, Ring, SLOTS, Stamp};

/// How many slots are consumed before they are given back.
const CREDIT_BATCH: u64 = SLOTS as u64 / 4;
/// The same for bytes of the data area, unless the ring runs empty first.
const DATA_BATCH: usize = DATA / 16;
/// How much of a long message is fetched at once, so that its payload does not wait for its header.
const PREFETCH: usize = 6 * LINE;

/// What a slot holds.
#[derive(Debug)]
pub enum Entry<'a> {
    /// A message, which a faulty writer can change while it is read.
    Message(VolatileSlice<'a>),
    /// The place of something that travels another way.
    Marker,
}

/// The private state of a ring's one reader.
#[derive(Debug)]
pub struct Reader {
    /// The number of entries read.
    position: u64,
    /// The position at which credit was last returned, and that at which it may be due.
    credited: u64,
    credit_due: u64,
    /// The bytes of the data area that have been read since.
    data_read: usize,
    /// The length of the last message that lay in its slot.
    last_inline: usize,
}

impl Default for Reader {
    fn default() -> Self {
        Self { position: 0, credited: 0, credit_due: CREDIT_BATCH, data_read: 0, last_inline: 1 }
    }
}

impl Reader {
    #[inline]
    fn stamp(&self, ring: &Ring) -> Stamp {
        // Pairs with the release in `Writer::publish`.
        Stamp::unpack(ring.slot(self.position).stamp.load(Acquire))
    }

    /// Whether [`Reader::read`] would give nothing.
    #[inline]
    pub fn is_empty(&self, ring: &Ring) -> bool {
        self.stamp(ring).lap == Stamp::lap_of(self.position).wrapping_sub(1)
    }

    /// The number of entries read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Consumes the next entry, if there is one.
    #[inline(always)]
    pub fn read<'a>(&'a mut self, ring: &'a Ring) -> Result<Option<Entry<'a>>, Corrupt> {
        let (position, mut bytes) = (self.position, ring.slot_bytes(self.position));
        // A message as long as the last may end in the slot's second line.
        prefetch_for_read(bytes.wrapping_add(self.last_inline).wrapping_sub(1));
        let Stamp { lap, length, offset } = self.stamp(ring);
        if lap != Stamp::lap_of(position) {
            let is_old = lap == Stamp::lap_of(position).wrapping_sub(1);
            return if is_old { Ok(None) } else { Err(Corrupt) };
        }
        if (1..=INLINE).contains(&length) {
            self.last_inline = length;
        } else if length == 0 {
            self.position = position + 1;
            return Ok(Some(Entry::Marker));
        } else if length <= MAX_MESSAGE && offset + length <= DATA {
            bytes = ring.data_bytes(offset);
            self.begin_long(bytes, length);
        } else {
            return Err(Corrupt);
        }
        self.position = position + 1;
        // SAFETY: the bytes lie in the ring, which is borrowed. So is `self`, which keeps credit from
        // going back, and so an honest writer from using them again.
        Ok(Some(Entry::Message(unsafe { VolatileSlice::new(bytes, length) })))
    }

    #[inline]
    fn begin_long(&mut self, bytes: *const u8, length: usize) {
        let lines = (0..length.min(PREFETCH)).step_by(LINE);
        lines.for_each(|at| prefetch_for_read(bytes.wrapping_add(at)));
        self.credit_due = self.position + 1;
        self.data_read += length;
        self.last_inline = 1;
    }

    /// Gives back what has been read, if that is enough to be worth it. True says that the writer
    /// must be told. What is held back never keeps the longest message out of an empty ring.
    #[inline(always)]
    pub fn return_credit(&mut self, ring: &Ring) -> bool {
        self.position >= self.credit_due && self.return_due_credit(ring)
    }

    #[cold]
    #[inline(never)]
    fn return_due_credit(&mut self, ring: &Ring) -> bool {
        let is_batch =
            self.position >= self.credited + CREDIT_BATCH || self.data_read >= DATA_BATCH;
        if !is_batch && !self.is_empty(ring) {
            return false;
        }
        (self.credited, self.credit_due) = (self.position, self.position + CREDIT_BATCH);
        self.data_read = 0;
        // Pairs with the acquire in `Writer::read_credit`.
        ring.credit.0.store(self.position, Release);
        ring.writer_away.0.take()
    }

    /// Asks to be told of the next entry, or gives false if there is one already.
    pub fn leave(&self, ring: &Ring) -> bool {
        ring.reader_away.0.raise();
        let empty = self.is_empty(ring);
        if !empty {
            ring.reader_away.0.lower();
        }
        empty
    }

    /// Whether the writer has answered [`Reader::leave`].
    pub fn was_called(&self, ring: &Ring) -> bool {
        !ring.reader_away.0.is_raised()
    }
}
