//! Threads that help with a long copy, which one core cannot do as fast as a GPU's bus takes it.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use ucs::bytes::copy_past_caches;
use ucs::fork::Birth;
use uct::Piece;

/// A shorter copy is over before a helper has woken.
const SHORTEST: usize = 2 << 20;
/// A buffer of this length outgrows the caches, so its copies go past them, which saves reading
/// the destination. Each piece then costs a fence, which a short one does not repay.
const UNCACHED: usize = 16 << 20;
const SHORTEST_STREAMED: u64 = 16 << 10;
/// What a thread takes at a time.
const SHARE: u64 = 128 << 10;
/// How long a helper looks out for the next copy of a pipeline before it sleeps.
const LINGER: Duration = Duration::from_micros(100);
/// With the caller, this many are as fast as a socket's memory.
const MOST_BY_DEFAULT: usize = 7;

/// The copy threads of a context. None starts before a copy needs it.
#[derive(Debug)]
pub(crate) struct CopyPool {
    /// `None` leaves the number to the CPU set.
    size: Option<usize>,
    threads: OnceLock<Vec<JoinHandle<()>>>,
    slot: Arc<JobSlot>,
    birth: Birth,
}

/// Where the latest copy is posted.
#[derive(Debug, Default)]
struct JobSlot {
    /// Counts the postings. It changes under the lock.
    generation: AtomicU64,
    /// `None`, once posted, dismisses the helpers.
    job: Mutex<Option<Arc<Job>>>,
    posted: Condvar,
}

#[derive(Debug)]
struct Job {
    pieces: Vec<Piece>,
    copy: unsafe fn(&[Piece]),
    /// The number of pieces that make a share.
    step: usize,
    taken: AtomicUsize,
    done: AtomicUsize,
}

impl CopyPool {
    pub fn new(size: Option<usize>) -> Self {
        Self { size, threads: OnceLock::new(), slot: Arc::default(), birth: Birth::now() }
    }

    /// The threads that share a long copy now, the caller's included.
    pub fn threads(&self) -> usize {
        1 + self.threads.get().map_or(0, Vec::len)
    }

    /// Copies `pieces`, which total `length`, and returns once they have all arrived. The caller
    /// takes part, so helpers that get no CPU delay nothing that they have not begun. `whole` is the
    /// length of the longer side: all of a local buffer, but only the copied part of a peer's.
    ///
    /// # Safety
    /// Both sides of each are live host memory, and no reference to a destination exists.
    #[inline]
    pub unsafe fn copy(&self, pieces: &[Piece], length: usize, whole: usize) {
        // SAFETY: by this function's contract.
        unsafe {
            if length < SHORTEST {
                copy_alone(pieces)
            } else {
                self.copy_long(pieces, length, whole)
            }
        }
    }

    /// # Safety
    /// As for [`CopyPool::copy`].
    #[inline(never)]
    unsafe fn copy_long(&self, pieces: &[Piece], length: usize, whole: usize) {
        let overlaps = |piece: &Piece| piece.destination.abs_diff(piece.source) < piece.length;
        let copy = if whole < UNCACHED { copy_alone } else { stream_alone };
        // SAFETY: by this function's contract, and only pieces that do not overlap are streamed.
        unsafe {
            if pieces.iter().any(overlaps) {
                return copy_alone(pieces);
            } else if self.threads.get_or_init(|| self.start()).is_empty() {
                return copy(pieces);
            }
        }
        let cut = |&Piece { destination, source, length }: &Piece| {
            (0..length).step_by(SHARE as usize).map(move |at| Piece {
                destination: destination + at,
                source: source + at,
                length: SHARE.min(length - at),
            })
        };
        let pieces: Vec<Piece> = pieces.iter().flat_map(cut).collect();
        let step = (SHARE as usize * pieces.len() / length).max(1);
        let job = Arc::new(Job { pieces, copy, step, taken: 0.into(), done: 0.into() });
        self.slot.post(Some(Arc::clone(&job)));
        job.work();
        // Pairs with the release in `Job::work`.
        while job.done.load(Acquire) < job.pieces.len() {
            thread::yield_now();
        }
    }

