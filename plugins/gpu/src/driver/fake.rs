//! A driver for the runtime's tests: two devices whose work ends when the test says so.

use std::cell::Cell;
use std::collections::HashMap;

use parking_lot::{Condvar, Mutex};
use ucs::memory::{MemoryInfo, MemoryKind, PciAddress};
use uct::{Dmabuf, Error, ErrorKind, Piece, Result, Span};

use super::*;

thread_local! {
    /// The current device's ordinal plus one, or 0.
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// Work is numbered as it is queued, and ends in that order.
#[derive(Default)]
pub struct Fake {
    state: Mutex<State>,
    advanced: Condvar,
}

#[derive(Default)]
struct State {
    /// For each stream and event, the number of the last work that it stands for.
    marks: HashMap<usize, u64>,
    handles: usize,
    queued: u64,
    finished: u64,
    callbacks: Vec<(u64, Callback)>,
    references: [usize; 2],
    waiters: usize,
    releases: Vec<&'static str>,
}

impl Fake {
    pub fn leak() -> &'static Self {
        Box::leak(Box::default())
    }

    /// Queues some work, and gives its number.
    pub fn work(&self, stream: &Stream) -> u64 {
        let state = &mut *self.state.lock();
        state.queued += 1;
        state.marks.insert(stream.raw(), state.queued);
        state.queued
    }

    /// Ends all work up to this number.
    pub fn finish(&self, work: u64) {
        let mut state = self.state.lock();
        state.finished = work;
        state.callbacks.extract_if(.., |(due, _)| *due <= work).for_each(|(_, run)| run());
        self.advanced.notify_all();
    }

    /// Returns once some thread is blocked on work.
    pub fn await_waiter(&self) {
        while self.state.lock().waiters == 0 {
            std::thread::yield_now();
        }
    }

    /// How many streams and events exist.
    pub fn objects(&self) -> usize {
        self.state.lock().marks.len()
    }

    /// What has been released, in order.
    pub fn releases(&self) -> Vec<&'static str> {
        self.state.lock().releases.clone()
    }

    pub fn note_release(&self, what: &'static str) -> Result<()> {
        self.state.lock().releases.push(what);
        Ok(())
    }

    fn create(&self) -> usize {
        assert_ne!(CURRENT.get(), 0, "no context is current");
        let state = &mut *self.state.lock();
        state.handles += 1;
        state.marks.insert(state.handles, 0);
        state.handles
    }

    fn destroy(&self, handle: usize, what: &'static str) -> Result<()> {
        self.state.lock().marks.remove(&handle).expect("destroyed twice");
        self.note_release(what)
    }

    fn has_ended(&self, handle: usize) -> Result<bool> {
        let state = self.state.lock();
        Ok(state.marks[&handle] <= state.finished)
    }

    fn block_on(&self, handle: usize) -> Result<()> {
        let mut state = self.state.lock();
        let work = state.marks[&handle];
        state.waiters += 1;
        self.advanced.wait_while(&mut state, |state| state.finished < work);
        state.waiters -= 1;
        Ok(())
    }
}

/// Defines calls that the runtime does not make.
macro_rules! refuse {
    ($([$($unsafe:tt)?] $name:ident($($argument:ty),*) -> $output:ty;)*) => {$(
        $($unsafe)? fn $name(&self, $(_: $argument),*) -> Result<$output> {
            Err(Error::new(ErrorKind::Unsupported, stringify!($name)))
        }
    )*};
}

impl Devices for Fake {
    fn device_count(&self) -> Result<u32> {
        Ok(2)
    }

    fn properties(&self, ordinal: u32) -> Result<Properties> {
        Ok(Properties {
            name: "fake".into(),
            architecture: "fake1".into(),
            warp_size: 32,
            multiprocessors: [100, 4][ordinal as usize],
            alignment: 256,
            integrated: false,
            uuid: [ordinal as u8; 16],
            pci: PciAddress::NONE,
            memory: 1 << 30,
            small_bar: false,
            kernels_reach_host: true,
        })
    }

    fn current_device(&self) -> Option<u32> {
        (CURRENT.get() as u32).checked_sub(1)
    }

