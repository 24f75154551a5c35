//! The puts and atomics whose calls have returned before they arrived.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use ucp::{Output, Owned, Request, Result};

use super::Group;

/// After this many to one rank a call waits for them, which bounds the memory that they take.
const MOST_TO_A_RANK: usize = 256;

/// How many there may be for each rank, so that waiting for them costs nothing for other ranks.
pub(super) type Outstanding = Mutex<FxHashMap<usize, usize>>;

impl Group {
    /// Lets an access to `rank` go on by itself.
    #[inline]
    pub(super) fn detach<B: Owned, O: Output<B>>(
        &self,
        mut request: Request<B, O>,
        rank: usize,
    ) -> Result<()> {
        if request.test() || rank == self.rank() {
            return Ok(request.wait().map(drop)?);
        }
        drop(request);
        let mut outstanding = self.0.outstanding.lock();
        let count = outstanding.entry(rank).or_default();
        *count += 1;
        if count.is_multiple_of(MOST_TO_A_RANK) {
            drop(outstanding);
            self.endpoint(rank)?.flush()?;
        }
        Ok(())
    }

    /// Makes this rank's later accesses to any rank take effect there after its earlier ones to the
    /// same rank. It does not wait.
    pub fn fence(&self) -> Result<()> {
        self.0.tree.check_process()?;
        // This orders what went through mappings.
        fence(SeqCst);
        let fence =
            |&rank| self.endpoint(rank)?.fence().map_err(|error| self.0.tree.blame(rank, error));
        self.0.outstanding.lock().keys().try_for_each(fence)
    }

    /// Waits until all this rank's puts and atomics have arrived, and reports the first that failed.
    pub fn quiet(&self) -> Result<()> {
        self.0.tree.check_process()?;
        fence(SeqCst);
        // The lock is kept, so that another thread's call cannot return ahead of these flushes.
        let mut outstanding = self.0.outstanding.lock();
        let start = |(rank, _)| Ok((rank, self.endpoint(rank)?.start_flush()));
        let mut outcome = Ok(());
        for (rank, flush) in outstanding.drain().map(start).collect::<Result<Vec<_>>>()? {
            outcome = outcome.and(flush.wait().map_err(|error| self.0.tree.blame(rank, error)));
        }
        outcome
    }
}
