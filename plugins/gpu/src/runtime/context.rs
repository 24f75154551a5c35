//! A device's context.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use uct::{Error, ErrorKind, Result};

use crate::driver::{ContextHandle, Driver, Entered, Event, Relaxed, released};

/// A reference to a device's context. All that was made in the context keeps this alive.
///
/// The application can destroy it all the same, by resetting the device. Our handles then dangle and
/// our addresses may be another's, so no call is made in it any more.
pub struct Context {
    driver: &'static dyn Driver,
    ordinal: u32,
    handle: ContextHandle,
    /// As the driver gave it at first, if it could.
    id: Option<u64>,
    was_reset: AtomicBool,
    pub(super) spare_events: Mutex<Vec<Event>>,
    pub(super) allocations: AtomicUsize,
}

impl Context {
    pub(super) fn retain(driver: &'static dyn Driver, ordinal: u32) -> Result<Self> {
        let _relaxed = Relaxed::new(driver);
        let handle = ucs::signals::blocked(|| driver.retain_context(ordinal))?;
        Ok(Self {
            driver,
            ordinal,
            id: driver.context_id(ordinal, &handle).ok().flatten(),
            was_reset: false.into(),
            handle,
            spare_events: Mutex::default(),
            allocations: 0.into(),
        })
    }

    /// The ordinal of its device.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// The driver's name for it.
    pub fn handle(&self) -> &ContextHandle {
        &self.handle
    }

    /// Whether the application has reset the device since this was retained.
    pub fn was_reset(&self) -> bool {
        let has_changed = || {
            let now = self.driver.context_id(self.ordinal, &self.handle);
            self.id.is_some() && now.is_ok_and(|now| now != self.id)
        };
        if !self.was_reset.load(Ordering::Relaxed) && has_changed() {
            self.was_reset.store(true, Ordering::Relaxed);
        }
        self.was_reset.load(Ordering::Relaxed)
    }

    fn check_not_reset(&self) -> Result<()> {
        if self.was_reset() {
            let reason =
                format!("GPU {} has been reset: make a new context to use it", self.ordinal);
            return Err(Error::new(ErrorKind::Closed, reason));
        }
        Ok(())
    }

    /// Makes it current in this thread until the guard is dropped.
    pub fn enter(&self) -> Result<Entered<'_>> {
        self.check_not_reset()?;
        Entered::new(self.driver, &self.handle)
    }

    /// Asks about an event or a stream, even if the context cannot be entered: that failure would say
    /// nothing about their work.
    pub(super) fn ask<T>(&self, question: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        self.check_not_reset()?;
        let _guard = Entered::new(self.driver, &self.handle).map_err(|_| Relaxed::new(self.driver));
        question(self.driver)
    }

    /// Whether an event has ended. An event knows its context, so a busy poll need not enter that.
    pub(super) fn glance_at(&self, event: &Event) -> Result<bool> {
        self.check_not_reset()?;
        let _relaxed = Relaxed::new(self.driver);
        self.driver.is_done(event)
    }

    /// Releases a VMM chunk, which needs no context and outlasts a reset.
    pub(crate) fn release_chunk(&self, release: impl FnOnce(&dyn Driver) -> Result<()>) {
        let _guard = self.enter().map_err(|_| Relaxed::new(self.driver));
        released(release(self.driver));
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
        if self.was_reset() {
            // A reset leaves the reference to be released. Nobody needs to hear if that fails.
            // SAFETY: nothing is left of what was made in the context.
            return drop(unsafe { self.driver.release_context(self.ordinal) });
        }
        for event in self.spare_events.get_mut() {
            // SAFETY: a spare event has no user, and the list goes with `self`.
            released(unsafe { self.driver.destroy_event(event) });
        }
        // SAFETY: whatever was made in the context held `self`, so it is gone.
        released(unsafe { self.driver.release_context(self.ordinal) });
    }
}
