//! The calls that a vendor's binding supplies.
//!
//! A call needs a context to be entered unless its trait or its own text says otherwise. Once the
//! driver has shut down at process exit, calls fail with [`uct::ErrorKind::Closed`].

mod devices;
#[cfg(test)]
pub(crate) mod fake;
mod library;
mod memory;
mod work;

pub use devices::{Devices, Properties, printable};
pub use library::LazyLibrary;
pub use memory::{IpcHandle, Memory, Sharing};
use uct::{Error, ErrorKind, Result};
pub use work::{Callback, Work};

/// A vendor's driver. It lives as long as the process.
pub trait Driver: Devices + Work + Memory + Sharing + Send + Sync {
    /// Makes an event for all that is in a stream of the application, which may belong to any
    /// context, and gives that stream's device. A default stream is the current context's.
    fn capture(&self, stream: &Stream) -> Result<(Event, u32)> {
        // An event can be recorded only in a stream of its own context.
        let previous = self.enter(&self.context_of(stream)?)?;
        let no_device = || Error::new(ErrorKind::Invalid, "the stream belongs to no device");
        let captured = self.current_device().ok_or_else(no_device).and_then(|ordinal| {
            let event = self.create_event()?;
            self.record(&event, stream).inspect_err(|_| {
                // SAFETY: the event is not used again.
                let _ = unsafe { self.destroy_event(&event) };
            })?;
            Ok((event, ordinal))
        });
        self.leave(previous).and(captured)
    }
}

impl<T: Devices + Work + Memory + Sharing + Send + Sync> Driver for T {}

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug)]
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
