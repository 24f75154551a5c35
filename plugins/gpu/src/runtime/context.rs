//! A device's context.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use uct::Result;

use crate::driver::{ContextHandle, Driver, Entered, Event, Relaxed, released};

/// A reference to a device's context. All that was made in the context keeps this alive.
pub struct Context {
    driver: &'static dyn Driver,
    ordinal: u32,
    handle: ContextHandle,
    pub(super) spare_events: Mutex<Vec<Event>>,
    pub(super) allocations: AtomicUsize,
}

impl Context {
    pub(super) fn retain(driver: &'static dyn Driver, ordinal: u32) -> Result<Self> {
        let _relaxed = Relaxed::new(driver);
        let handle = ucs::signals::blocked(|| driver.retain_context(ordinal))?;
        Ok(Self { driver, ordinal, handle, spare_events: Mutex::default(), allocations: 0.into() })
    }

    /// The ordinal of its device.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// The driver's name for it.
    pub fn handle(&self) -> &ContextHandle {
        &self.handle
    }

    /// Makes it current in this thread until the guard is dropped.
    pub fn enter(&self) -> Result<Entered<'_>> {
        Entered::new(self.driver, &self.handle)
    }

    /// Asks about an event or a stream, even if the context cannot be entered: that failure would say
    /// nothing about their work.
    pub(super) fn ask<T>(&self, question: impl FnOnce(&dyn Driver) -> T) -> T {
        let _guard = self.enter().map_err(|_| Relaxed::new(self.driver));
        question(self.driver)
    }

    /// Makes driver calls in this context.
    pub fn run<T>(&self, calls: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        let _guard = self.enter()?;
        calls(self.driver)
    }

    /// How many [`super::Buffer`]s exist in it.
    pub fn live_allocations(&self) -> usize {
        self.allocations.load(Ordering::Relaxed)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _relaxed = Relaxed::new(self.driver);
        for event in self.spare_events.get_mut() {
            // SAFETY: a spare event has no user, and the list goes with `self`.
            released(unsafe { self.driver.destroy_event(event) });
        }
        // SAFETY: whatever was made in the context held `self`, so it is gone.
        released(unsafe { self.driver.release_context(self.ordinal) });
    }
}
