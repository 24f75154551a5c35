//! Running a model.
//!
//! Loom's objects cannot lie in statics or in zeroed memory, as the product's do. So each run starts
//! with a stock of them, and hands one to each address that is used.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::atomic::Ordering;
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::AtomicU64;
use loom::thread::Thread;

/// Loom objects, of which the first belong to these addresses.
struct Stock<T>([T; 24], RefCell<Vec<usize>>);

impl<T> Stock<T> {
    fn new(make: fn() -> T) -> Self {
        Self(std::array::from_fn(|_| make()), RefCell::default())
    }

    fn at(&self, address: usize) -> &T {
        let mut taken = self.1.borrow_mut();
        let index = taken.iter().position(|&other| other == address).unwrap_or(taken.len());
        if index == taken.len() {
            taken.push(address);
        }
        &self.0[index]
    }
}

pub(crate) struct Run {
    atomics: Stock<AtomicU64>,
    bytes: Stock<UnsafeCell<()>>,
    mutex: Mutex<()>,
    /// A bit for each descriptor that is readable, and those who wait for some of the bits.
    pub readable: AtomicU64,
    pub sleepers: RefCell<Vec<(u64, Thread)>>,
    pub descriptors: Cell<u32>,
    /// Those who wait on a futex, with its address.
    pub futexes: RefCell<Vec<(usize, Thread)>>,
    clock: Cell<Duration>,
}

// Loom runs all its threads on the one that called it.
std::thread_local! {
    static RUN: Cell<Option<&'static Run>> = const { Cell::new(None) };
    static PREPARING: Cell<bool> = const { Cell::new(false) };
    static WEAKENED: Cell<Option<(&'static str, &'static str)>> = const { Cell::new(None) };
}

/// The current run, unless loom is to know nothing of what happens now.
pub(crate) fn run() -> Option<&'static Run> {
    RUN.get().filter(|_| !PREPARING.get() && !std::thread::panicking())
}

pub(crate) fn new_descriptor() -> u32 {
    let descriptors = &RUN.get().unwrap().descriptors;
    descriptors.replace(descriptors.get() + 1)
}

/// Each reading moves it on. Loom needs every run to repeat the one before, which a real one would not.
pub(crate) fn read_clock() -> Duration {
    let clock = &RUN.get().unwrap().clock;
    clock.replace(clock.get() + Duration::from_micros(100))
}

pub(crate) fn atomic_at<T>(address: &T) -> Option<&'static AtomicU64> {
    run().map(|run| run.atomics.at(std::ptr::from_ref(address).addr()))
}

pub(crate) fn hold_the_mutex() -> impl Sized {
    /// Loom cannot be called once it has found a fault.
    struct Held<T>(Option<T>);

    impl<T> Drop for Held<T> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                std::mem::forget(self.0.take());
            }
        }
    }

    Held(run().map(|run| run.mutex.lock().unwrap()))
}

/// The ordering that the caller's `operation` gets.
#[track_caller]
pub(crate) fn granted(operation: &str, ordering: Ordering) -> Ordering {
    let caller = Location::caller().file();
    match WEAKENED.get() {
        Some((file, weakened)) if weakened == operation && caller.ends_with(file) => {
            Ordering::Relaxed
        }
        _ => ordering,
    }
}

/// Tells loom of a plain read, so that it can find a race.
pub fn reads<T>(address: *const T) {
    run().inspect(|run| run.bytes.at(address.addr()).with(|_| ()));
}

/// Likewise for a write.
pub fn writes<T>(address: *const T) {
    run().inspect(|run| run.bytes.at(address.addr()).with_mut(|_| ()));
}

/// Sets a model up, out of loom's sight. This comes before all else.
pub fn prepare<T>(set_up: impl FnOnce() -> T) -> T {
    PREPARING.set(true);
    let prepared = set_up();
    PREPARING.set(false);
    prepared
}

/// Runs `model` in every order of its threads that has at most `preemptions`.
pub fn explore(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 20_000);
    builder.check(move || {
        let run = Box::into_raw(Box::new(Run {
            atomics: Stock::new(AtomicU64::default),
            bytes: Stock::new(UnsafeCell::default),
            mutex: Mutex::default(),
            readable: AtomicU64::default(),
            sleepers: RefCell::default(),
            descriptors: Cell::new(0),
            futexes: RefCell::default(),
            clock: Cell::default(),
        }));
        // SAFETY: it is freed only below, once the model has joined its threads.
        RUN.set(Some(unsafe { &*run }));
        model();
        RUN.set(None);
        // SAFETY: it came from a box, and nothing refers to it any more.
        drop(unsafe { Box::from_raw(run) });
    });
}

/// What `explore` says of a model if each `operation` in `file` orders nothing.
pub fn fault_without(file: &'static str, operation: &'static str, explore: fn()) -> Option<String> {
    WEAKENED.set(Some((file, operation)));
    let panic = catch_unwind(AssertUnwindSafe(explore)).err();
    WEAKENED.set(None);
    RUN.set(None);
    let text = |panic: Box<dyn std::any::Any + Send>| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    };
    panic.map(text)
}
