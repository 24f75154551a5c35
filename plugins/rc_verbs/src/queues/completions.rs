//! A port's completion queue, as one worker polls it.

use std::collections::VecDeque;
use std::sync::Arc;

use ibverbs_sys::ibv_wc;
use uct::Result;

use super::Budget;
use crate::verbs::CompletionQueue;

/// The completions taken by one poll.
pub const BATCH: usize = 16;

pub struct Completions {
    pub queue: Arc<CompletionQueue>,
    capacity: usize,
    /// Completions that were taken from the queue and are yet to be dealt with.
    stash: VecDeque<ibv_wc>,
    /// Whether a signal was requested and has not been taken.
    is_armed: bool,
}

impl Completions {
    pub fn new(queue: Arc<CompletionQueue>, budget: Budget) -> Self {
        Self { queue, capacity: budget.completions(), stash: VecDeque::new(), is_armed: false }
    }

    #[inline]
    pub fn has_stash(&self) -> bool {
        !self.stash.is_empty()
    }

    /// Takes the next completions, and returns their number.
    #[inline(always)]
    pub fn poll(&mut self, batch: &mut [ibv_wc]) -> Result<usize> {
        if self.stash.is_empty() {
            return self.queue.poll(batch);
        }
        Ok(self.unstash(batch))
    }

    #[cold]
    fn unstash(&mut self, batch: &mut [ibv_wc]) -> usize {
        let count = self.stash.len().min(batch.len());
        batch.iter_mut().zip(self.stash.drain(..count)).for_each(|(place, next)| *place = next);
        count
    }

    /// Has the next poll give these again, which are the last that were taken.
    pub fn put_back(&mut self, completions: &[ibv_wc]) {
        completions.iter().rev().for_each(|&completion| self.stash.push_front(completion));
    }

    /// Moves every completion that is ready now to the stash. A queue that has failed says so again
    /// at the next poll.
    pub fn gather(&mut self) {
        let mut batch = [ibv_wc::default(); BATCH];
        for _ in 0..self.capacity.div_ceil(BATCH) {
            let count = self.queue.poll(&mut batch).unwrap_or(0);
            self.stash.extend(&batch[..count]);
            if count < BATCH {
                break;
            }
        }
    }

    /// Takes the completions that are ready and `wanted`, ahead of the others.
    pub fn extract(&mut self, wanted: impl Fn(&ibv_wc) -> bool) -> VecDeque<ibv_wc> {
        self.gather();
        let taken;
        (taken, self.stash) = self.stash.iter().partition(|completion| wanted(completion));
        taken
    }

    /// True if the queue is empty, and its descriptor will tell of the next completion.
    pub fn arm(&mut self) -> bool {
        if !self.is_armed {
            self.is_armed = self.queue.request_signal().is_ok();
            // Those that came before the request give no signal.
            self.gather();
        }
        self.is_armed && self.stash.is_empty()
    }

    pub fn take_signal(&mut self) {
        self.queue.take_signal();
        self.is_armed = false;
    }
}
