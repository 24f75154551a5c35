//! The requests that are outstanding.

use std::mem::ManuallyDrop;

use anyhow::Result;
use ucxide::{Output, Owned, Request};

use crate::perftest::link::finish;

/// A ring of requests, which end in the order posted. Iteration `i` has slot `i` modulo the size.
pub struct Window<B: Owned, O = B> {
    slots: Box<[Option<Request<B, O>>]>,
    next: usize,
    /// The iterations that have ended.
    retired: u64,
}

impl<B: Owned, O: Output<B>> Window<B, O> {
    pub fn new(size: usize) -> Self {
        Self { slots: (0..size).map(|_| None).collect(), next: 0, retired: 0 }
    }

    /// Frees the next slot. If a request held it, gives its iteration and its output.
    #[inline(always)]
    pub fn make_room(&mut self) -> Result<Option<(u64, O)>> {
        let Some(request) = self.slots[self.next].take() else { return Ok(None) };
        self.retired += 1;
        Ok(Some((self.retired - 1, finish(request)?)))
    }

    /// Fills the slot that [`Self::make_room`] freed.
    #[inline(always)]
    pub fn push(&mut self, request: Request<B, O>) {
        // The slot is empty and the index is in range. Leaving out the code that would drop either
        // request lets this one go straight into its slot.
        let request = ManuallyDrop::new(request);
        std::mem::forget(self.slots[self.next].replace(ManuallyDrop::into_inner(request)));
        self.advance();
    }

    /// Waits for every request, oldest first, and passes each iteration and output to `ended`.
    #[inline(always)]
    pub fn drain(&mut self, mut ended: impl FnMut(u64, O) -> Result<()>) -> Result<()> {
        for _ in 0..self.slots.len() {
            if let Some((iteration, output)) = self.make_room()? {
                ended(iteration, output)?;
            }
            self.advance();
        }
        Ok(())
    }

    /// Drains it if every request has ended, discarding the outputs.
    pub fn reap(&mut self) -> Result<()> {
        let ended = self.slots.iter_mut().flatten().all(Request::test);
        if ended { self.drain(|_, _| Ok(())) } else { Ok(()) }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.next = if self.next + 1 == self.slots.len() { 0 } else { self.next + 1 };
    }
}
