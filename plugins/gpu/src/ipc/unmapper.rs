//! Closes mappings on a thread of its own, since a driver may first wait for the application's kernels.
//! The worker then goes on with host memory. NVIDIA's driver holds up the context's copies all the same.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::mapping::Mapping;
use crate::runtime::Background;

/// How long a caller waits. On an idle GPU the memory is then free before its owner hears of the
/// transfer's end, and can allocate it again.
const TIMEOUT: Duration = Duration::from_millis(100);

/// A mapping, and a channel whose end says that it is closed.
type Job = (Mapping, Arc<Sender<()>>);

#[derive(Default)]
pub(super) struct Unmapper(Mutex<Option<Queue>>);

struct Queue {
    /// It is dropped first, which ends the thread.
    jobs: Sender<Job>,
    latest: Weak<Sender<()>>,
    _thread: Background,
}

impl Unmapper {
    /// Waits for the mapping to close, but only briefly, and not at all behind one that is overdue.
    pub fn close(&self, mapping: Mapping) {
        let mut queue = self.0.lock();
        if queue.is_none() {
            let (jobs, taken) = mpsc::channel();
            let thread = Background::spawn("ucxide-unmap", || taken.into_iter().for_each(drop));
            *queue = thread.ok().map(|_thread| Queue { jobs, latest: Weak::new(), _thread });
        }
        let Some(queue) = &mut *queue else { return drop(mapping) };
        let is_idle = queue.latest.strong_count() == 0;
        let (open, closed) = mpsc::channel();
        let open = Arc::new(open);
        queue.latest = Arc::downgrade(&open);
        if queue.jobs.send((mapping, open)).is_ok() && is_idle {
            _ = closed.recv_timeout(TIMEOUT);
        }
    }
}
