//! The objects of libibverbs. Each keeps alive those that it was made from, and is released by
//! `Drop`, so a set-up that fails half-way leaves nothing.

mod adapter;
mod api;
mod completion;
mod limits;
mod queue_pair;
mod receive_queue;
mod region;

use std::io;
use std::ptr::NonNull;

pub use adapter::{Adapter, DeviceList};
pub use api::Api;
pub use completion::CompletionQueue;
pub use limits::Limits;
pub use queue_pair::{Capacity, Path, QueuePair};
pub use receive_queue::SharedReceiveQueue;
pub use region::{Pinned, Region, memory_lock_limit, pinning_failure};

/// The result of a verb that returns null and sets `errno`.
fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The result of a verb that returns an error number. Some providers negate it.
fn status(code: i32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.abs())) }
}
