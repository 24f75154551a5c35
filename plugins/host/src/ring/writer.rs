//! The sending side of a ring.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use ucs::bytes::{copy, copy_short};
use ucs::volatile::VolatileSlice;

use super::area::Area;
use super::prefetch::prefetch_for_write;
use super::{Corrupt, INLINE, LINE, MAX_MESSAGE, Ring, SLOTS, Stamp, header_bytes};

/// A payload of this length starts on a cache line, even though its header then takes another.
const ALIGN_FROM: usize = 512;
/// After a payload of such a length, the lines for the next are fetched. Shorter ones gain nothing,
/// and longer ones are served by the processor's own prefetching.
const PREFETCH_AFTER: Range<usize> = 512..2049;

/// The private state of a ring's one writer.
#[derive(Debug, Default)]
pub struct Writer {
    /// The number of entries written.
    position: u64,
    /// [`Writer::write_short`] may fill the slots before this position.
    short_limit: u64,
    /// The length of the last message that lay in its slot.
    last_inline: usize,
    /// The position when the other side last sent a message.
    answered: u64,
    /// The credit when it was last read.
    credit: u64,
    area: Area,
}

impl Writer {
    /// Writes a message if it fits a slot and one is known to be free. False says to try
    /// [`Writer::write`].
    #[inline(always)]
    pub fn write_short(
        &mut self,
        ring: &Ring,
        header: [u64; 2],
        payload: VolatileSlice<'_>,
    ) -> bool {
        let fits =
            payload.len() <= INLINE - size_of_val(&header) && self.position < self.short_limit;
        if fits {
            // SAFETY: that was just checked.
            unsafe { self.write_inline(ring, &header_bytes(header), payload) };
        }
        fits
    }

    /// Makes [`Writer::write_short`] refuse every message, until the next [`Writer::write`].
    pub fn stop_short_writes(&mut self) {
        self.short_limit = 0;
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
        self.short_limit = self.credit + SLOTS as u64;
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
        let position = self.position;
        self.last_inline = length;
        // SAFETY: by this function's contract.
        unsafe {
            copy_short(header, bytes);
            payload.copy_to(bytes.add(header.len()));
        }
        self.publish(ring, position, length, 0);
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

        // SAFETY: the run lies in the data area, holds the padded message, and was not in use.
        unsafe {
            let bytes = ring.data_bytes(start + padding);
            copy(header, bytes);
            payload.copy_to(bytes.add(header.len()));
        }
        self.last_inline = 0;
        self.publish(ring, self.position, length, start + padding);
        if PREFETCH_AFTER.contains(&payload.len()) {
            let lines = self.area.free_after_end().take(size).step_by(LINE);
            lines.for_each(|at| prefetch_for_write(ring.data_bytes(at)));
        }
        Ok(true)
    }

    /// Writes a marker, which holds a place for something that travels another way. The caller has
    /// seen that [`Writer::has_slot`].
    pub fn mark(&mut self, ring: &Ring) {
        self.publish(ring, self.position, 0, 0);
    }

    #[inline(always)]
    fn publish(&mut self, ring: &Ring, position: u64, length: usize, offset: usize) {
        // Pairs with the acquire in `Reader::stamp`.
        ring.slot(position).stamp.store(Stamp::new(position, length, offset).0, Release);
        self.position = position + 1;
    }

    /// Notes that a message has come the other way. If this side spoke last, a reply is likely, and
    /// this starts taking its slot from the reader, which polls it. That overlaps with making the reply.
    #[inline(always)]
    pub fn prepare_reply(&mut self, ring: &Ring) {
        if self.answered != self.position {
            self.answered = self.position;
            prefetch_for_write(ring.slot(self.position));
            prefetch_for_write(ring.last_byte(self.position, self.last_inline));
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
        // The entry must be on its way before the waiver is read: see `Reader::revoke_waiver`.
        compiler_fence(SeqCst);
        ring.fence_waived.0.load(Relaxed) == 0 && ring.reader_away.0.take()
    }

    /// Asks to be told of the next credit, or gives false if `length` bytes can be written now.
    pub fn await_room(&mut self, ring: &Ring, length: usize) -> Result<bool, Corrupt> {
        ring.writer_away.0.raise();
        self.read_credit(ring)?;
        let padded = length.next_multiple_of(LINE) + LINE;
        Ok(!self.has_slot(ring)? || (length > INLINE && self.area.find(padded).is_none()))
    }
}
