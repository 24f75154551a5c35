//! Puts a list of pieces into a stream: by the gather kernel where that pays, else one by one.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;

use parking_lot::Mutex;
use ucs::memory::MemoryKind;
use uct::{ErrorKind, Piece, Result};

use super::route::Route;
use crate::driver::{Kernel, Module, released};
use crate::runtime::{Buffer, Completion, Context, Device, Lease};

/// A block of threads copies one entry, so longer pieces are cut up to keep every block busy.
const LONGEST_ENTRY: u64 = 64 << 10;
/// The entries of one list, and so of one launch.
const ENTRIES: usize = 16 << 10;

/// Queues `pieces`, of which `kernel` says that a kernel can address them. If the last thing queued
/// has a completion already, this gives it. After a failure none of the pieces is in flight.
///
/// # Safety
/// Both sides of each piece are valid, and as `kernel` says, until the stream's work is done.
pub(super) unsafe fn enqueue(
    device: &Device,
    lease: &Lease<'_>,
    route: Route,
    pieces: &[Piece],
    kernel: bool,
) -> Result<Option<Completion>> {
    let state =
        (kernel && route.repays_launch(pieces)).then(|| device.state(|| Gather::load(device)));
    let gather = state.as_deref().and_then(Option::as_ref);
    let queued = device.context().run(|driver| {
        for piece in pieces.iter().filter(|piece| gather.is_none() || !route.is_small(piece)) {
            // SAFETY: by this function's contract.
            unsafe { driver.copy(lease.stream(), *piece)? };
        }
        // SAFETY: by this function's contract.
        gather.map_or(Ok(None), |gather| unsafe { gather.launch(lease, route, pieces) })
    });
    queued.inspect_err(|_| drop(lease.drain()))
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

/// A device's gather kernel, and the pinned lists that it reads.
struct Gather {
    context: Arc<Context>,
    module: Module,
    kernel: Kernel,
    most_lists: usize,
    /// The least recently launched first. They are kept, since freeing one stalls the device.
    lists: Mutex<VecDeque<Buffer>>,
}

impl Gather {
    fn load(device: &Device) -> Option<Self> {
        let (context, most_lists) = (device.context(), device.sizes.lists);
        match context.run(|driver| driver.load_gather()) {
            Ok((module, kernel)) => Some(Self {
                context: Arc::clone(context),
                module,
                kernel,
                most_lists,
                lists: Mutex::default(),
            }),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                log::debug!("GPU {} has no gather kernel: {error}", context.ordinal());
                None
            }
            Err(error) => {
                log::warn!(
                    "small copies on GPU {} will be slow, since its gather kernel did not load: {error}",
                    context.ordinal()
                );
                None
            }
        }
    }

    /// Queues the small ones among `pieces`.
    ///
    /// # Safety
    /// A kernel can address both sides of each until the stream's work is done.
    unsafe fn launch(
        &self,
        lease: &Lease<'_>,
        route: Route,
        mut pieces: &[Piece],
    ) -> Result<Option<Completion>> {
        let (mut last, mut taken) = (None, 0);
        while pieces.iter().any(|piece| route.is_small(piece)) {
            let mut list = self.idle_list(lease)?;
            let address = list.span().address;
            // SAFETY: the list is ours, idle, aligned and initialised host memory of this length.
            let entries = unsafe { slice::from_raw_parts_mut(address as *mut Piece, ENTRIES) };
            let count = fill(entries, route, &mut pieces, &mut taken);
            // SAFETY: by this function's contract. The list is pinned, and left alone until the
            // completion, or the wait that stands in for it.
            self.context.run(|driver| unsafe {
                driver.gather(lease.stream(), &self.kernel, address, count as u32)
            })?;
            list.used_until(last.insert(lease.completion()?).clone());
            self.lists.lock().push_back(list);
        }
        Ok(last)
    }

    fn idle_list(&self, lease: &Lease<'_>) -> Result<Buffer> {
        let mut lists = self.lists.lock();
        let full = lists.len() >= self.most_lists;
        let oldest = lists.pop_front_if(|oldest| full || oldest.is_idle());
        drop(lists);
        match oldest {
            Some(mut list) => list.wait().map(|()| list),
            None => Buffer::allocate(lease, MemoryKind::PINNED, ENTRIES * size_of::<Piece>()),
        }
    }
}

impl Drop for Gather {
    fn drop(&mut self) {
        self.lists.get_mut().clear();
        // SAFETY: every launch used a list, and dropping the lists has waited for them.
        released(self.context.run(|driver| unsafe { driver.unload(&self.module) }));
    }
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
