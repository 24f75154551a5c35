//! Credit, which bounds what a worker buffers for each sender and for all of them together.
//!
//! A receiver gives each connection an *allowance* of at most its eager window, out of the worker's
//! [`Budget`]. An eager message spends credit, which comes back once the message is received. While
//! the budget is ample the first allowance is the whole window. Later connections start small, and a
//! sender that runs out asks for more and waits for the answer. If it gets none it announces its
//! messages, and keeps their bytes. When the budget runs short, allowances shrink as they are used.

use crate::limits::MOST_QUESTIONS;
use crate::wire::{Channel, Frame, Header, Kind, Parameters};
use crate::{Error, Result};

/// What any connection gets, on top of the budget, while that is not full. It is less than a transport
/// keeps for one.
const LEAST_ALLOWANCE: usize = 64 << 10;

/// What a queued announcement of weight 1 counts for.
pub const ANNOUNCEMENT: usize = 128;

/// The flags of a [`Kind::Credit`]: the allowance is the whole window; the frame answers a request;
/// and it does so with no.
const WHOLE_WINDOW: u8 = 1;
const ANSWER: u8 = 2;
const REFUSAL: u8 = 4;

/// The bytes of unreceived messages that a worker may hold.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    /// What the allowances of the open connections exceed [`LEAST_ALLOWANCE`] by, and the credit that
    /// their queued messages hold.
    allowances: usize,
    queued: usize,
    /// What no allowance covers: announcements, and all that ended connections have left.
    uncovered: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, allowances: 0, queued: 0, uncovered: 0 }
    }

    pub fn taken(&self) -> usize {
        self.queued + self.uncovered
    }

    pub fn is_full(&self) -> bool {
        self.taken() >= self.limit
    }

    /// Counts what an ended connection keeps beside its messages.
    pub fn charge_leftover(&mut self, bytes: usize) {
        self.uncovered += bytes;
    }

    pub fn release_leftover(&mut self, bytes: usize) {
        self.uncovered -= bytes;
    }

    /// The bytes that are neither held nor promised.
    fn room(&self) -> usize {
        self.limit.saturating_sub(self.allowances + self.uncovered)
    }
}

/// Whether the peer may give more credit than it has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Growth {
    Over,
    Possible,
    Requested,
    Refused,
}

/// The account of what this side sends on one connection.
#[derive(Debug)]
pub struct SendCredit {
    available: usize,
    growth: Growth,
    /// The eager messages that were sent, and those of them that are known to have arrived.
    sent: u64,
    proven: u64,
    /// With this many answers to come, a flush waits to ask for another.
    pub most_questions: usize,
}

/// What a sender does with a message that is short enough to be eager.
#[derive(Debug)]
pub enum Turn {
    /// It goes: eagerly if the sender [affords](SendCredit::affords) it, and else announced.
    Go,
    /// It waits for the next [`Kind::Credit`], once this request, if any, is sent.
    Wait(Option<Frame>),
}

/// The most eager messages that fit a window.
fn most_eager(window: usize) -> usize {
    window / Channel::Synchronous.charge(0)
}

impl SendCredit {
    /// The peer's first frame brings the first allowance, unasked.
    pub fn new(theirs: &Parameters) -> Self {
        Self {
            available: 0,
            growth: if theirs.eager_window > 0 { Growth::Requested } else { Growth::Over },
            sent: 0,
            proven: 0,
            most_questions: 2 * MOST_QUESTIONS + most_eager(theirs.eager_window),
        }
    }

    #[inline(always)]
    pub fn affords(&self, charge: usize) -> bool {
        charge <= self.available
    }

    #[inline(always)]
    pub fn spend(&mut self, charge: usize) {
        self.available -= charge;
        self.sent += 1;
    }

    /// Undoes [`SendCredit::spend`] for a message that never left.
    pub fn refund(&mut self, charge: usize) {
        self.available = self.available.saturating_add(charge);
        self.sent -= 1;
        // A ping may have counted this one, and must not pass for the proof of a later message.
        self.proven = self.proven.saturating_sub(1);
    }

    /// Whether a message that takes `charge` might have to wait.
    #[inline]
    pub fn may_wait(&self, charge: usize) -> bool {
        matches!(self.growth, Growth::Possible | Growth::Requested) && !self.affords(charge)
    }

    pub fn turn(&mut self, charge: usize) -> Turn {
        if !self.may_wait(charge) {
            return Turn::Go;
        }
        let is_new = std::mem::replace(&mut self.growth, Growth::Requested) == Growth::Possible;
        Turn::Wait(is_new.then(|| Frame::new(Kind::CreditRequest, charge as u64)))
    }

    /// Notes that the messages which waited have gone, so that the next one may ask again.
    pub fn forget_refusal(&mut self) {
        if self.growth == Growth::Refused {
            self.growth = Growth::Possible;
        }
    }

