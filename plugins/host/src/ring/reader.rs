//! The receiving side of a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ucs::volatile::VolatileSlice;

use super::prefetch::prefetch_for_read;
use super::{Corrupt, DATA, INLINE, LINE, MAX_MESSAGE, Ring, SLOTS, Stamp, is_wide};

/// How many slots are consumed before they are given back.
const CREDIT_BATCH: u64 = SLOTS as u64 / 4;
/// The same for bytes of the data area, unless the ring runs empty first.
const DATA_BATCH: usize = DATA / 16;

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
    /// Whether the last message took both lines of its slot.
    wide: bool,
}

impl Default for Reader {
    fn default() -> Self {
        Self { position: 0, credited: 0, credit_due: CREDIT_BATCH, data_read: 0, wide: false }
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

    /// Starts fetching the slot that lies `ahead` of the next.
    #[inline]
    pub fn fetch_slot(&self, ring: &Ring, ahead: u64) {
        prefetch_for_read(ring.slot(self.position + ahead));
        self.fetch_second_line(ring, ahead);
    }

    /// Starts fetching that slot's second line, if a message like the last would use it.
    #[inline]
    pub fn fetch_second_line(&self, ring: &Ring, ahead: u64) {
        if self.wide {
            prefetch_for_read(ring.second_line(self.position + ahead));
        }
    }

    /// Starts fetching the bytes of the long message that lies `ahead` of the next, if that is one.
    #[inline(never)]
    pub fn fetch_message(&self, ring: &Ring, ahead: u64) {
        let stamp = Stamp::unpack(ring.slot(self.position + ahead).stamp.load(Relaxed));
        if stamp.length > INLINE {
            let lines =
                stamp.offset / LINE * LINE..DATA.min(stamp.offset + stamp.length.min(MAX_MESSAGE));
            lines
                .step_by(LINE)
                .for_each(|at| prefetch_for_read(ring.data.get().cast::<u8>().wrapping_add(at)));
        }
    }

    /// Whether more than `entries` seem to be waiting. It is a hint, which orders nothing.
    pub fn is_behind_by(&self, ring: &Ring, entries: u64) -> bool {
        let position = self.position + entries;
        Stamp::unpack(ring.slot(position).stamp.load(Relaxed)).lap == Stamp::lap_of(position)
    }

    /// Consumes the next entry, if there is one.
    #[inline]
    pub fn read<'a>(&'a mut self, ring: &'a Ring) -> Result<Option<Entry<'a>>, Corrupt> {
        let Stamp { lap, length, offset } = self.stamp(ring);
        match Stamp::lap_of(self.position).wrapping_sub(lap) {
            0 => {}
            1 => return Ok(None),
            _ => return Err(Corrupt),
        }
        let bytes = if length <= INLINE {
            ring.slot(self.position).bytes.get().cast::<u8>()
        } else if length <= MAX_MESSAGE && offset + length <= DATA {
            self.credit_due = self.position + 1;
            self.data_read += length;
            ring.data.get().cast::<u8>().wrapping_add(offset)
        } else {
            return Err(Corrupt);
        };
        self.position += 1;
        self.wide = is_wide(length);
        // SAFETY: the bytes lie in the ring, which is borrowed. So is `self`, which keeps credit from
        // going back, and so an honest writer from using them again.
        let message = unsafe { VolatileSlice::new(bytes, length) };
        Ok(Some(if length == 0 { Entry::Marker } else { Entry::Message(message) }))
    }

    /// Gives back what has been read, if that is enough to be worth it. True says that the writer
    /// must be told. What is held back never keeps the longest message out of an empty ring.
    #[inline]
    pub fn return_credit(&mut self, ring: &Ring) -> bool {
        if self.position < self.credit_due
            || (self.position < self.credited + CREDIT_BATCH
                && self.data_read < DATA_BATCH
                && !self.is_empty(ring))
        {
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
