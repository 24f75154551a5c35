//! The sending side of a ring.

mod bursts;
mod stores;

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use bursts::{Bursts, DATA_AT_ONCE, SLOTS_AT_ONCE, touch_data, touch_slot};
use stores::Stores;
use ucs::bytes::{copy, copy_short};
use ucs::volatile::VolatileSlice;

use super::area::Area;
use super::prefetch::{prefetch_for_read, prefetch_for_write};
use super::{Corrupt, INLINE, LINE, MAX_MESSAGE, Ring, SLOTS, Stamp, is_wide};

/// How many slots ahead the writer takes cache lines back from the reader.
const PREFETCH: u64 = 16;
/// The same in bytes of the data area, at least.
const PREFETCH_DATA: usize = 1 << 10;
/// How much of that is taken once more when a request arrives.
const RETAKEN: usize = 512;
/// After this many messages with none the other way, they are a stream.
const STREAM_FROM: u64 = 4;
/// A payload of this length starts on a cache line, even though its header then takes another.
const ALIGN_FROM: usize = 512;

/// How a writer treats the caches. Each way is correct on any processor.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// It takes lines back from the reader by stores, and not by prefetches.
    pub takes_by_stores: bool,
    /// It sends long payloads past the caches while that is faster.
    pub may_pass_caches: bool,
}

/// The private state of a ring's one writer.
#[derive(Debug, Default)]
pub struct Writer {
    /// The number of entries written.
    position: u64,
    /// The credit when it was last read.
    credit: u64,
    /// Whether the last message took both lines of its slot.
    wide: bool,
    /// The position after a message that would answer the reader's last.
    after_reply: u64,
    /// The position after the last long message, and the size of its run.
    last_long: (u64, usize),
    area: Area,
    stores: Stores,
    /// Absent where prefetches do the job.
    bursts: Option<Bursts>,
}

impl Writer {
    pub fn new(manner: Manner) -> Self {
        let bursts = manner.takes_by_stores.then(Bursts::default);
        Self { stores: Stores::new(manner.may_pass_caches), bursts, ..Self::default() }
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
        let length = header.len() + payload.len();
        if !self.has_slot(ring)? {
            return Ok(false);
        }
        self.wide = is_wide(length);
        if length > INLINE {
            return self.write_long(ring, header, payload);
        }
        let bytes = ring.slot(self.position).bytes.get().cast::<u8>();
        // SAFETY: the two fit the slot, which the reader has given back.
        unsafe {
            copy_short(header, bytes);
            payload.copy_to(bytes.add(header.len()));
        }
        self.publish(ring, length, 0);
        self.take_slots_ahead(ring)?;
        Ok(true)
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
        // A reply is followed by a wait, in which taking the next lines back costs nothing. That needs
        // to know which they are, so a long one does not start again from the front.
        let is_short = payload.len() < stores::SHORTEST;
        let is_reply = self.position < self.after_reply && (is_short || self.stores.are_cached());
        let may_restart = !is_reply || size <= PREFETCH_DATA * 2;
        if (may_restart && self.area.would_spread(size)) || self.area.find(size).is_none() {
            self.read_credit(ring)?;
        }
        let Some(start) = self.area.find(size) else { return Ok(false) };
        self.area.occupy(self.position, start, size);
        let data = ring.data.get().cast::<u8>();
        // SAFETY: the run lies in the data area, holds the padded message, and is not in use.
        // The padding puts a long payload at the start of a line.
        unsafe {
            let bytes = data.add(start + padding);
            copy(header, bytes);
            match is_short {
                true => payload.copy_to(bytes.add(header.len())),
                false => self.stores.copy(payload, bytes.add(header.len())),
            }
        }
        self.publish(ring, length, start + padding);
        self.last_long = (self.position, size);
        self.take_slots_ahead(ring)?;
        if self.is_stream()
            && size <= DATA_AT_ONCE / 2
            && let Some(bursts) = &mut self.bursts
        {
            // SAFETY: the area says that this is free.
            unsafe { bursts.take_data(ring, self.area.free_after_end(), size) };
        } else if is_short || (is_reply && !self.stores.is_trial_next()) {
            // A run like this one, further on. Earlier calls have seen to what lies between.
            let ahead = PREFETCH_DATA.saturating_sub(size);
            self.take_data(ring, ahead..ahead + size);
        }
        Ok(true)
    }

    /// Writes a marker, which holds a place for something that travels another way. The caller has
    /// seen that [`Writer::has_slot`].
    pub fn mark(&mut self, ring: &Ring) {
        self.publish(ring, 0, 0);
    }

    #[inline]
    fn publish(&mut self, ring: &Ring, length: usize, offset: usize) {
        let stamp = Stamp { lap: Stamp::lap_of(self.position), length, offset };
        // Pairs with the acquire in `Reader::stamp`.
        ring.slot(self.position).stamp.store(stamp.pack(), Release);
        self.position += 1;
    }

