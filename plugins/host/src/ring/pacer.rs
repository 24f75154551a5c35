//! Keeping a reader well behind a writer that streams.

use std::time::{Duration, Instant};

use super::{Reader, Ring};

/// How many entries arrive unanswered between looks at the writer's lead.
const STRETCH: u32 = 64;
/// Enough slots to cover the time that a cache line takes to come from another core.
const LOOK_AHEAD: u32 = 16;
/// About the time that a writer takes for a stretch and the look ahead.
const HEAD_START: Duration = Duration::from_micros(3);
/// A stream whose stretches take longer is held up by something else than cache lines.
const SLOWEST_STRETCH: Duration = Duration::from_micros(20);

/// A reader that is close behind takes each cache line away while the writer needs it, and both then
/// wait for every line in turn. So the reader of a fast stream lets the writer gain a lead, and
/// fetches ahead only what is written. Requests and replies are no stream, and are never delayed.
#[derive(Debug, Default)]
pub struct Pacer {
    unanswered: u32,
    /// Whether this stretch, and the look ahead beyond it, are known to be written.
    has_lead: bool,
    stretch_began: Option<Instant>,
}

impl Pacer {
    /// Notes that an entry was read. `alone` says that no other ring waits for its turn.
    #[inline(always)]
    pub fn received(&mut self, reader: &Reader, ring: &Ring, alone: bool) {
        self.unanswered = self.unanswered.wrapping_add(1);
        if self.unanswered.is_multiple_of(STRETCH) {
            self.begin_stretch(reader, ring, alone);
        }
        if self.has_lead {
            reader.fetch(ring, LOOK_AHEAD.into());
        }
    }

    #[inline(never)]
    fn begin_stretch(&mut self, reader: &Reader, ring: &Ring, alone: bool) {
        let has_lead = || reader.is_behind_by(ring, (STRETCH + LOOK_AHEAD).into());
        let now = Instant::now();
        let is_fast =
            self.stretch_began.replace(now).is_some_and(|began| now - began < SLOWEST_STRETCH);
        self.has_lead = has_lead();
        if !self.has_lead && is_fast && alone {
            while now.elapsed() < HEAD_START {
                std::hint::spin_loop();
            }
            self.has_lead = has_lead();
        }
    }

    /// Whether this side spoke last, so that the next entry is likely to be answered in turn.
    #[inline]
    pub fn in_conversation(&self) -> bool {
        self.unanswered == 0
    }

    /// Notes that a message went the other way.
    #[inline]
    pub fn answered(&mut self) {
        (self.unanswered, self.has_lead) = (0, false);
    }
}
