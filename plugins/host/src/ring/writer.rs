//! The sending side of a ring.
//!
//! The reader's core keeps a copy of each line that it has read, so the first store to a line waits
//! for that core. Such waits overlap only if the stores follow each other directly, and some
//! processors ignore a prefetch for writing. So the writer *claims* lines before it fills them: it
//! stores one byte to each, several lines at a time.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use ucs::bytes::{copy, copy_past_caches, copy_short};
use ucs::volatile::VolatileSlice;

use super::area::Area;
use super::prefetch::prefetch_for_write;
use super::{Corrupt, INLINE, LINE, MAX_MESSAGE, NARROW, Ring, SLOTS, Stamp, header_bytes};

/// How many slots are claimed at a time.
const SLOT_CLAIM: u64 = 16;
/// A payload of this length starts on a cache line, even though its header then takes another.
const ALIGN_FROM: usize = 512;
/// After a payload of such a length, the lines for the next few are claimed together.
const CLAIM_AHEAD_AFTER: Range<usize> = 512..DATA_CLAIM / 2 + 1;
const DATA_CLAIM: usize = 4 << 10;
/// A payload of this length goes past the caches: the first if others wait before it, and the second
/// always. Memory then has the bandwidth of a shared cache, and several times that between cores
/// that share none. It only takes longer for the first line.
const UNCACHED_IN_A_QUEUE: usize = 4 << 10;
const UNCACHED: usize = 16 << 10;

/// The private state of a ring's one writer.
#[derive(Debug, Default)]
pub struct Writer {
    /// The number of entries written.
    position: u64,
    /// The slots before this position are free and claimed.
    claimed: u64,
    /// The length of the last message that lay in its slot.
    last_inline: usize,
    /// The position when the other side last sent a message.
    answered: u64,
    /// The credit when it was last read.
    credit: u64,
    area: Area,
    /// The part of the data area that was last claimed ahead of its use.
    claimed_data: Range<usize>,
    /// Whether long messages were unread when the credit was last read.
    has_queue: bool,
    /// Whether the reader runs on the writer's thread, so that the data stays in one cache.
    is_own_reader: bool,
}

impl Writer {
    /// A writer whose reader runs on the same thread.
    pub fn to_itself() -> Self {
        Self { is_own_reader: true, ..Self::default() }
    }

    /// Writes a message if it fits a slot and one is claimed. Otherwise it takes [`Writer::write`].
    #[inline(always)]
    pub fn write_short(
        &mut self,
        ring: &Ring,
        header: [u64; 2],
        payload: VolatileSlice<'_>,
    ) -> bool {
        let fits = payload.len() <= INLINE - size_of_val(&header) && self.position < self.claimed;
        if fits {
            // SAFETY: that was just checked.
            unsafe { self.write_inline(ring, &header_bytes(header), payload) };
        }
        fits
    }

    /// Makes [`Writer::write_short`] refuse every message, until the next [`Writer::write`].
    pub fn stop_short_writes(&mut self) {
        self.claimed = 0;
    }