    #[inline]
    fn is_stream(&self) -> bool {
        self.position > self.after_reply + STREAM_FROM
    }

    /// Sees to it that the slots of the coming messages are in this core's cache.
    #[inline]
    fn take_slots_ahead(&mut self, ring: &Ring) -> Result<(), Corrupt> {
        if let Some(bursts) = &self.bursts
            && self.is_stream()
        {
            if !bursts.has_slot(self.position) {
                self.take_slots_at_once(ring)?;
            }
        } else if self.position + PREFETCH < self.credit + SLOTS as u64 {
            match self.bursts {
                // SAFETY: the credit covers this slot.
                Some(_) => unsafe { touch_slot(ring, self.position + PREFETCH / 2, self.wide) },
                None => self.take_slot(ring, self.position + PREFETCH),
            }
        } else if self.position + PREFETCH == self.credit + SLOTS as u64 {
            prefetch_for_read(&ring.credit);
        }
        Ok(())
    }

    #[inline(never)]
    fn take_slots_at_once(&mut self, ring: &Ring) -> Result<(), Corrupt> {
        if self.credit + (SLOTS as u64) < self.position + SLOTS_AT_ONCE {
            self.read_credit(ring)?;
        }
        if let Some(bursts) = &mut self.bursts {
            // SAFETY: the credit covers these slots.
            unsafe {
                bursts.take_slots(ring, self.position..self.credit + SLOTS as u64, self.wide)
            };
        }
        Ok(())
    }

    #[inline]
    fn take_slot(&self, ring: &Ring, position: u64) {
        prefetch_for_write(ring.slot(position));
        if self.wide {
            prefetch_for_write(ring.second_line(position));
        }
    }

    /// Starts taking the next slot from the reader, which polls it. Done as a request
    /// arrives, that overlaps with making the reply.
    #[inline]
    pub fn prepare(&mut self, ring: &Ring) {
        self.after_reply = self.position + 1;
        // A store would hold up all that follow it, and the reader may take the line back meanwhile.
        self.take_slot(ring, self.position);
        let (after, size) = self.last_long;
        if after == self.position {
            // These were taken before, but the reader's processor has fetched ahead into them.
            self.take_data(ring, 0..size.min(RETAKEN));
        }
    }

    /// Starts taking the lines of the data area that lie at `distances` after the newest run.
    #[inline]
    fn take_data(&self, ring: &Ring, distances: Range<usize>) {
        let free = self.area.free_after_end();
        let lines = free.start + distances.start..free.end.min(free.start + distances.end);
        if self.bursts.is_some() {
            // SAFETY: the area says that these are free.
            return unsafe { touch_data(ring, lines) };
        }
        for at in lines.step_by(LINE) {
            prefetch_for_write(ring.data.get().cast::<u8>().wrapping_add(at));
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
        // Pairs with the release in `Reader::return_credit`.
        let credit = ring.credit.0.load(Acquire);
        if !(self.credit..=self.position).contains(&credit) {
            return Err(Corrupt);
        }
        // The slots that had not been given back when their turn came to be fetched.
        let ahead = |credit: u64| (self.position + PREFETCH + 1).min(credit + SLOTS as u64);
        (ahead(self.credit)..ahead(credit)).for_each(|slot| self.take_slot(ring, slot));
        self.credit = credit;
        self.area.release(credit);
        Ok(())
    }

    /// The data area, if it holds no message and was not written since the last call. Until the next
    /// write neither side looks at its bytes.
    pub fn idle_area(&mut self, ring: &Ring) -> Option<*mut [u8]> {
        let idle =
            self.area.is_used() && self.read_credit(ring).is_ok() && self.area.has_gone_idle();
        idle.then(|| ring.data.get() as *mut [u8])
    }

    /// Whether the reader must be told of what has just been written.
    #[inline]
    pub fn must_call_reader(&self, ring: &Ring) -> bool {
        ring.reader_away.0.take()
    }

    /// Whether that seems to be so. It takes no fence, so it can miss a reader that is just leaving.
    #[inline]
    pub fn reader_seems_away(&self, ring: &Ring) -> bool {
        ring.reader_away.0.seems_raised()
    }

    /// Asks to be told of the next credit, or gives false if `length` bytes can be written now.
    pub fn await_room(&mut self, ring: &Ring, length: usize) -> Result<bool, Corrupt> {
        ring.writer_away.0.raise();
        self.read_credit(ring)?;
        let padded = length.next_multiple_of(LINE) + LINE;
        Ok(!self.has_slot(ring)? || (length > INLINE && self.area.find(padded).is_none()))
    }
}
