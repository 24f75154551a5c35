//! Keeps a receiver from trusting bytes that it read after their sender had given up.
//!
//! A blocking send only borrows its buffer, so it cannot set it aside for a receiver that has frozen.
//! Instead the buffer stays lent for [`NOTICE`] after the sender has stopped answering. A read is
//! therefore good if it ended within [`TRUST`] of an echo that the sender went on to answer, and
//! otherwise the receiver asks again. A run of transfers pays one round trip in each such period.

use std::time::Duration;

use super::timers::now;
use super::{Engine, IntakeId};
use crate::memory::Layout;
use crate::wire::{Frame, Kind};

/// How long borrowed memory stays lent to a peer that ends with no goodbye.
pub(super) const NOTICE: Duration = Duration::from_millis(100);
/// Shorter than [`NOTICE`] by more than both sides' clocks are coarse.
const TRUST: Duration = Duration::from_millis(50);

impl Engine {
    /// Ends an intake that has just read borrowed memory, once that is known to have been lent
    /// throughout. If the peer ends first, so does the intake, with the peer's error.
    pub(super) fn confirm_read(&mut self, id: IntakeId) {
        let (Some(session), asked) = (self.peers.session(id.peer), now()) else { return };
        if asked < session.liveness.lends_until {
            return self.finish_intake(id, None);
        }
        let echo = self.ops.internal(Layout::EMPTY, (), move |engine, result| {
            if let (Some(session), Ok(())) = (engine.peers.session(id.peer), &result) {
                session.liveness.lends_until = asked + TRUST;
            }
            engine.finish_intake(id, result.err());
        });
        let cookie = session.await_answer(echo);
        self.post(id.peer, Frame::new(Kind::Echo, cookie));
    }
}
