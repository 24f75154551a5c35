//! A device's context, and the guard that makes it current.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use uct::Result;

use crate::driver::{ContextHandle, Driver, Event, released};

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
    pub fn enter(&self) -> Result<Guard<'_>> {
        let previous = self.driver.enter(&self.handle)?;
        Ok(Guard { context: self, previous, same_thread: PhantomData })
    }

    /// Makes driver calls in this context.
    pub fn run<T>(&self, calls: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        let _guard = self.enter()?;
        calls(self.driver)
    }

    /// How many [`super::Buffer`]s exist in it.
    pub fn live_allocations(&self) -> usize {
        self.allocations.load(Relaxed)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for event in self.spare_events.get_mut() {
            // SAFETY: a spare event has no user, and the list goes with `self`.
            released(unsafe { self.driver.destroy_event(event) });
        }
        // SAFETY: whatever was made in the context held `self`, so it is gone.
        released(unsafe { self.driver.release_context(self.ordinal) });
    }
}

/// Keeps a context current, and then restores the caller's device and context, or lack of one.
#[must_use]
pub struct Guard<'a> {
    context: &'a Context,
    previous: usize,
    same_thread: PhantomData<*const ()>,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        released(self.context.driver.leave(self.previous));
    }
}