    /// The threads inherit the caller's CPU set, and by default leave a quarter of it alone.
    fn start(&self) -> Vec<JoinHandle<()>> {
        let size = self.size.unwrap_or_else(|| {
            let cpus = thread::available_parallelism().map_or(1, usize::from);
            (cpus * 3 / 4).saturating_sub(1).min(MOST_BY_DEFAULT)
        });
        let spawn = |_| {
            let slot = Arc::clone(&self.slot);
            ucs::signals::spawn("ucxide-copy", move || slot.help())
                .inspect_err(|error| log!(Debug, "no copy thread: {error}"))
                .ok()
        };
        (0..size).map_while(spawn).collect()
    }
}

impl Drop for CopyPool {
    fn drop(&mut self) {
        let Some(threads) = self.threads.take() else { return };
        if self.birth.inherited() {
            // A forked child has none of them, and may find their lock taken.
            return std::mem::forget(threads);
        }
        self.slot.post(None);
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl JobSlot {
    fn post(&self, job: Option<Arc<Job>>) {
        let mut posted = self.job.lock();
        *posted = job;
        self.generation.fetch_add(1, Relaxed);
        drop(posted);
        self.posted.notify_all();
    }

    fn help(&self) {
        let mut seen = 0;
        loop {
            let idle_since = Instant::now();
            while self.generation.load(Relaxed) == seen && idle_since.elapsed() < LINGER {
                std::hint::spin_loop();
            }
            let mut posted = self.job.lock();
            self.posted.wait_while(&mut posted, |_| self.generation.load(Relaxed) == seen);
            seen = self.generation.load(Relaxed);
            let Some(job) = posted.clone() else { return };
            drop(posted);
            job.work();
        }
    }
}

impl Job {
    fn work(&self) {
        while let Some(rest @ [_, ..]) = self.pieces.get(self.taken.fetch_add(self.step, Relaxed)..)
        {
            let share = &rest[..self.step.min(rest.len())];
            // SAFETY: whoever posted the job vouches for the memory until all of it is done.
            unsafe { (self.copy)(share) };
            self.done.fetch_add(share.len(), Release);
        }
    }
}

/// # Safety
/// As for [`CopyPool::copy`].
#[inline]
pub(super) unsafe fn copy_alone(pieces: &[Piece]) {
    for &Piece { destination, source, length } in pieces {
        // SAFETY: by this function's contract.
        unsafe { ptr::copy(source as *const u8, destination as *mut u8, length as usize) }
    }
}

/// # Safety
/// As for [`CopyPool::copy`], and no piece overlaps itself.
unsafe fn stream_alone(pieces: &[Piece]) {
    for piece @ &Piece { destination, source, length } in pieces {
        // SAFETY: by this function's contract.
        unsafe {
            match length {
                ..SHORTEST_STREAMED => copy_alone(std::slice::from_ref(piece)),
                _ => copy_past_caches(source as *const u8, destination as *mut u8, length as usize),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_start_with_the_first_long_copy_and_callers_may_overlap() {
        let copy_pool = CopyPool::new(Some(3));
        let copy = |length: usize, block: usize| {
            let source: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            let mut sink = vec![0u8; length];
            let (to, from) = (sink.as_mut_ptr() as u64, source.as_ptr() as u64);
            let piece = |at: usize| Piece {
                destination: to + at as u64,
                source: from + at as u64,
                length: block.min(length - at) as u64,
            };
            let pieces: Vec<Piece> = (0..length).step_by(block).map(piece).collect();
            // SAFETY: the pieces lie in the two vectors.
            unsafe { copy_pool.copy(&pieces, length, length % 2 * UNCACHED) };
            assert!(sink == source, "{length} bytes in blocks of {block}");
        };
        copy(SHORTEST - 1, usize::MAX);
        assert!(copy_pool.threads.get().is_none());
        thread::scope(|scope| {
            for block in [1000, 300_001, usize::MAX] {
                scope.spawn(move || (0..8).for_each(|more| copy(SHORTEST + more * 77_777, block)));
            }
        });
        assert_eq!(copy_pool.threads.get().unwrap().len(), 3);
    }
}
