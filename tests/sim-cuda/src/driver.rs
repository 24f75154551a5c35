//! The tables of every live object, behind one lock.
//!
//! Nothing waits for a stream or copies a transfer's bytes while it holds the lock.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::context::Context;
use crate::memory::physical::Physical;
use crate::memory::space::Space;
use crate::work::capture::Capture;
use crate::work::event::Event;
use crate::work::kernel::Module;
use crate::work::stream::Stream;

/// A context, stream, event, module or VMM handle. None is reused, so a stale one is an error.
pub(crate) type Handle = usize;

#[derive(Default)]
pub(crate) struct Driver {
    pub(crate) contexts: BTreeMap<Handle, Context>,
    /// How often each primary context that a reset has destroyed is still retained.
    pub(crate) reset_references: BTreeMap<Handle, usize>,
    pub(crate) streams: BTreeMap<Handle, Stream>,
    pub(crate) events: BTreeMap<Handle, Event>,
    pub(crate) captures: BTreeMap<Handle, Capture>,
    pub(crate) modules: BTreeMap<Handle, Module>,
    pub(crate) physicals: BTreeMap<Handle, Physical>,
    pub(crate) space: Space,
}

pub(crate) fn lock() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    DRIVER.lock().unwrap()
}

/// Handles below this are kept for the special streams and the primary contexts.
const FIRST_HANDLE: Handle = 0x10000;

pub(crate) fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(FIRST_HANDLE);
    NEXT.fetch_add(16, Ordering::Relaxed)
}