    fn current_context(&self) -> Option<ContextHandle> {
        (CURRENT.get() != 0).then(|| ContextHandle(CURRENT.get()))
    }

    fn is_active(&self, ordinal: u32) -> bool {
        self.state.lock().references[ordinal as usize] > 0
    }

    fn retain_context(&self, ordinal: u32) -> Result<ContextHandle> {
        self.state.lock().references[ordinal as usize] += 1;
        Ok(ContextHandle(ordinal as usize + 1))
    }

    unsafe fn release_context(&self, ordinal: u32) -> Result<()> {
        self.state.lock().references[ordinal as usize] -= 1;
        self.note_release("context")
    }

    fn enter(&self, context: &ContextHandle) -> Result<usize> {
        Ok(CURRENT.replace(context.raw()))
    }

    fn leave(&self, previous: usize) -> Result<()> {
        CURRENT.set(previous);
        Ok(())
    }
}

// SAFETY: its work touches no memory.
unsafe impl Work for Fake {
    fn exchange_capture_mode(&self, _: CaptureMode) -> CaptureMode {
        CaptureMode::RELAXED
    }

    fn capture_status(&self, _: &Stream) -> Result<CaptureStatus> {
        Ok(CaptureStatus::None)
    }

    fn create_stream(&self, _: bool, _: Priority) -> Result<Stream> {
        Ok(Stream(self.create()))
    }

    unsafe fn destroy_stream(&self, stream: &Stream) -> Result<()> {
        self.destroy(stream.raw(), "stream")
    }

    fn is_idle(&self, stream: &Stream) -> Result<bool> {
        self.has_ended(stream.raw())
    }

    fn synchronize(&self, stream: &Stream) -> Result<()> {
        self.block_on(stream.raw())
    }

    fn create_event(&self) -> Result<Event> {
        Ok(Event(self.create()))
    }

    unsafe fn destroy_event(&self, event: &Event) -> Result<()> {
        self.destroy(event.raw(), "event")
    }

    fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        let marks = &mut self.state.lock().marks;
        marks.insert(event.raw(), marks[&stream.raw()]);
        Ok(())
    }

    fn is_done(&self, event: &Event) -> Result<bool> {
        self.has_ended(event.raw())
    }

    fn wait(&self, event: &Event) -> Result<()> {
        self.block_on(event.raw())
    }

    fn hold(&self, stream: &Stream, event: &Event) -> Result<()> {
        let marks = &mut self.state.lock().marks;
        marks.insert(stream.raw(), marks[&stream.raw()].max(marks[&event.raw()]));
        Ok(())
    }

    fn call_back(&self, stream: &Stream, callback: Callback) -> Result<()> {
        let state = &mut *self.state.lock();
        state.callbacks.push((state.marks[&stream.raw()], callback));
        Ok(())
    }

    unsafe fn zero(&self, _: &Stream, _: usize, _: usize) -> Result<()> {
        Ok(())
    }

    refuse! {
        [] context_of(&Stream) -> ContextHandle;
        [unsafe] copy(&Stream, Piece) -> ();
    }
}

// SAFETY: it describes nothing, and allocates only memory that the CPU may not touch.
unsafe impl Memory for Fake {
    fn allocation_id(&self, _: usize) -> Option<u64> {
        None
    }

    fn allocate(&self, kind: MemoryKind, _: u32, length: usize, _: &Stream) -> Result<Span> {
        assert_eq!(kind, MemoryKind::PLAIN);
        Ok(Span { address: 4096, length })
    }

    unsafe fn free(&self, _: MemoryKind, _: Span) -> Result<()> {
        self.note_release("memory")
    }

    refuse! {
        [] describe(usize) -> MemoryInfo;
        [unsafe] pin(Span) -> ();
        [unsafe] unpin(Span) -> ();
    }
}

// SAFETY: it maps nothing.
unsafe impl Sharing for Fake {
    fn can_reach(&self, _: u32, _: u32) -> bool {
        false
    }

    refuse! {
        [] export_dmabuf(u32, Span) -> Dmabuf;
        [] export_handle(usize) -> IpcHandle;
        [] open_handle(&IpcHandle) -> usize;
        [unsafe] close_handle(usize) -> ();
        [] enable_peer(&ContextHandle) -> ();
    }
}
