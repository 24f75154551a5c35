//! Credit, which bounds what a receiver buffers for a sender.

use super::limits::MOST_QUESTIONS;
use crate::wire::{Card, Channel};
use crate::{Error, ErrorKind, Result};

/// The accounts of one session, in both directions.
#[derive(Debug)]
pub(crate) struct Flow {
    /// What this side may still send eagerly.
    credit: usize,
    /// What the peer may, and how much this side has freed and not yet told it.
    granted: usize,
    freed: usize,
    window: usize,
    /// The weight of the announcements that each side takes, and that it may be holding.
    pub(super) max_offers: usize,
    pub(super) offered: usize,
    max_announcements: usize,
    announced: usize,
    /// The peer's puts and gets that go by rendezvous, and have not ended.
    pub(super) serving: usize,
    /// With this many answers to come, a flush waits to ask for another.
    pub(super) most_awaited: usize,
    /// Eager messages: sent, sent and known to have arrived, and received.
    pub(super) sent: u64,
    pub(super) proven: u64,
    pub(super) received: u64,
}

/// The most eager messages that fit a window.
fn most_eager(window: usize) -> usize {
    window / Channel::Synchronous.charge(0)
}

impl Flow {
    pub(super) fn new(ours: &Card, theirs: &Card) -> Self {
        Self {
            credit: theirs.eager_window,
            granted: ours.eager_window,
            freed: 0,
            window: ours.eager_window,
            max_offers: theirs.max_announcements,
            offered: 0,
            max_announcements: ours.max_announcements,
            announced: 0,
            serving: 0,
            most_awaited: 2 * MOST_QUESTIONS + most_eager(theirs.eager_window),
            sent: 0,
            proven: 0,
            received: 0,
        }
    }

    #[inline]
    pub(super) fn affords(&self, channel: Channel, length: usize) -> bool {
        channel.charge(length) <= self.credit
    }

    #[inline]
    pub fn spend(&mut self, channel: Channel, length: usize) {
        self.credit -= channel.charge(length);
        self.sent += 1;
    }

    /// Undoes `spend` for a message that never left.
    pub(super) fn refund(&mut self, channel: Channel, length: usize) {
        self.top_up(channel.charge(length));
        self.sent -= 1;
        // An echo may have counted this one, and must not pass for the proof of a later message.
        self.proven = self.proven.saturating_sub(1);
    }

    pub(super) fn top_up(&mut self, credit: usize) {
        self.credit = self.credit.saturating_add(credit);
    }

    /// Accounts for an eager message that has arrived whole.
    #[inline]
    pub(super) fn admit(&mut self, charge: usize) -> Result<()> {
        self.granted = self
            .granted
            .checked_sub(charge)
            .ok_or_else(|| Error::violation("it sent more than its credit"))?;
        self.received += 1;
        Ok(())
    }

    /// Accounts for an eager message that has left the queue, and gives the credit to send, if it
    /// is worth a frame.
    #[inline]
    pub(super) fn free(&mut self, charge: usize) -> Option<usize> {
        self.freed += charge;
        (self.freed >= self.window / 8).then(|| {
            self.granted += self.freed;
            std::mem::take(&mut self.freed)
        })
    }

    /// Accounts for an eager message that is received as it arrives. If that takes more than
    /// counting, because credit is lacking or due, it does nothing and gives false.
    #[inline(always)]
    pub(super) fn pass(&mut self, charge: usize) -> bool {
        let plain = charge <= self.granted && self.freed + charge < self.window / 8;
        if plain {
            self.granted -= charge;
            self.freed += charge;
            self.received += 1;
        }
        plain
    }

    /// The eager credit and the announcements' weight of all that waits for a receive, added up.
    pub(super) fn unreceived(&self) -> usize {
        self.window - self.granted - self.freed + self.announced
    }

    pub(super) fn admit_announcement(&mut self, weight: usize) -> Result<()> {
        if self.announced >= self.max_announcements {
            return Err(Error::violation("it announced more than UCX_MAX_ANNOUNCEMENTS allows"));
        }
        self.announced += weight;
        Ok(())
    }

    pub(super) fn free_announcement(&mut self, weight: usize) {
        self.announced -= weight;
    }

    /// Checks that the peer may start another access that goes by rendezvous.
    pub(super) fn check_serving(&self) -> Result<()> {
        if self.serving < 4 * MOST_QUESTIONS {
            return Ok(());
        }
        let message = format!("{} puts and gets of one peer are unfinished", self.serving);
        Err(Error::new(ErrorKind::Exhausted, message))
    }

    /// Checks the frames that the peer has caused and not read against the most that it can have,
    /// if it waits for its answers as it should.
    pub(super) fn check_unread(&self, answers: usize, receipts: usize) -> Result<()> {
        if answers > 8 * MOST_QUESTIONS + 2 * most_eager(self.window)
            || receipts > 2 * self.max_announcements + 16 * MOST_QUESTIONS
        {
            let unread = answers + receipts;
            return Err(Error::violation(&format!("it has left {unread} answers unread")));
        }
        Ok(())
    }
}