    /// Takes a [`Kind::Credit`], and says whether messages may be waiting for it.
    pub fn on_credit(&mut self, header: &Header) -> bool {
        self.available = self.available.saturating_add(header.word as usize);
        let was_requested = self.growth == Growth::Requested;
        self.growth = match header.detail {
            flags if flags & WHOLE_WINDOW != 0 => Growth::Over,
            flags if flags & REFUSAL != 0 => Growth::Refused,
            flags if flags & ANSWER != 0 || self.growth == Growth::Over => Growth::Possible,
            _ => self.growth,
        };
        was_requested
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether a ping has followed the last eager message.
    pub fn is_proven(&self) -> bool {
        self.proven == self.sent
    }

    pub fn on_ping_sent(&mut self) {
        self.proven = self.sent;
    }
}

/// The account of what the peer sends on one connection.
#[derive(Debug)]
pub struct ReceiveCredit {
    /// What the peer may still send, and what is free again and has not been returned. With the
    /// queued messages they make the allowance.
    granted: usize,
    freed: usize,
    /// How much is worth a frame.
    batch: usize,
    allowance: usize,
    window: usize,
    received: u64,
    /// The weight of the announcements that wait for a receive, and the most that may.
    announced: usize,
    max_announcements: usize,
}

impl ReceiveCredit {
    /// A new account, and the frame that tells the peer of it.
    pub fn open(ours: &Parameters, budget: &mut Budget) -> (Self, Frame) {
        let mut account = Self {
            granted: 0,
            freed: 0,
            batch: 0,
            allowance: 0,
            window: ours.eager_window,
            received: 0,
            announced: 0,
            max_announcements: ours.max_announcements,
        };
        // Half of the budget is kept for the connections that turn out to need it.
        let is_ample = budget.room() >= budget.limit / 2 + account.window;
        let frame = account.grow(if is_ample { account.window } else { 0 }, budget);
        (account, frame)
    }

    /// Answers a request for the credit that one message `needs`. The allowance at least doubles,
    /// so it soon fits the sender's bursts and is never much larger.
    pub fn on_request(&mut self, needs: usize, budget: &mut Budget) -> Frame {
        self.grow(needs.max(self.allowance), budget)
    }

    fn grow(&mut self, wanted: usize, budget: &mut Budget) -> Frame {
        let least =
            if budget.is_full() { 0 } else { LEAST_ALLOWANCE.saturating_sub(self.allowance) };
        let growth = wanted.min(least + budget.room()).max(least).min(self.window - self.allowance);
        self.resize(self.allowance + growth, budget);
        self.freed += growth;
        self.give_back(if growth == 0 { ANSWER | REFUSAL } else { ANSWER })
    }

    fn resize(&mut self, allowance: usize, budget: &mut Budget) {
        budget.allowances -= self.allowance.saturating_sub(LEAST_ALLOWANCE);
        budget.allowances += allowance.saturating_sub(LEAST_ALLOWANCE);
        (self.allowance, self.batch) = (allowance, allowance / 8);
    }

    #[cold]
    fn give_back(&mut self, flags: u8) -> Frame {
        let credit = std::mem::take(&mut self.freed);
        self.granted += credit;
        let whole = if self.allowance == self.window { WHOLE_WINDOW } else { 0 };
        Frame::new(Kind::Credit, credit as u64).detail(flags | whole)
    }

    /// Accounts for an eager message that has arrived whole.
    #[inline(always)]
    pub fn admit(&mut self, charge: usize) -> Result<()> {
        let left = self.granted.checked_sub(charge);
        self.granted = left.ok_or_else(|| Error::violation("it sent more than its credit"))?;
        self.received += 1;
        Ok(())
    }

    /// Accounts for an eager message that was received, and says whether to
    /// [return](ReceiveCredit::take_freed) the credit now.
    #[inline(always)]
    pub fn free(&mut self, charge: usize) -> bool {
        self.freed += charge;
        self.freed > self.batch
    }

    /// Gives the sender the credit that is free again, less what the budget needs to have a quarter of
    /// it for those who ask.
    pub fn take_freed(&mut self, budget: &mut Budget) -> Frame {
        let lacking = (budget.limit / 4).saturating_sub(budget.room());
        let kept = lacking.min(self.freed).min(self.allowance.saturating_sub(LEAST_ALLOWANCE));
        self.resize(self.allowance - kept, budget);
        self.freed -= kept;
        self.give_back(0)
    }

    /// Accounts for an eager message that was admitted, and has to wait for its receive.
    pub fn queue(&self, charge: usize, budget: &mut Budget) {
        budget.queued += charge;
    }

    /// As [`ReceiveCredit::free`], for one that had to.
    pub fn dequeue(&mut self, charge: usize, budget: &mut Budget) -> bool {
        budget.queued -= charge;
        self.free(charge)
    }

    pub fn admit_announcement(&mut self, weight: usize, budget: &mut Budget) -> Result<()> {
        if self.announced >= self.max_announcements {
            return Err(Error::violation("it announced more than UCX_MAX_ANNOUNCEMENTS allows"));
        }
        self.announced += weight;
        budget.uncovered += weight * ANNOUNCEMENT;
        Ok(())
    }

    pub fn free_announcement(&mut self, weight: usize, budget: &mut Budget) {
        self.announced -= weight;
        budget.uncovered -= weight * ANNOUNCEMENT;
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// Checks the frames that the peer has caused and not read against the most that it can have,
    /// if it waits for its answers as it should.
    pub fn check_unread(&self, answers: usize, receipts: usize) -> Result<()> {
        if answers > 8 * MOST_QUESTIONS + 2 * most_eager(self.window)
            || receipts > 2 * self.max_announcements + 16 * MOST_QUESTIONS
        {
            let unread = answers + receipts;
            return Err(Error::violation(&format!("it has left {unread} answers unread")));
        }
        Ok(())
    }

    /// Ends the account, and gives the bytes of the budget that its queued messages go on holding.
    pub fn close(mut self, budget: &mut Budget) -> usize {
        let queued = self.allowance - self.granted - self.freed;
        self.resize(0, budget);
        budget.queued -= queued;
        budget.uncovered += queued;
        queued + self.announced * ANNOUNCEMENT
    }
}
