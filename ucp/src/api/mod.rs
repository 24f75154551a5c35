//! The handles that users hold. They check arguments and take the lock; the core does the rest.

mod async_stream;
mod connecting;
#[doc(hidden)]
pub mod described;
mod endpoint;
mod inbox;
mod listener;
mod mapping;
mod message;
mod one_sided;
mod output;
mod request;
mod stream;
mod wakeup;
mod worker;

pub use async_stream::Stream;
pub use connecting::{ConnectOptions, Connecting};
pub use endpoint::Endpoint;
pub use listener::Listener;
pub use mapping::Mapping;
pub use message::{Incoming, Message};
pub use output::Output;
pub use request::Request;
pub use wakeup::Wakeup;
pub use worker::{Worker, WorkerOptions};

use crate::memory::{Gate, Layout};

/// Marks data as owned by its request.
#[inline]
fn owned((layout, gate): (Layout, Gate)) -> (Layout, Gate) {
    (layout.into_owned(), gate)
}
