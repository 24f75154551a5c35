//! The calls that a vendor's binding supplies.
//!
//! A call needs a context to be entered unless its trait or its own text says otherwise. Once the
//! driver has shut down at process exit, calls fail with [`uct::ErrorKind::Closed`]. A call that does
//! more than look something up is made under a [`Relaxed`] guard, which entering a context includes.

mod devices;
pub mod exit;
#[cfg(test)]
pub(crate) mod fake;
mod guards;
mod library;
mod memory;
mod process;
mod work;

use std::thread;
use std::time::Duration;

pub use devices::{Devices, Properties, printable};
pub use guards::{Entered, Relaxed};
pub use library::LazyLibrary;
pub use memory::{IpcHandle, Memory, Sharing};
pub use process::Process;
use uct::{Error, ErrorKind, Result};
pub use work::{
    Callback, CaptureMode, CaptureStatus, GATHER_SOURCE, GATHER_THREADS, Priority, Work,
};

/// The pause before a wait that the driver refused is tried again.
const RETRY: Duration = Duration::from_micros(20);

/// A vendor's driver. It lives as long as the process.
pub trait Driver: Devices + Work + Memory + Sharing + Send + Sync {
    /// Blocks until the event's work has ended.
    ///
    /// A call can fail while the work goes on, as it does during a graph capture. So a failure counts
    /// only if waiting and asking both give one, as they do once a fault has stopped the context.
    fn finish(&self, event: &Event) -> Result<()> {
        while self.wait(event).is_err() && !self.is_done(event)? {
            thread::sleep(RETRY);
        }
        Ok(())
    }

    /// Blocks until the stream's work has ended, with the same care as [`Driver::finish`].
    fn drain(&self, stream: &Stream) -> Result<()> {
        while self.synchronize(stream).is_err() && !self.is_idle(stream)? {
            // Some runtimes refuse both calls for as long as a capture lasts, but not an event's.
            match self.with_event(stream, &mut |event| self.finish(event)) {
                Ok(()) => break,
                Err(_) => thread::sleep(RETRY),
            }
        }
        Ok(())
    }

    /// Lends `action` an event for all that is in a stream of the current context.
    fn with_event(
        &self,
        stream: &Stream,
        action: &mut dyn FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        let event = self.create_event()?;
        let outcome = self.record(&event, stream).and_then(|()| action(&event));
        // SAFETY: the event is not used again.
        released(unsafe { self.destroy_event(&event) });
        outcome
    }
}

impl<T: Devices + Work + Memory + Sharing + Send + Sync> Driver for T {}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug, PartialEq, Eq)]
        pub struct $name(usize);

        impl $name {
            /// Wraps a handle of the vendor's API.
            ///
            /// # Safety
            /// The handle is valid whenever it is used, and goes only to the driver that made it.
            pub unsafe fn new(raw: usize) -> Self {
                Self(raw)
            }

            /// The handle of the vendor's API.
            pub fn raw(&self) -> usize {
                self.0
            }
        }
    )*};
}

handles! {
    /// A reference to the context that the application's runtime also uses on a device.
    ContextHandle,
    /// A queue of work that runs in order.
    Stream,
    /// A point in a stream.
    Event,
    /// Code that was loaded into a context.
    Module,
    /// The gather kernel within a [`Module`].
    Kernel,
}

impl Stream {
    /// The current context's default stream, which is ordered with all its blocking streams.
    pub const LEGACY: Self = Self(0);

    /// Whether the handle names a stream of whichever context is current. CUDA and HIP both have
    /// three such: null, legacy and per-thread.
    pub fn is_default(&self) -> bool {
        self.0 <= 2
    }

    /// Whether it is the null handle or the legacy one, which name the same stream.
    pub fn is_legacy(&self) -> bool {
        self.0 <= 1
    }
}

/// The error of a call that a vendor's binding leaves out.
fn lacks<T>(what: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, format!("this GPU driver has no {what}")))
}

/// Logs a failure to release something. A driver that has shut down has released everything.
pub(crate) fn released(result: Result<()>) {
    if let Err(error) = result
        && error.kind() != ErrorKind::Closed
    {
        log::warn!("cannot release a GPU resource: {error}");
    }
}
