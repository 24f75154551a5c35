//! Keeping a reader a little behind a writer that streams.

use std::time::{Duration, Instant};

/// How many entries must arrive unanswered before they count as a stream.
const STREAM: u32 = 32;
/// About the time that a writer takes for as many again.
const HEAD_START: Duration = Duration::from_micros(1);

/// A reader that polls the very slot being written takes its cache line away, and the writer then
/// waits for it on every message. So a reader that catches up with a stream gives the writer a head
/// start. Requests and replies are no stream, and are never delayed.
#[derive(Debug, Default)]
pub struct Pacer {
    unanswered: u32,
    /// Whether the last look at the ring found an entry.
    behind: bool,
    resume_at: Option<Instant>,
}

impl Pacer {
    /// Notes that an entry was read.
    #[inline]
    pub fn received(&mut self) {
        self.unanswered = self.unanswered.saturating_add(1);
        self.behind = true;
    }

    /// Notes that the ring was empty.
    #[inline]
    pub fn found_nothing(&mut self) {
        if self.behind {
            self.behind = false;
            self.resume_at = self.in_stream().then(|| Instant::now() + HEAD_START);
        }
    }

    /// Whether this side spoke last, so that the next entry is likely to be answered in turn.
    #[inline]
    pub fn in_conversation(&self) -> bool {
        self.unanswered == 0
    }

    /// Whether entries keep coming with no answer.
    #[inline]
    pub fn in_stream(&self) -> bool {
        self.unanswered >= STREAM
    }

    /// Notes that a message went the other way.
    #[inline]
    pub fn answered(&mut self) {
        self.unanswered = 0;
    }

    /// Waits for what is left of the head start, if one is due.
    #[inline]
    pub fn hold_back(&mut self) {
        if self.in_stream()
            && let Some(resume_at) = self.resume_at.take()
        {
            while Instant::now() < resume_at {
                std::hint::spin_loop();
            }
        }
    }
}
