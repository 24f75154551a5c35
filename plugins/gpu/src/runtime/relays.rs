//! Streams that only wait.
//!
//! A wait for an event of the application may last for ever, and a callback stalls its stream for as
//! long as the host takes. So each gets a stream to itself, outside the pool. That stream still
//! shares a hardware queue with others, so long waits are made here only where nothing else will do.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use uct::Result;

use super::Context;
use crate::driver::{CaptureStatus, Driver, Priority, Stream, released};

pub(super) struct Relays {
    context: Arc<Context>,
    priority: Priority,
    /// How many are kept for reuse. The driver destroys the others when their work is done.
    limit: usize,
    /// The oldest first.
    kept: Mutex<VecDeque<Stream>>,
}

impl Relays {
    pub fn new(context: Arc<Context>, priority: Priority, limit: usize) -> Self {
        Self { context, priority, limit, kept: Mutex::default() }
    }

    /// Lets `queue` fill an empty stream, in the context.
    pub fn run<T>(&self, queue: impl FnOnce(&dyn Driver, &Stream) -> Result<T>) -> Result<T> {
        self.context.run(|driver| {
            let mut kept = self.kept.lock();
            // One that has waited for a captured event is part of that capture until it ends.
            let idle = kept.iter().position(|stream| {
                driver.capture_status(stream) == Ok(CaptureStatus::None)
                    && driver.is_idle(stream) == Ok(true)
            });
            let reused = idle.and_then(|index| kept.remove(index));
            let create = || ucs::signals::blocked(|| driver.create_stream(false, self.priority));
            let stream = reused.map_or_else(create, Ok)?;
            let result = queue(driver, &stream);
            kept.push_back(stream);
            if kept.len() > self.limit
                && let Some(oldest) = kept.pop_front()
            {
                // SAFETY: the list was its only owner.
                released(unsafe { driver.destroy_stream(&oldest) });
            }
            result
        })
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        for stream in self.kept.get_mut().drain(..) {
            // SAFETY: the list was its only owner.
            released(self.context.run(|driver| unsafe { driver.destroy_stream(&stream) }));
        }
    }
}
