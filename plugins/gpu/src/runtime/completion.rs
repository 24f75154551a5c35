//! The end of some work on a device.

use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;

use uct::Result;

use super::Context;
use crate::driver::{Driver, Event, Stream};

/// Stands for all that was in a stream at one moment. Clones share one event and one outcome.
#[derive(Clone)]
pub struct Completion(Arc<Shared>);

/// A [`Completion`] that this does not keep alive.
pub(super) struct WeakCompletion(Weak<Shared>);

impl WeakCompletion {
    pub fn upgrade(&self) -> Option<Completion> {
        self.0.upgrade().map(Completion)
    }
}

struct Shared {
    context: Arc<Context>,
    event: ManuallyDrop<Event>,
    outcome: OnceLock<Result<()>>,
}

impl Completion {
    /// The completion of all that is in `stream` now, which is a stream of `context`.
    pub fn record(context: &Arc<Context>, stream: &Stream) -> Result<Self> {
        context.run(|driver| {
            let spare = context.spare_events.lock().pop();
            let event = ManuallyDrop::new(spare.map_or_else(|| driver.create_event(), Ok)?);
            let shared = Shared { context: Arc::clone(context), event, outcome: OnceLock::new() };
            driver.record(&shared.event, stream)?;
            Ok(Self(Arc::new(shared)))
        })
    }

    /// The outcome, if the work has ended. Once it has, this asks the driver no more.
    pub fn poll(&self) -> Poll<Result<()>> {
        let Shared { context, event, outcome } = &*self.0;
        if let Some(known) = outcome.get() {
            return Poll::Ready(known.clone());
        }
        let settle = |driver: &dyn Driver| {
            driver.is_done(event).or_else(|_| driver.finish(event).map(|()| true))
        };
        let asked = context.glance_at(event).or_else(|_| context.ask(settle));
        match asked {
            Ok(false) => Poll::Pending,
            ended => Poll::Ready(outcome.get_or_init(|| ended.map(drop)).clone()),
        }
    }

    /// Blocks until the work has ended.
    pub fn wait(&self) -> Result<()> {
        let Shared { context, event, outcome } = &*self.0;
        if let Some(known) = outcome.get() {
            return known.clone();
        }
        let ended = context.ask(|driver| driver.finish(event));
        outcome.get_or_init(|| ended).clone()
    }

    /// Holds the later work of `stream`, of any device, until this has ended. It does not block.
    pub fn hold(&self, stream: &Stream) -> Result<()> {
        self.0.context.run(|driver| driver.hold(stream, &self.0.event))
    }

    /// Whether an earlier poll or wait saw it end.
    pub(super) fn was_seen_to_end(&self) -> bool {
        self.0.outcome.get().is_some()
    }

    pub(super) fn downgrade(&self) -> WeakCompletion {
        WeakCompletion(Arc::downgrade(&self.0))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let event = unsafe { ManuallyDrop::take(&mut self.event) };
        // Recording it anew does not disturb a stream that still waits for it.
        self.context.spare_events.lock().push(event);
    }
}
