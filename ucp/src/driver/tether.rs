//! How a request keeps its worker alive.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Guard, Handle};

/// A reference to a worker that is counted under the worker's lock. A request holds that lock when
/// it starts and ends anyway, so this saves it the two atomic instructions of an `Arc`.
///
/// All of a worker's tethers share one `Arc`. One that is never cut keeps the worker for ever.
#[derive(Clone, Copy)]
pub(crate) struct Tether(NonNull<Handle>);

// SAFETY: it stands for an `Arc<Handle>`, which is both.
unsafe impl Send for Tether where Arc<Handle>: Send {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tether where Arc<Handle>: Sync {}

impl Tether {
    /// `guard` is the lock of `worker`.
    #[inline]
    pub fn new(worker: &Arc<Handle>, guard: &mut Guard<'_>) -> Self {
        *guard.tethers() += 1;
        if *guard.tethers() == 1 { Self::for_ever(worker) } else { Self::to(worker) }
    }

    /// For a forked child, which can never take the lock that cutting needs.
    pub fn for_ever(worker: &Arc<Handle>) -> Self {
        std::mem::forget(Arc::clone(worker));
        Self::to(worker)
    }

    #[inline]
    fn to(worker: &Arc<Handle>) -> Self {
        // SAFETY: an `Arc` never points to null.
        Self(unsafe { NonNull::new_unchecked(Arc::as_ptr(worker).cast_mut()) })
    }

    /// # Safety
    /// No copy of this tether is cut while the result is in use, other than by giving up a guard
    /// that came from it.
    #[inline]
    pub unsafe fn worker<'a>(self) -> &'a Handle {
        // SAFETY: the shared `Arc` lives until the last tether is cut.
        unsafe { self.0.as_ref() }
    }

    /// A reference of the ordinary sort.
    ///
    /// # Safety
    /// This tether has not been cut.
    pub unsafe fn to_arc(self) -> Arc<Handle> {
        // SAFETY: the pointer is that of an `Arc` which is alive, and is not released here.
        Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(self.0.as_ptr()) }))
    }

    /// Ends the reference and lets go of the worker's lock, in that order. The caller drops the
    /// result, which may close the worker, once it is done with the worker.
    ///
    /// # Safety
    /// `guard` is the worker's lock, and this is the only cut of this tether and its copies.
    #[inline]
    #[must_use]
    pub unsafe fn cut(self, mut guard: Guard<'_>) -> Option<Arc<Handle>> {
        *guard.tethers() -= 1;
        // Another thread can cut the last tether as soon as the lock is free, so an unlock that
        // goes on using the worker needs a reference of its own.
        match (*guard.tethers(), guard.unlocks_plainly()) {
            // SAFETY: this takes over the `Arc` that the first tether made.
            (0, _) => Some(unsafe { Arc::from_raw(self.0.as_ptr()) }),
            (_, true) => None,
            // SAFETY: other tethers keep that `Arc` for as long as the lock is held.
            (_, false) => Some(unsafe { self.to_arc() }),
        }
    }
}
