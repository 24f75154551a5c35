//! Letting one thread use a lock with no atomic instruction.
//!
//! The favoured thread marks the lock in a record of its own and then checks that it is still
//! favoured, with no fence in between. Another thread withdraws the favour and then has the kernel
//! run a fence on every CPU of the process, which stands in for the missing one: after it, either
//! the mark is visible, or the favoured thread's check will fail.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::time::Duration;
use std::{ptr, thread};

use parking_lot::Mutex;
use rustix::thread::{MembarrierCommand, membarrier};

/// The address of the [`Bias`] whose lock a thread holds by favour, or 0. Records are never freed.
#[repr(align(128))]
#[derive(Default)]
pub(super) struct Record(AtomicUsize);

/// The records of threads that have ended. A thread that takes one over inherits its favours.
static SPARE: Mutex<Vec<&'static Record>> = Mutex::new(Vec::new());
static ENABLED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static RECORD: Cell<Option<&'static Record>> = const { Cell::new(None) };
    static RETURN_AT_EXIT: ReturnAtExit = const { ReturnAtExit };
}

struct ReturnAtExit;

impl Drop for ReturnAtExit {
    fn drop(&mut self) {
        // A forked child can find this locked for ever, and then merely loses the record.
        if let (Some(record), Some(mut spare)) = (RECORD.take(), SPARE.try_lock()) {
            spare.push(record);
        }
    }
}

/// Allows favours from now on, if the kernel has the fence. This can take tens of milliseconds.
pub(super) fn enable() {
    ENABLED.store(membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok(), Release);
}

impl Record {
    /// The calling thread's, if favours are possible.
    pub fn current() -> Option<&'static Self> {
        if RECORD.get().is_none()
            && ENABLED.load(Acquire)
            && RETURN_AT_EXIT.try_with(|_| ()).is_ok()
        {
            let spare = SPARE.try_lock().and_then(|mut spare| spare.pop());
            RECORD.set(Some(spare.unwrap_or_else(|| Box::leak(Box::default()))));
        }
        RECORD.get()
    }

    /// Lets go of the lock. Pairs with the acquire in [`Bias::is_held_by`].
    #[inline(always)]
    pub fn leave(&self) {
        self.0.store(0, Release);
    }
}

/// Which thread a lock favours, if any. Only the holder of the lock proper changes it.
#[derive(Default)]
pub(super) struct Bias(AtomicPtr<Record>);

impl Bias {
    /// Takes the lock, if it favours the calling thread.
    #[inline(always)]
    pub fn enter(&self) -> Option<&'static Record> {
        // A thread holds one lock at a time in this way.
        let record = RECORD.get().filter(|record| record.0.load(Relaxed) == 0)?;
        record.0.store(ptr::from_ref(self) as usize, Relaxed);
        compiler_fence(SeqCst);
        if ptr::eq(self.0.load(Acquire), record) {
            return Some(record);
        }
        record.leave();
        None
    }

    pub fn grant(&self, record: &'static Record) {
        self.0.store(ptr::from_ref(record).cast_mut(), Release);
    }

    /// Ends the favour, and gives the thread that had it, which may still hold the lock.
    pub fn withdraw(&self) -> Option<&'static Record> {
        // SAFETY: the pointer is null, or is a record, which lives for ever.
        let record = unsafe { self.0.load(Relaxed).as_ref() }?;
        self.0.store(ptr::null_mut(), SeqCst);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // A filter on system calls has come since. A timer tick on each CPU is a fence too.
            ENABLED.store(false, Relaxed);
            thread::sleep(Duration::from_millis(50));
        }
        Some(record)
    }

    pub fn is_held_by(&self, record: &Record) -> bool {
        record.0.load(Acquire) == ptr::from_ref(self) as usize
    }
}

/// Whether new favours may be granted.
pub(super) fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}
