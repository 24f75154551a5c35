//! The receiving side of a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use ucs::volatile::VolatileSlice;

use super::prefetch::prefetch_for_read;
use super::{Corrupt, DATA, LINE, MAX_MESSAGE, Ring, SLOTS, Stamp};

/// How many slots are consumed before they are given back.
const CREDIT_BATCH: u64 = SLOTS as u64 / 4;
/// The same for bytes of the data area, unless the ring runs empty first.
const DATA_BATCH: usize = DATA / 16;
/// How many entries are read with no [`Reader::leave`] before the writer's fence is waived.
const WAIVE_AFTER: u64 = 32;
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

/// What [`Reader::poll`] has found.
#[derive(Debug)]
pub enum Polled<'a> {
    /// No entry.
    Nothing,
    /// A message, as in [`Entry::Message`].
    Message(VolatileSlice<'a>),
    /// Work for [`Reader::return_credit`] and [`Reader::read`].
    Other,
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
    /// The position from which the writer's fence may be waived, or `None` while it is.
    waive_from: Option<u64>,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            position: 0,
            credited: 0,
            credit_due: CREDIT_BATCH,
            data_read: 0,
            last_inline: 0,
            waive_from: Some(WAIVE_AFTER),
        }
    }
}

impl Reader {
    #[inline]
    fn stamp(&self, ring: &Ring) -> Stamp {
        // Pairs with the release in `Writer::publish`.
        Stamp(ring.slot(self.position).stamp.load(Acquire))
    }

    /// Whether [`Reader::read`] would give nothing.
    #[inline]
    pub fn is_empty(&self, ring: &Ring) -> bool {
        self.stamp(ring).is_before(self.position)
    }

    /// Whether the next slot's stamp is neither the old one nor the new one.
    pub fn is_corrupt(&self, ring: &Ring) -> bool {
        let stamp = self.stamp(ring);
        !stamp.is_of(self.position) && !stamp.is_before(self.position)
    }

    /// The number of entries read.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Takes the next entry if it is a message in its slot, and no credit is due before it. This
    /// is all that most polls need. It does not tell an empty ring from one with a corrupt stamp.
    #[inline(always)]
    pub fn poll<'a>(&'a mut self, ring: &'a Ring) -> Polled<'a> {
        let position = self.position;
        if position >= self.credit_due {
            return Polled::Other;
        }
        // A message as long as the last may end in the slot's second line.
        prefetch_for_read(ring.last_byte(position, self.last_inline));
        let stamp = self.stamp(ring);
        match stamp.inline_length(position) {
            Some(length) => {
                self.last_inline = length;
                self.position = position + 1;
                // SAFETY: as in `read`.
                Polled::Message(unsafe { VolatileSlice::new(ring.slot_bytes(position), length) })
            }
            None if stamp.is_of(position) => Polled::Other,
            None => Polled::Nothing,
        }
    }

    /// Whether the next entry has been written.
    #[inline(always)]
    pub fn has_entry(&self, ring: &Ring) -> bool {
        self.stamp(ring).is_of(self.position)
    }

    /// Consumes the next entry, if there is one.
    #[inline(always)]
    pub fn read<'a>(&'a mut self, ring: &'a Ring) -> Result<Option<Entry<'a>>, Corrupt> {
        let (position, mut bytes) = (self.position, ring.slot_bytes(self.position));
        prefetch_for_read(ring.last_byte(position, self.last_inline));
        let stamp = self.stamp(ring);
        let length = if let Some(length) = stamp.inline_length(position) {
            self.last_inline = length;
            length
        } else if !stamp.is_of(position) {
            return if stamp.is_before(position) { Ok(None) } else { Err(Corrupt) };
        } else if stamp.length() == 0 {
            self.position = position + 1;
            return Ok(Some(Entry::Marker));
        } else if stamp.length() <= MAX_MESSAGE && stamp.offset() + stamp.length() <= DATA {
            bytes = ring.data_bytes(stamp.offset());
            self.begin_long(bytes, stamp.length());
            stamp.length()
        } else {
            return Err(Corrupt);
        };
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
        self.last_inline = 0;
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
        if self.waive_from.take_if(|from| *from <= self.position).is_some() {
            ring.fence_waived.0.store(1, Relaxed);
        }
        // Pairs with the acquire in `Writer::read_credit`.
        ring.credit.0.store(self.position, Release);
        ring.writer_away.0.take()
    }

    /// Has the writer fence its messages again, and gives true if that was waived. An entry that it
    /// wrote just before may then still be in its core's store buffer, so that [`Reader::leave`]
    /// neither sees that entry nor is told of it. The caller must look again after a while.
    pub fn revoke_waiver(&mut self, ring: &Ring) -> bool {
        let was_waived = self.waive_from.replace(self.position + WAIVE_AFTER).is_none();
        if was_waived {
            // A locked instruction, so that the writer can see it when the caller starts its wait.
            ring.fence_waived.0.swap(0, SeqCst);
        }
        was_waived
    }

    /// Asks to be told of the next entry, or gives false if there is one already. This follows
    /// [`Reader::revoke_waiver`].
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