    /// Writes a message of 1 to [`MAX_MESSAGE`] bytes, or gives false for lack of room.
    #[inline]
    pub fn write<'a>(
        &mut self,
        ring: &Ring,
        header: &[u8],
        payload: impl Into<VolatileSlice<'a>>,
    ) -> Result<bool, Corrupt> {
        let payload = payload.into();
        if !self.has_slot(ring)? {
            return Ok(false);
        }
        if header.len() + payload.len() > INLINE {
            return self.write_long(ring, header, payload);
        }
        // SAFETY: the slot is free, and the message fits it.
        unsafe { self.write_inline(ring, header, payload) };
        Ok(true)
    }

    /// # Safety
    /// The next slot is free, and the message has at most [`INLINE`] bytes.
    #[inline(always)]
    unsafe fn write_inline(&mut self, ring: &Ring, header: &[u8], payload: VolatileSlice<'_>) {
        let (bytes, length) = (ring.slot_bytes(self.position), header.len() + payload.len());
        self.last_inline = length;
        // SAFETY: by this function's contract.
        unsafe {
            copy_short(header, bytes);
            payload.copy_to(bytes.add(header.len()));
        }
        self.publish(ring, length, 0);
    }

    #[inline(never)]
    fn write_long(
        &mut self,
        ring: &Ring,
        header: &[u8],
        payload: VolatileSlice<'_>,
    ) -> Result<bool, Corrupt> {
        let length = header.len() + payload.len();
        assert!(length <= MAX_MESSAGE);
        let padding =
            if payload.len() < ALIGN_FROM { 0 } else { header.len().wrapping_neg() % LINE };
        let size = (padding + length).next_multiple_of(LINE);
        if self.area.would_spread(size) || self.area.find(size).is_none() {
            self.read_credit(ring)?;
        }
        let Some(start) = self.area.find(size) else { return Ok(false) };
        self.area.occupy(self.position, start, size);

        let uncached_from = if self.has_queue { UNCACHED_IN_A_QUEUE } else { UNCACHED };
        let is_uncached = payload.len() >= uncached_from && !self.is_own_reader;
        // SAFETY: the run lies in the data area, holds the padded message, and was not in use.
        unsafe {
            let bytes = ring.data_bytes(start + padding);
            if is_uncached {
                copy(header, bytes);
                copy_past_caches(payload.as_ptr(), bytes.add(header.len()), payload.len());
            } else {
                self.claim_data(ring, start..start + size);
                copy(header, bytes);
                payload.copy_to(bytes.add(header.len()));
            }
        }
        self.last_inline = 0;
        self.publish(ring, length, start + padding);

        let free = self.area.free_after_end();
        if CLAIM_AHEAD_AFTER.contains(&payload.len()) && !self.is_claimed(free.start, size) {
            self.claimed_data = free.start..free.end.min(free.start + DATA_CLAIM + 4 * LINE);
            // SAFETY: the area says that this part is free.
            unsafe { self.claim_data(ring, self.claimed_data.clone()) };
        }
        Ok(true)
    }

    fn is_claimed(&self, start: usize, size: usize) -> bool {
        self.claimed_data.start <= start && start + size <= self.claimed_data.end
    }

    /// # Safety
    /// `lines` is a part of the data area that holds no message.
    #[inline]
    unsafe fn claim_data(&self, ring: &Ring, lines: Range<usize>) {
        if !self.is_own_reader {
            // SAFETY: by this function's contract.
            lines.step_by(LINE).for_each(|at| unsafe { ring.data_bytes(at).write_volatile(0) });
        }
    }

    /// Writes a marker, which holds a place for something that travels another way. The caller has
    /// seen that [`Writer::has_slot`].
    pub fn mark(&mut self, ring: &Ring) {
        self.publish(ring, 0, 0);
    }

    #[inline(always)]
    fn publish(&mut self, ring: &Ring, length: usize, offset: usize) {
        let position = self.position;
        let stamp = Stamp { lap: Stamp::lap_of(position), length, offset };
        // Pairs with the acquire in `Reader::stamp`.
        ring.slot(position).stamp.store(stamp.pack(), Release);
        self.position = position + 1;
        if position + 1 >= self.claimed {
            self.claim_slots(ring);
        }
    }

    /// Claims the next slots, as far as they are free. This follows a message, so it delays none
    /// that waits for a reply.
    #[cold]
    #[inline(never)]
    fn claim_slots(&mut self, ring: &Ring) {
        let wanted = self.position + SLOT_CLAIM;
        if wanted > self.credit + SLOTS as u64 {
            // Corrupt credit is not taken, and `has_slot` reports it once the slots run out.
            let _ = self.read_credit(ring);
        }
        self.claimed = wanted.min(self.credit + SLOTS as u64);
        let is_wide = self.last_inline > NARROW;
        for position in self.position..self.claimed {
            let bytes = ring.slot_bytes(position);
            // SAFETY: the reader has given the slot back, and both bytes lie in it.
            unsafe {
                bytes.write_volatile(0);
                if is_wide {
                    bytes.add(LINE).write_volatile(0);
                }
            }
        }
    }

    /// Notes that a message has come the other way. If this side spoke last, a reply is likely, and
    /// this starts taking its slot from the reader, which polls it. That overlaps with making the reply.
    #[inline(always)]
    pub fn prepare_reply(&mut self, ring: &Ring) {
        if self.answered != self.position {
            self.answered = self.position;
            prefetch_for_write(ring.slot(self.position));
        }
    }

    /// Whether there is room for a marker or a short message.
    #[inline]
    pub fn has_slot(&mut self, ring: &Ring) -> Result<bool, Corrupt> {
        if self.position - self.credit == SLOTS as u64 {
            self.read_credit(ring)?;
        }
        Ok(self.position - self.credit < SLOTS as u64)
    }

    #[inline(never)]
    fn read_credit(&mut self, ring: &Ring) -> Result<(), Corrupt> {
        // Pairs with the release in `Reader::return_due_credit`.
        let credit = ring.credit.0.load(Acquire);
        if !(self.credit..=self.position).contains(&credit) {
            return Err(Corrupt);
        }
        self.credit = credit;
        self.area.release(credit);
        self.has_queue = !self.area.is_empty();
        Ok(())
    }

    /// The number of entries that the reader has given back.
    pub fn consumed(&mut self, ring: &Ring) -> u64 {
        let _ = self.read_credit(ring);
        self.credit
    }

    /// The data area, if it holds no message and was not written since the last call. Until the next
    /// write neither side looks at its bytes.
    pub fn idle_area(&mut self, ring: &Ring) -> Option<*mut [u8]> {
        let idle =
            self.area.is_used() && self.read_credit(ring).is_ok() && self.area.has_gone_idle();
        idle.then(|| ring.data.get() as *mut [u8])
    }

    /// Whether the reader must be told of what has just been written.
    #[inline(always)]
    pub fn must_call_reader(&self, ring: &Ring) -> bool {
        ring.reader_away.0.take()
    }

    /// Asks to be told of the next credit, or gives false if `length` bytes can be written now.
    pub fn await_room(&mut self, ring: &Ring, length: usize) -> Result<bool, Corrupt> {
        ring.writer_away.0.raise();
        self.read_credit(ring)?;
        let padded = length.next_multiple_of(LINE) + LINE;
        Ok(!self.has_slot(ring)? || (length > INLINE && self.area.find(padded).is_none()))
    }
}
