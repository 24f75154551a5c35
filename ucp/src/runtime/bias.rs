//! Lock bias: letting one thread use a lock with no atomic instruction.
//!
//! The owner of the bias names the lock in a word of its own, its *mark*, and then checks that it is
//! still the owner, with no fence in between. Another thread withdraws the bias and then has the
//! kernel run a fence on every CPU of the process, which stands in for the missing one: after it,
//! either the mark is visible, or the owner's check will fail.
//!
//! The kernel zeroes the marks in a forked child, and a mark of zero is never [`FREE`]. So a child
//! cannot enter by an inherited bias, and only the slow path has to check for a fork.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};
use std::time::Duration;
use std::{ptr, thread};

use parking_lot::Mutex;
use rustix::thread::{MembarrierCommand, membarrier};
use ucs::fork::word_wiped_on_fork;

/// A thread's word: [`FREE`], [`UNUSABLE`], or the address of the [`Bias`] by which it holds a lock.
/// Marks are never freed.
pub(super) type Mark = AtomicUsize;

/// What a holder stores, with release ordering, to let go.
pub(super) const FREE: usize = 1;
const UNUSABLE: usize = 0;

/// Stands in for the mark of a thread that has none, which saves [`Bias::enter`] a test.
static NO_MARK: Mark = Mark::new(UNUSABLE);
/// The marks of threads that have ended. A thread that takes one over inherits its biases.
static SPARE: Mutex<Vec<&'static Mark>> = Mutex::new(Vec::new());
static ENABLED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static MARK: Cell<&'static Mark> = const { Cell::new(&NO_MARK) };
    static RETURN_AT_EXIT: ReturnAtExit = const { ReturnAtExit };
}

struct ReturnAtExit;

impl Drop for ReturnAtExit {
    fn drop(&mut self) {
        // A forked child can find this locked for ever, and then merely loses the mark.
        if let Some(mut spare) = SPARE.try_lock() {
            spare.push(MARK.replace(&NO_MARK));
        }
    }
}

/// Allows biases from now on, if the kernel has the fence. The first call in a process that has
/// several threads takes tens of milliseconds.
pub(super) fn enable() {
    ENABLED.store(membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok(), Release);
}

/// Tells the calling thread from the others that are alive.
pub(super) fn thread_id() -> usize {
    MARK.with(|mark| ptr::from_ref(mark).addr())
}

/// The calling thread's mark, if it can have one.
fn own_mark() -> Option<&'static Mark> {
    let is_usable = |mark: &&Mark| mark.load(Relaxed) != UNUSABLE;
    if !is_usable(&MARK.get()) {
        RETURN_AT_EXIT.try_with(|_| ()).ok()?;
        let spare = SPARE.try_lock().and_then(|mut spare| spare.pop()).filter(is_usable);
        let mark = spare.or_else(word_wiped_on_fork)?;
        mark.store(FREE, Release);
        MARK.set(mark);
    }
    Some(MARK.get())
}

/// The mark of the thread to which a lock is biased, if any. Only a thread that holds the lock in
/// the ordinary way changes it.
#[derive(Default)]
pub(super) struct Bias(AtomicPtr<Mark>);

impl Bias {
    /// Takes the lock, if it is biased to the calling thread, and gives the mark that now holds it.
    #[inline(always)]
    pub fn enter(&self) -> Option<&'static Mark> {
        let mark = MARK.get();
        // A thread holds one lock at a time in this way.
        if mark.load(Relaxed) != FREE {
            return None;
        }
        // A thread that waits for this one to leave another lock may see this store and miss `FREE`.
        mark.store(self.address(), Release);
        compiler_fence(SeqCst);
        if ptr::eq(self.0.load(Acquire), mark) {
            return Some(mark);
        }
        std::hint::cold_path();
        mark.store(FREE, Release);
        None
    }

    /// Biases the lock to the calling thread, which holds it, and gives the mark that now holds it too.
    pub fn grant(&self) -> Option<&'static Mark> {
        let mark = ENABLED.load(Acquire).then(own_mark)??;
        (mark.load(Relaxed) == FREE).then(|| {
            mark.store(self.address(), Release);
            self.0.store(ptr::from_ref(mark).cast_mut(), Release);
            mark
        })
    }

    /// Ends the bias, and gives the mark of its owner, which may still hold the lock.
    pub fn withdraw(&self) -> Option<&'static Mark> {
        let mark = self.owner()?;
        self.0.store(ptr::null_mut(), SeqCst);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // A filter on system calls has come since. A timer tick on each CPU is a fence too.
            ENABLED.store(false, Relaxed);
            thread::sleep(Duration::from_millis(50));
        }
        Some(mark)
    }

    pub fn owner(&self) -> Option<&'static Mark> {
        // SAFETY: the pointer is null, or is a mark, which lives for ever.
        unsafe { self.0.load(Relaxed).as_ref() }
    }

    pub fn is_held_by(&self, mark: &Mark) -> bool {
        mark.load(Acquire) == self.address()
    }

    #[inline(always)]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}
