//! Work that waits until no transport is reporting events.

use super::tokens::Continuation;
use super::{Engine, IntakeId, PeerKey};
use crate::Result;

/// Those that come with every message have variants, which saves them an allocation.
pub(super) enum Task {
    Call(Box<dyn FnOnce(&mut Engine) + Send>),
    Continue(Continuation, Result<()>),
    StartIntake(IntakeId),
    PickUp(PeerKey),
    SendConvoy,
}

impl Task {
    pub fn call(task: impl FnOnce(&mut Engine) + Send + 'static) -> Self {
        Self::Call(Box::new(task))
    }

    #[inline]
    pub fn run(self, engine: &mut Engine) {
        match self {
            Self::Call(task) => task(engine),
            Self::Continue(continuation, result) => continuation(engine, result),
            Self::StartIntake(id) => engine.start_intake(id),
            Self::PickUp(key) => engine.pick_up(key),
            Self::SendConvoy => engine.send_convoy(),
        }
    }
}
