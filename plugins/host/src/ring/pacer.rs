//! Keeping a reader well behind a writer that streams.

use std::time::{Duration, Instant};

use super::{INLINE, Reader, Ring};

/// The most entries, and about the most bytes, that arrive between looks at the writer's lead.
const STRETCH: u32 = 48;
const STRETCH_BYTES: usize = 32 << 10;
/// With fewer messages to a stretch, they are so long that their slots do not matter.
const SHORTEST_STRETCH: u32 = 8;
/// About the time that a writer takes for a stretch and the look ahead.
const HEAD_START: Duration = Duration::from_micros(3);
/// A slower writer gets up to this many of those, while it adds this many entries in each.
const MOST_HEAD_STARTS: u32 = 4;
const LEAST_GAIN: u32 = 4;
/// A stream whose stretches take longer is held up by something else than cache lines.
const SLOWEST_STRETCH: Duration = Duration::from_micros(60);

/// A reader that is close behind takes each cache line away while the writer needs it, and both then
/// wait for every line in turn. So the reader of a fast stream lets the writer gain a lead, and
/// fetches ahead only what is written. Requests and replies are no stream, and are never delayed.
#[derive(Debug, Default)]
pub struct Pacer {
    /// The entries left of this stretch, or 0 if this side spoke last.
    left: u32,
    /// How far ahead slots are fetched: 0 unless all those of this stretch are known to be written.
    ahead: u32,
    stretch_began: Option<Instant>,
}

impl Pacer {
    /// Notes that an entry of `length` was read. `alone` says that no other ring waits for its turn.
    #[inline(always)]
    pub fn received(&mut self, reader: &Reader, ring: &Ring, length: usize, alone: bool) {
        match self.left {
            0 => self.left = STRETCH,
            1 => self.begin_stretch(reader, ring, length, alone),
            _ => self.left -= 1,
        }
        if self.ahead > 0 {
            reader.fetch_slot(ring, self.ahead.into());
            if length > INLINE {
                reader.fetch_message(ring, (self.ahead / 2).into());
            }
        }
    }

    #[inline(never)]
    fn begin_stretch(&mut self, reader: &Reader, ring: &Ring, length: usize, alone: bool) {
        let stretch = STRETCH.min((STRETCH_BYTES / length.max(1)) as u32);
        if stretch < SHORTEST_STRETCH {
            return (self.left, self.ahead) = (STRETCH, 0);
        }
        let (now, ahead) = (Instant::now(), stretch / 4);
        let began = self.stretch_began.replace(now);
        let look = || reader.is_behind_by(ring, (stretch + ahead).into());
        let mut has_lead = look();
        if !has_lead && alone && began.is_some_and(|began| now - began < SLOWEST_STRETCH) {
            for count in 1..=MOST_HEAD_STARTS {
                while now.elapsed() < HEAD_START * count {
                    std::hint::spin_loop();
                }
                has_lead = look();
                if has_lead || !reader.is_behind_by(ring, (LEAST_GAIN * count).into()) {
                    break;
                }
            }
        }
        (self.left, self.ahead) = (stretch, if has_lead { ahead } else { 0 });
    }

    /// Whether this side spoke last, so that the next entry is likely to be answered in turn.
    #[inline]
    pub fn in_conversation(&self) -> bool {
        self.left == 0
    }

    /// Notes that a message went the other way.
    #[inline]
    pub fn answered(&mut self) {
        (self.left, self.ahead) = (0, 0);
    }
}
