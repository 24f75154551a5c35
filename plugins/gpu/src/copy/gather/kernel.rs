//! A device's gather kernel, and its launches.

use std::sync::Arc;

use uct::{Piece, Result};

use super::lists::Lists;
use super::trial;
use crate::copy::route::Route;
use crate::driver::{Kernel, Module, released};
use crate::runtime::{Completion, Context, Lease, StreamPool};

/// A block of threads copies one entry, so longer pieces are cut up to keep every block busy.
const LONGEST_ENTRY: u64 = 64 << 10;

pub(super) struct Gather {
    context: Arc<Context>,
    module: Module,
    kernel: Kernel,
    lists: Lists,
}

impl Gather {
    /// Loads the kernel with this many lists, which is at least two, and tries it out.
    pub fn load(context: &Arc<Context>, streams: &StreamPool, lists: usize) -> Result<Self> {
        let (module, kernel) = context.run(|driver| driver.load_gather())?;
        // SAFETY: the kernel has not been launched.
        let unload = || released(context.run(|driver| unsafe { driver.unload(&module) }));
        let lists = Lists::allocate(context, lists).inspect_err(|_| unload())?;
        let gather = Self { context: Arc::clone(context), module, kernel, lists };
        gather.try_out(streams).map(|()| gather)
    }

    /// Has the kernel copy known bytes within a spare list. That also spares the first transfer
    /// whatever a driver puts off until the first launch.
    fn try_out(&self, streams: &StreamPool) -> Result<()> {
        let mut spare = self.lists.take();
        let entries = spare.entries();
        // SAFETY: a `Piece` is three integers, so it has no padding and any bytes make one.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(entries.as_mut_ptr().cast(), size_of_val(entries))
        };
        trial::run(bytes, |pieces| {
            let lease = streams.acquire()?;
            // SAFETY: the pieces lie in the spare list, which is pinned and is held until they end.
            let last = unsafe { self.launch(&lease, Route::Within, pieces) }
                .and_then(|last| last.map_or_else(|| lease.completion(), Ok))
                .inspect_err(|_| drop(lease.drain()))?;
            lease.finish(last.clone());
            last.wait()
        })
    }

    /// Queues the small ones among `pieces`, and gives the end of the last launch if that was all of
    /// them. Otherwise the large ones are left to the caller.
    ///
    /// # Safety
    /// A kernel can address both sides of each until the stream's work is done.
    pub unsafe fn launch(
        &self,
        lease: &Lease<'_>,
        route: Route,
        pieces: &[Piece],
    ) -> Result<Option<Completion>> {
        let (mut last, mut cursor) = (None, Cursor::new(route, pieces));
        while cursor.seek_small() {
            let mut list = self.lists.take();
            let count = cursor.fill(list.entries());
            // SAFETY: by this function's contract. The list is pinned, and left alone until the
            // completion, or the wait that stands in for it.
            self.context.run(|driver| unsafe {
                driver.gather(lease.stream(), &self.kernel, list.address(), count as u32)
            })?;
            list.read_until(last.insert(lease.completion()?).clone());
        }
        Ok(last.filter(|_| !cursor.has_skipped_large))
    }
}

impl Drop for Gather {
    fn drop(&mut self) {
        self.lists.drain();
        // SAFETY: every launch used a list, so all have ended.
        released(self.context.run(|driver| unsafe { driver.unload(&self.module) }));
    }
}

/// What is left to list of some pieces.
struct Cursor<'a> {
    route: Route,
    rest: &'a [Piece],
    /// How many bytes of the first piece are listed already.
    taken: u64,
    has_skipped_large: bool,
}

impl<'a> Cursor<'a> {
    fn new(route: Route, pieces: &'a [Piece]) -> Self {
        Self { route, rest: pieces, taken: 0, has_skipped_large: false }
    }

    /// Moves on to the next small piece, and says whether there is one.
    fn seek_small(&mut self) -> bool {
        while self.rest.first().is_some_and(|piece| !self.route.is_small(piece)) {
            (self.rest, self.has_skipped_large) = (&self.rest[1..], true);
        }
        !self.rest.is_empty()
    }

    /// Moves small pieces into `list`, cut to length, until either runs out. Gives their number.
    fn fill(&mut self, list: &mut [Piece]) -> usize {
        let mut count = 0;
        while count < list.len() && self.seek_small() {
            let Piece { destination, source, length } = self.rest[0];
            if length <= LONGEST_ENTRY {
                // The device idles meanwhile, and most lists have only such pieces.
                let copied = copy_short_ones(&mut list[count..], self.rest);
                (self.rest, count) = (&self.rest[copied..], count + copied);
                continue;
            }
            let (destination, source) = (destination + self.taken, source + self.taken);
            list[count] =
                Piece { destination, source, length: LONGEST_ENTRY.min(length - self.taken) };
            (self.taken, count) = (self.taken + LONGEST_ENTRY, count + 1);
            if self.taken >= length {
                (self.rest, self.taken) = (&self.rest[1..], 0);
            }
        }
        count
    }
}

/// Copies pieces until one needs cutting or either side ends, and gives their number.
fn copy_short_ones(list: &mut [Piece], pieces: &[Piece]) -> usize {
    let is_short = |piece: &&Piece| piece.length <= LONGEST_ENTRY;
    let count = pieces.iter().take(list.len()).take_while(is_short).count();
    // The device has read these lines. One long copy replaces them without fetching each back first.
    list[..count].copy_from_slice(&pieces[..count]);
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_cut_up_across_lists_and_large_ones_are_passed_over() {
        let piece = |at, length| Piece { destination: at, source: at + 1, length };
        let all = [piece(0, 5), piece(0, 1 << 30), piece(100, 2 * LONGEST_ENTRY + 3)];
        let (mut cursor, mut list) = (Cursor::new(Route::Within, &all), [all[1]; 2]);
        assert_eq!(cursor.fill(&mut list), 2);
        assert_eq!(list, [all[0], piece(100, LONGEST_ENTRY)]);
        assert_eq!(cursor.fill(&mut list), 2);
        assert_eq!(
            list,
            [piece(100 + LONGEST_ENTRY, LONGEST_ENTRY), piece(100 + 2 * LONGEST_ENTRY, 3)]
        );
        assert!(!cursor.seek_small() && cursor.has_skipped_large);
    }
}
