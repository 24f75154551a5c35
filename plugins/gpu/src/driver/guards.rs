//! Guards that change the calling thread's state in the driver, and then restore it.

use std::marker::PhantomData;

use uct::Result;

use super::{CaptureMode, ContextHandle, Driver, released};

/// Keeps the thread in the relaxed capture mode.
///
/// While any thread captures a graph in the global mode, a thread in the default mode may not query,
/// wait, allocate or free: the call fails and invalidates the capture. That rule guards work that
/// was meant for the graph, which ours never is.
#[must_use]
pub struct Relaxed<'a> {
    driver: &'a dyn Driver,
    previous: CaptureMode,
    same_thread: PhantomData<*const ()>,
}

impl<'a> Relaxed<'a> {
    /// Switches the thread's mode until the guard is dropped.
    pub fn new(driver: &'a dyn Driver) -> Self {
        let previous = driver.exchange_capture_mode(CaptureMode::RELAXED);
        Self { driver, previous, same_thread: PhantomData }
    }
}

impl Drop for Relaxed<'_> {
    fn drop(&mut self) {
        if self.previous != CaptureMode::RELAXED {
            self.driver.exchange_capture_mode(self.previous);
        }
    }
}

/// Keeps a context current and the thread [`Relaxed`], and then restores the caller's device and
/// context, or lack of one.
#[must_use]
pub struct Entered<'a> {
    relaxed: Relaxed<'a>,
    previous: usize,
}

impl<'a> Entered<'a> {
    /// Makes `context` current until the guard is dropped.
    pub fn new(driver: &'a dyn Driver, context: &ContextHandle) -> Result<Self> {
        let relaxed = Relaxed::new(driver);
        Ok(Self { relaxed, previous: driver.enter(context)? })
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        released(self.relaxed.driver.leave(self.previous));
    }
}
