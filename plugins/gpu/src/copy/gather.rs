//! Puts a list of pieces into a stream: by the gather kernel where that pays, else one by one.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use ucs::memory::MemoryKind;
use uct::{ErrorKind, Piece, Result};

use super::route::Route;
use crate::driver::{Kernel, Module, released};
use crate::runtime::{Buffer, Completion, Context, Device, Lease};

/// A block of threads copies one entry, so longer pieces are cut up to keep every block busy.
const LONGEST_ENTRY: u64 = 32 << 10;
/// The entries of one list, and so of one launch.
const ENTRIES: usize = 16 << 10;
/// With this many lists in flight on a device, the next launch waits for the oldest.
const MOST_LISTS: usize = 32;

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
    let state = (kernel && route.repays_launch(pieces))
        .then(|| device.state(|| Gather::load(device.context())));
    let gather = state.as_deref().and_then(Option::as_ref);
    let queued = device.context().run(|driver| {
        for piece in pieces.iter().filter(|piece| gather.is_none() || !route.is_small(piece)) {
            // SAFETY: by this function's contract.
            unsafe { driver.copy(lease.stream(), *piece)? };
        }
        let small = pieces.iter().filter(|piece| route.is_small(piece));
        // SAFETY: by this function's contract.
        gather.map_or(Ok(None), |gather| unsafe { gather.launch(lease, small.flat_map(entries)) })
    });
    queued.inspect_err(|_| drop(lease.drain()))
}

fn entries(&Piece { destination, source, length }: &Piece) -> impl Iterator<Item = Piece> + use<> {
    (0..length).step_by(LONGEST_ENTRY as usize).map(move |offset| Piece {
        destination: destination + offset,
        source: source + offset,
        length: LONGEST_ENTRY.min(length - offset),
    })
}

/// A device's gather kernel, and the pinned lists that it reads.
struct Gather {
    context: Arc<Context>,
    module: Module,
    kernel: Kernel,
    /// The least recently launched first. They are kept, since freeing one stalls the device.
    lists: Mutex<VecDeque<Buffer>>,
}

impl Gather {
    fn load(context: &Arc<Context>) -> Option<Self> {
        match context.run(|driver| driver.load_gather()) {
            Ok((module, kernel)) => {
                Some(Self { context: Arc::clone(context), module, kernel, lists: Mutex::default() })
            }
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

    /// # Safety
    /// A kernel can address both sides of each entry until the stream's work is done.
    unsafe fn launch(
        &self,
        lease: &Lease<'_>,
        entries: impl Iterator<Item = Piece>,
    ) -> Result<Option<Completion>> {
        let mut entries = entries.peekable();
        let mut last = None;
        while entries.peek().is_some() {
            let mut list = self.idle_list(lease)?;
            let address = list.span().address;
            let mut count = 0;
            for entry in entries.by_ref().take(ENTRIES) {
                // SAFETY: the list is idle, aligned host memory with room for `ENTRIES`.
                unsafe { (address as *mut Piece).add(count).write(entry) };
                count += 1;
            }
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
        let full = lists.len() >= MOST_LISTS;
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
