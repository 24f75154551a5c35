//! Keeps a receiver from trusting bytes that it read after their sender had given up.
//!
//! A blocking send only borrows its buffer, so it cannot set it aside for a receiver that has frozen.
//! Instead the buffer stays lent for [`NOTICE`] after the sender has stopped answering. A read is
//! therefore good if it ended within [`TRUST`] of an echo that the sender went on to answer, and
//! otherwise the receiver asks again. A run of transfers pays one round trip in each such period.

use std::collections::BTreeMap;
use std::time::Duration;

use super::peer::Session;
use super::timers::now;
use super::{Engine, IntakeId, PeerKey};
use crate::memory::{Class, Layout, Traits};
use crate::wire::{Frame, Kind};

/// How long borrowed memory stays lent to a peer that ends with no goodbye.
pub(super) const NOTICE: Duration = Duration::from_millis(100);
/// Shorter than [`NOTICE`] by more than both sides' clocks are coarse.
const TRUST: Duration = Duration::from_millis(50);

/// What a receiver knows of one sender's borrowed memory.
#[derive(Default)]
pub(super) struct Loans {
    /// Until when it is certain to stay lent.
    lent_until: Duration,
    /// The reads that ended later, and when. One echo is under way while there are any: a sender
    /// cuts off a peer that asks too much at once.
    unconfirmed: BTreeMap<IntakeId, Duration>,
}

impl Loans {
    /// Whether a read of the peer's memory of `class` could be trusted if it ended now.
    #[inline]
    pub fn cover(&self, class: Class) -> bool {
        class.has(Traits::LENDABLE) || now() < self.lent_until
    }
}

impl Engine {
    /// Ends an intake that has just read borrowed memory, once that is known to have been lent
    /// throughout. If the peer ends first, so does the intake, with the peer's error.
    pub(super) fn confirm_read(&mut self, id: IntakeId) {
        self.confirm(id, now());
    }

    fn confirm(&mut self, id: IntakeId, ended: Duration) {
        let Some(Session { loans, .. }) = self.peers.session(id.peer) else { return };
        if ended < loans.lent_until {
            return self.finish_intake(id, None);
        }
        let is_first = loans.unconfirmed.is_empty();
        loans.unconfirmed.insert(id, ended);
        if is_first {
            self.ask_lender(id.peer);
        }
    }

    fn ask_lender(&mut self, key: PeerKey) {
        let (Some(session), asked) = (self.peers.session(key), now()) else { return };
        let echo = self.ops.internal(Layout::EMPTY, (), move |engine, result| {
            let Some(Session { loans, .. }) = engine.peers.session(key) else { return };
            if result.is_ok() {
                loans.lent_until = asked + TRUST;
            }
            for (id, ended) in std::mem::take(&mut loans.unconfirmed) {
                match &result {
                    Ok(()) => engine.confirm(id, ended),
                    Err(error) => engine.finish_intake(id, Some(error.clone())),
                }
            }
        });
        let cookie = session.await_answer(echo);
        self.post(key, Frame::new(Kind::Echo, cookie));
    }
}
