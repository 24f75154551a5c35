//! Streams, events and the work that goes into them.

use uct::{Piece, Result};

use super::{ContextHandle, Event, Kernel, Module, Stream, lacks};

/// What a driver's thread runs on reaching a point in a stream. It must not call the driver.
pub type Callback = Box<dyn FnOnce() + Send>;

/// Queues work and tracks it.
///
/// # Safety
/// Work touches only the memory that it was given. What was queued before an event touches nothing
/// once that event is reported as done or failed, and likewise once `synchronize` has returned.
pub unsafe trait Work {
    /// Makes a stream. A `blocking` one is ordered with the application's default stream.
    fn create_stream(&self, blocking: bool) -> Result<Stream>;

    /// Destroys a stream, without waiting for its work.
    ///
    /// # Safety
    /// It is not used again.
    unsafe fn destroy_stream(&self, stream: &Stream) -> Result<()>;

    /// Whether all the stream's work is done.
    fn is_idle(&self, stream: &Stream) -> Result<bool>;

    /// Blocks until all the stream's work is done.
    fn synchronize(&self, stream: &Stream) -> Result<()>;

    /// Makes an event that keeps no time.
    fn create_event(&self) -> Result<Event>;

    /// Destroys an event, in any context or none. Streams that wait for it go on waiting.
    ///
    /// # Safety
    /// It is not used again.
    unsafe fn destroy_event(&self, event: &Event) -> Result<()>;

    /// Makes the event stand for all that is in the stream now.
    fn record(&self, event: &Event, stream: &Stream) -> Result<()>;

    /// The context of a stream of the application, for use while that stream lives. A default
    /// stream's is the current one, and any other needs none to be entered.
    fn context_of(&self, stream: &Stream) -> Result<ContextHandle>;

    /// Whether the event's work is done.
    fn is_done(&self, event: &Event) -> Result<bool>;

    /// Blocks until the event's work is done.
    fn wait(&self, event: &Event) -> Result<()>;

    /// Holds the stream's later work until the event's is done. The event may be of any context.
    fn hold(&self, stream: &Stream, event: &Event) -> Result<()>;

    /// Runs `callback` once the stream's work so far has ended, also if that failed.
    fn call_back(&self, stream: &Stream, callback: Callback) -> Result<()>;

    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both sides are valid until the copy is done.
    unsafe fn copy(&self, stream: &Stream, piece: Piece) -> Result<()>;

    /// Queues the zeroing of device or managed memory.
    ///
    /// # Safety
    /// The memory is valid until that is done.
    unsafe fn zero(&self, stream: &Stream, address: usize, length: usize) -> Result<()>;

    /// Loads the gather kernel. Without one, each piece is a copy call.
    fn load_gather(&self) -> Result<(Module, Kernel)> {
        lacks("gather kernel")
    }

    /// Unloads it.
    ///
    /// # Safety
    /// Its kernel is neither running nor used again.
    unsafe fn unload(&self, _module: &Module) -> Result<()> {
        lacks("gather kernel")
    }

    /// Queues the kernel, to copy the `count` [`Piece`]s that are listed at the address `list`.
    ///
    /// # Safety
    /// A kernel can address the list and both sides of each piece until the copy is done.
    unsafe fn gather(
        &self,
        _stream: &Stream,
        _kernel: &Kernel,
        _list: usize,
        _count: u32,
    ) -> Result<()> {
        lacks("gather kernel")
    }
}
