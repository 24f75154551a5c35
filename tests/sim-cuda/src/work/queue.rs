//! The thread behind a stream, which runs operations late and in order.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use crate::settings;
use crate::status::*;

/// The first error of a context's work. It is sticky: later work is skipped and calls report it.
#[derive(Clone, Default)]
pub(super) struct Fault(Arc<OnceLock<Status>>);

impl Fault {
    pub(super) fn check(&self) -> Result {
        self.0.get().map_or(Ok(()), |&status| Err(status))
    }
}

#[derive(Default)]
struct Counts {
    submitted: u64,
    finished: u64,
}

/// How far a queue has come. It outlives the queue while work or marks remain.
pub(super) struct Progress {
    counts: Mutex<Counts>,
    advanced: Condvar,
    fault: Fault,
}

impl Progress {
    /// The point after everything submitted so far.
    pub(super) fn mark(self: &Arc<Self>) -> Mark {
        Mark { progress: self.clone(), count: self.counts.lock().unwrap().submitted }
    }
}

/// A point in a queue.
#[derive(Clone)]
pub(crate) struct Mark {
    progress: Arc<Progress>,
    count: u64,
}

impl Mark {
    pub(crate) fn query(&self) -> Result {
        let reached = self.progress.counts.lock().unwrap().finished >= self.count;
        self.progress.fault.check()?;
        require(reached, NOT_READY)
    }

    pub(crate) fn wait(&self) -> Result {
        let Progress { counts, advanced, fault } = &*self.progress;
        drop(advanced.wait_while(counts.lock().unwrap(), |counts| counts.finished < self.count));
        fault.check()
    }
}

pub(crate) type Action = Box<dyn FnOnce() -> Result + Send>;

/// Unlike an `Action` it runs after a fault too, and is told of it.
pub(super) type Step = Box<dyn FnOnce(Result) -> Result + Send>;

struct Operation {
    due: Instant,
    after: Vec<Mark>,
    step: Step,
}

/// Dropping a queue lets its thread finish the submitted work and end.
pub(super) struct Queue {
    operations: mpsc::Sender<Operation>,
    pub(super) progress: Arc<Progress>,
}

impl Queue {
    pub(super) fn start(fault: Fault) -> Result<Self> {
        let progress =
            Arc::new(Progress { counts: Mutex::default(), advanced: Condvar::new(), fault });
        let (operations, receiver) = mpsc::channel();
        let shared = progress.clone();
        thread::Builder::new()
            .name("sim-cuda-stream".into())
            .spawn(move || run(receiver, &shared))
            .map_err(|_| OUT_OF_MEMORY)?;
        Ok(Self { operations, progress })
    }

    /// Queues `step` to run once every mark in `after` is reached.
    pub(super) fn submit(&self, after: Vec<Mark>, step: Step) -> Mark {
        // The delay runs from submission, so that a batch pays it once, like a launch latency.
        let due = Instant::now() + settings::get().delay;
        let mut counts = self.progress.counts.lock().unwrap();
        counts.submitted += 1;
        self.operations.send(Operation { due, after, step }).expect("the stream thread lives");
        Mark { progress: self.progress.clone(), count: counts.submitted }
    }
}

static HELD: Mutex<bool> = Mutex::new(false);
static RELEASED: Condvar = Condvar::new();

/// While on, no queue starts an operation.
pub(crate) fn hold(on: bool) {
    *HELD.lock().unwrap() = on;
    RELEASED.notify_all();
}

thread_local! {
    static ON_STREAM_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Whether the caller is a host function, which may not call the driver.
pub(crate) fn on_stream_thread() -> bool {
    ON_STREAM_THREAD.get()
}

fn run(operations: mpsc::Receiver<Operation>, progress: &Progress) {
    ON_STREAM_THREAD.set(true);
    for Operation { due, after, step } in operations {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        for mark in after {
            // Another context's fault does not spread to this one.
            mark.wait().ok();
        }
        drop(RELEASED.wait_while(HELD.lock().unwrap(), |held| *held));
        if let Err(status) = step(progress.fault.check()) {
            progress.fault.0.get_or_init(|| status);
        }
        progress.counts.lock().unwrap().finished += 1;
        progress.advanced.notify_all();
    }
}
