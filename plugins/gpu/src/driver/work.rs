//! Streams, events and the work that goes into them.

use uct::{Piece, Result};

use super::{ContextHandle, Event, Kernel, Module, Stream, lacks};

/// The source of the gather kernel, which is both CUDA and HIP.
pub const GATHER_SOURCE: &str = include_str!("../../kernel/gather.cu");

/// The threads that copy one entry. More help long entries a little, and hurt short ones much.
pub const GATHER_THREADS: u32 = 128;

/// What a driver's thread runs on reaching a point in a stream. It must not call the driver.
pub type Callback = Box<dyn FnOnce() + Send>;

/// Which graph captures restrict a thread's calls. CUDA and HIP number the modes alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaptureMode(pub u32);

impl CaptureMode {
    /// None does.
    pub const RELAXED: Self = Self(2);
}

/// What graph capture means for a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureStatus {
    /// Its work runs.
    None,
    /// Its work goes into a graph, and does not run.
    Active,
    /// It is the legacy stream, and using it would invalidate the capture of a blocking stream.
    Implicit,
}

/// The priority of a stream.
///
/// Streams share a few hardware queues, in which one stream's work can hold up another's. HIP keeps
/// separate queues for each priority, and most streams of an application have neither of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// For copies, which should wait for nothing.
    Highest,
    /// For waits that may be long.
    Lowest,
}

impl Priority {
    /// Its number for CUDA and HIP, which clamp it to the range that the device has.
    pub fn number(self) -> i32 {
        match self {
            Self::Highest => -100,
            Self::Lowest => 100,
        }
    }
}

/// Queues work and tracks it.
///
/// # Safety
/// Work touches only the memory that it was given. What was queued before an event touches nothing
/// once the event is reported as done, or once both `wait` and `is_done` have failed. The same goes
/// for a stream, with `synchronize` and `is_idle`.
pub unsafe trait Work {
    /// Sets the calling thread's capture mode, and gives the previous one. This needs no context.
    fn exchange_capture_mode(&self, mode: CaptureMode) -> CaptureMode;

    /// Whether a graph capture involves the stream. Asking never invalidates one.
    fn capture_status(&self, stream: &Stream) -> Result<CaptureStatus>;

    /// Makes a stream. A `blocking` one is ordered with the application's default stream.
    fn create_stream(&self, blocking: bool, priority: Priority) -> Result<Stream>;

    /// Destroys a stream, without waiting for its work.
    ///
    /// # Safety
    /// It is not used again.
    unsafe fn destroy_stream(&self, stream: &Stream) -> Result<()>;

    /// Whether all the stream's work is done. If a graph capture forbids asking, it is not.
    fn is_idle(&self, stream: &Stream) -> Result<bool>;

    /// Blocks until all the stream's work is done, unless it fails. See [`super::Driver::drain`].
    fn synchronize(&self, stream: &Stream) -> Result<()>;

    /// Makes an event.
    fn create_event(&self) -> Result<Event>;

    /// Destroys an event, in any context or none. Streams that wait for it go on waiting.
    ///
    /// # Safety
    /// It is not used again.
    unsafe fn destroy_event(&self, event: &Event) -> Result<()>;

    /// Makes the event stand for all that is in the stream now.
    fn record(&self, event: &Event, stream: &Stream) -> Result<()>;

    /// The context of a stream that the application has created, for use while that stream lives.
    /// This needs no context.
    fn context_of(&self, stream: &Stream) -> Result<ContextHandle>;

    /// Whether the event's work is done. If a graph capture forbids asking, it is not. Here and in
    /// [`Work::wait`], the stream that it was recorded in may have been destroyed.
    fn is_done(&self, event: &Event) -> Result<bool>;

    /// Blocks until the event's work is done, unless it fails. See [`super::Driver::finish`].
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

    /// Loads the gather kernel, which may take seconds and wait for all the context's work. Without
    /// one, each piece is a copy call.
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
