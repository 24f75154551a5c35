//! The resources of one device.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ucs::memory::MemoryKind;
use uct::{Error, ErrorKind, Result};

use super::poller::Poller;
use super::relays::Relays;
use super::{Buffer, Completion, Context, Options, Sizes, StreamPool};
use crate::driver::{Callback, CaptureStatus, Driver, Event, Priority, Properties};

/// A device that is in use.
pub struct Device {
    // Declared first, so that it is dropped while the streams that it may use still exist.
    state: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    streams: Arc<StreamPool>,
    poller: Poller,
    event_relays: Relays,
    callback_relays: Relays,
    context: Arc<Context>,
    properties: Properties,
    pub(crate) sizes: Sizes,
}

impl Device {
    pub(super) fn open(
        driver: &'static dyn Driver,
        ordinal: u32,
        properties: Properties,
        options: &Options,
    ) -> Result<Self> {
        let context = Arc::new(Context::retain(driver, ordinal)?);
        let sizes = Sizes::new(&properties, options);
        Ok(Self {
            state: Mutex::default(),
            streams: Arc::new(StreamPool::new(
                Arc::clone(&context),
                sizes.streams,
                options.blocking_streams,
            )),
            poller: Poller::default(),
            event_relays: Relays::new(Arc::clone(&context), Priority::Lowest, sizes.streams),
            callback_relays: Relays::new(Arc::clone(&context), Priority::Highest, sizes.streams),
            context,
            properties,
            sizes,
        })
    }

    /// Its context.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// What it is.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Its streams.
    pub fn streams(&self) -> &Arc<StreamPool> {
        &self.streams
    }

    /// The device's one value of the type `T`, which `make` gives on first use and which the
    /// device lets go of before its streams. `make` must not ask this device for state.
    pub fn state<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let mut state = self.state.lock();
        let value = state.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(make()));
        Arc::clone(value).downcast().expect("a value is kept under its own type")
    }

    /// Allocates zeroed memory that is ready for any use, in whole units of the device's alignment.
    pub fn allocate(&self, kind: MemoryKind, length: usize) -> Result<Buffer> {
        // The driver would grant this much managed memory, and then thrash on zeroing it.
        if kind != MemoryKind::PINNED && length > self.properties.memory {
            let (ordinal, memory) = (self.context.ordinal(), self.properties.memory);
            let reason = format!("cannot allocate {length} bytes: GPU {ordinal} has {memory}");
            return Err(Error::new(ErrorKind::Exhausted, reason));
        }
        let length = length.checked_next_multiple_of(self.properties.alignment).unwrap_or(length);
        let lease = self.streams.acquire()?;
        let mut buffer = Buffer::allocate(&lease, kind, length)?;
        lease.wait().and(buffer.wait())?;
        Ok(buffer)
    }

    /// A completion for what an event of any context has captured now. No call copies an event, so
    /// a stream must wait for it.
    pub fn follow(&self, event: &Event) -> Result<Completion> {
        self.event_relays.run(|driver, stream| {
            driver.hold(stream, event)?;
            // No call tells this of an event without invalidating the capture.
            if driver.capture_status(stream)? == CaptureStatus::Active {
                let reason = "the event was recorded while a graph is being captured, so its work \
                              does not run now: follow the stream that launches the graph instead";
                return Err(Error::new(ErrorKind::Invalid, reason));
            }
            Completion::record(&self.context, stream)
        })
    }

    /// Has a thread of ours run `callback` soon after `completion` has ended or has been dropped.
    /// This suits work that may take long, since the device does not wait for it.
    pub fn watch(&self, completion: &Completion, callback: Callback) -> Result<()> {
        self.poller.watch(completion, callback)
    }

    /// Has a thread of the driver run `callback` once `completion` has ended. A stream waits for
    /// that, so it should be of our own copies.
    pub fn notify(&self, completion: &Completion, callback: Callback) -> Result<()> {
        self.callback_relays.run(|driver, stream| {
            completion.hold(stream)?;
            ucs::signals::blocked(|| driver.call_back(stream, callback))
        })
    }
}
