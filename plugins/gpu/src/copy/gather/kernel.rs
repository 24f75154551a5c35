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

    /// Queues the small ones among `pieces`, and gives the end of the last launch.
    ///
    /// # Safety
    /// A kernel can address both sides of each until the stream's work is done.
    pub unsafe fn launch(
        &self,
        lease: &Lease<'_>,
        route: Route,
        mut pieces: &[Piece],
    ) -> Result<Option<Completion>> {
        let (mut last, mut taken) = (None, 0);
        while pieces.iter().any(|piece| route.is_small(piece)) {
            let mut list = self.lists.take();
            let count = fill(list.entries(), route, &mut pieces, &mut taken);
            // SAFETY: by this function's contract. The list is pinned, and left alone until the
            // completion, or the wait that stands in for it.
            self.context.run(|driver| unsafe {
                driver.gather(lease.stream(), &self.kernel, list.address(), count as u32)
            })?;
            list.read_until(last.insert(lease.completion()?).clone());
        }
        Ok(last)
    }
}

impl Drop for Gather {
    fn drop(&mut self) {
        self.lists.drain();
        // SAFETY: every launch used a list, so all have ended.
        released(self.context.run(|driver| unsafe { driver.unload(&self.module) }));
    }
}

/// Moves the small ones among `pieces` into `list`, cut to length, until either runs out. The first
/// `taken` bytes of the first piece are listed already. Gives the number of entries.
fn fill(list: &mut [Piece], route: Route, pieces: &mut &[Piece], taken: &mut u64) -> usize {
    // The device idles while this runs, so it is a plain loop over locals.
    let (mut rest, mut offset, mut count) = (*pieces, *taken, 0);
    while let Some((piece, later)) = rest.split_first()
        && let Some(entry) = list.get_mut(count)
    {
        let left = piece.length - offset;
        if route.is_small(piece) {
            let (destination, source) = (piece.destination + offset, piece.source + offset);
            *entry = Piece { destination, source, length: left.min(LONGEST_ENTRY) };
            count += 1;
            if left > LONGEST_ENTRY {
                offset += LONGEST_ENTRY;
                continue;
            }
        }
        (rest, offset) = (later, 0);
    }
    (*pieces, *taken) = (rest, offset);
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_is_cut_up_across_lists_and_large_ones_are_passed_over() {
        let piece = |at, length| Piece { destination: at, source: at + 1, length };
        let all = [piece(0, 5), piece(0, 1 << 30), piece(100, 2 * LONGEST_ENTRY + 3)];
        let (mut rest, mut taken, mut list) = (&all[..], 0, [all[1]; 2]);
        assert_eq!(fill(&mut list, Route::Within, &mut rest, &mut taken), 2);
        assert_eq!(list, [all[0], piece(100, LONGEST_ENTRY)]);
        assert_eq!(fill(&mut list, Route::Within, &mut rest, &mut taken), 2);
        assert_eq!(
            list,
            [piece(100 + LONGEST_ENTRY, LONGEST_ENTRY), piece(100 + 2 * LONGEST_ENTRY, 3)]
        );
        assert_eq!((rest, taken), (&[][..], 0));
    }
}
