//! Credit, which bounds what a receiver buffers for a sender.

use crate::wire::{Card, Channel};
use crate::{Error, Result};

/// The accounts of one session, in both directions.
#[derive(Debug)]
pub(crate) struct Flow {
    /// What this side may still send eagerly.
    credit: usize,
    /// What the peer may, and how much this side has freed and not yet told it.
    granted: usize,
    freed: usize,
    window: usize,
    /// The most offers that the peer takes, and how many more this side does.
    pub(super) max_offers: usize,
    announcements_left: usize,
    /// Eager messages: sent, sent and known to have arrived, and received.
    pub(super) sent: u64,
    pub(super) proven: u64,
    pub(super) received: u64,
}

impl Flow {
    pub(super) fn new(ours: &Card, theirs: &Card) -> Self {
        Self {
            credit: theirs.eager_window,
            granted: ours.eager_window,
            freed: 0,
            window: ours.eager_window,
            max_offers: theirs.max_announcements,
            announcements_left: ours.max_announcements,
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

    pub(super) fn admit_announcement(&mut self) -> Result<()> {
        self.announcements_left = self
            .announcements_left
            .checked_sub(1)
            .ok_or_else(|| Error::violation("it announced more messages than it may"))?;
        Ok(())
    }

    pub(super) fn free_announcement(&mut self) {
        self.announcements_left += 1;
    }
}
