//! Waiting for a peer to write this rank's memory.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use ucp::{Error, ErrorKind, Result, Word};

use super::Group;
use crate::heap::Place;
use crate::{Element, Slice};

/// The looks between two readings of the clock.
const SPINS: usize = 32;
/// After this long a waiter yields, in case the writer needs its core, and then it naps.
const YIELD_AFTER: Duration = Duration::from_micros(10);
const NAP_AFTER: Duration = Duration::from_micros(200);
/// A store through a mapping wakes nobody, so each nap is an eighth of the wait so far, up to this.
const LONGEST_NAP: Duration = Duration::from_millis(10);

impl Group {
    /// Waits until this rank's own `word` meets `condition`, and gives the value that did.
    ///
    /// # Errors
    /// The job's, if that fails first. [`TimedOut`](ErrorKind::TimedOut) after `UCX_JOB_TIMEOUT`, which
    /// does not fail the job.
    pub fn wait_until<'a, T: Word + Element>(
        &self,
        word: impl Into<Slice<'a, T>>,
        mut condition: impl FnMut(T) -> bool,
    ) -> Result<T> {
        let (place, tree) = (self.place(word.into(), size_of::<T>())?, &self.0.tree);
        let mut met = || Ok::<_, Error>(Some(load(&place)?).filter(|&value| condition(value)));
        let (mut start, mut wakeup) = (None, None);
        loop {
            for _ in 0..if wakeup.is_none() && place.heap.is_host() { SPINS } else { 1 } {
                if let Some(value) = met()? {
                    return Ok(value);
                }
                self.worker().progress();
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited < NAP_AFTER {
                if waited >= YIELD_AFTER {
                    std::thread::yield_now();
                }
                continue;
            }

            let wakeup = match &mut wakeup {
                Some(wakeup) => wakeup,
                None => wakeup.insert(self.worker().wakeup()?),
            };
            let (health, may_sleep) = (tree.check(), wakeup.arm()?);
            // Either call can serve the awaited write, and a writer may leave straight after it.
            if let Some(value) = met()? {
                return Ok(value);
            }
            health?;
            if waited >= tree.timeout {
                let (rank, timeout) = (self.rank(), tree.timeout);
                let message =
                    format!("rank {rank} waited {timeout:?} for a word (UCX_JOB_TIMEOUT)");
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            if may_sleep {
                let nap = LONGEST_NAP.min(waited / 8).try_into().ok();
                // However this ends, the word is looked at again.
                let _ = poll(&mut [PollFd::new(wakeup, PollFlags::IN)], nap.as_ref());
            }
        }
    }
}

#[inline]
fn load<T: Word + Element>(&Place { heap, offset }: &Place<'_>) -> Result<T> {
    let mut value = T::new_zeroed();
    if !heap.is_host() {
        return heap.region().read(offset, value.as_mut_bytes()).map(|()| value);
    }
    let (word, bytes) = (heap.region().as_ptr().wrapping_add(offset), value.as_mut_bytes());
    // SAFETY: the word is aligned host memory of the heap, to whose bytes no reference exists. The
    // acquire pairs with the writer's atomic.
    unsafe {
        match size_of::<T>() {
            4 => {
                bytes.copy_from_slice(&AtomicU32::from_ptr(word.cast()).load(Acquire).to_ne_bytes())
            }
            _ => {
                bytes.copy_from_slice(&AtomicU64::from_ptr(word.cast()).load(Acquire).to_ne_bytes())
            }
        }
    }
    Ok(value)
}
