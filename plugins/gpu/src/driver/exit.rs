//! Keeps threads out of a vendor's libraries while the process exits.
//!
//! `exit` runs the libraries' static destructors while other threads go on. Handlers run in the
//! reverse order of their registration, so one that is registered after a library has started runs
//! before those destructors. Ours refuses new calls, and waits for those that are under way.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use ucs::fork::Birth;

/// A call may be waiting for a kernel that never ends, which must not keep the process alive.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The bit of [`CALLS`] that is set once the process exits.
const EXITING: usize = 1 << (usize::BITS - 1);

/// How many [`Call`]s exist.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static BIRTH: OnceLock<Birth> = OnceLock::new();

/// A use of a vendor's library, for whose end `exit` waits.
#[must_use]
pub struct Call(());

impl Call {
    /// Begins one, unless the process is exiting.
    #[inline]
    pub fn begin() -> Option<Self> {
        let (before, call) = (CALLS.fetch_add(1, Acquire), Self(()));
        (before & EXITING == 0).then_some(call)
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Release);
    }
}

/// Has `exit` end all [`Call`]s before it runs the destructors that are registered by now.
pub fn register_handler() {
    extern "C" fn end_calls() {
        let first = CALLS.fetch_or(EXITING, Relaxed) & EXITING == 0;
        // A forked child has the count, but not the threads that would bring it down.
        if first && BIRTH.get().is_some_and(|birth| !birth.inherited()) {
            let start = Instant::now();
            while CALLS.load(Acquire) != EXITING && start.elapsed() < TIMEOUT {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }

    BIRTH.get_or_init(Birth::now);
    // It fails only for lack of memory, and then the process exits as it would have.
    // SAFETY: the C library runs the handler before it unloads this code.
    unsafe { libc::atexit(end_calls) };
}
