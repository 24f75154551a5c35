//! What keeps a worker alive: its handles, and its requests.
//!
//! A request holds the worker's lock when it starts and ends anyway, so it is counted under that
//! lock, which saves it the two atomic instructions of an `Arc`. A handle that goes while there are
//! requests leaves a reference behind for the last of them.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Guard, Handle};

/// A reference to a worker, which closes when the last of these and of its tethers has gone. It
/// must not be dropped under the worker's lock.
#[derive(Clone)]
pub(crate) struct Shared(Arc<Handle>);

/// A worker's requests, and the reference that was left for them.
#[derive(Default)]
pub(super) struct Tethers {
    count: usize,
    keeper: Option<Arc<Handle>>,
}

/// A request's reference to its worker.
#[derive(Clone, Copy)]
pub(crate) struct Tether(NonNull<Handle>);

// SAFETY: it stands for a `Shared`, which is both.
unsafe impl Send for Tether where Shared: Send {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tether where Shared: Sync {}

impl Shared {
    pub fn new(handle: Handle) -> Self {
        Self(Arc::new(handle))
    }

    /// `guard` is this worker's lock.
    #[inline(always)]
    pub fn tether(&self, guard: &mut Guard<'_>) -> Tether {
        guard.tethers().count += 1;
        self.pointer()
    }

    /// For a forked child, which can never take the lock that counting needs.
    #[cold]
    pub fn tether_for_ever(&self) -> Tether {
        std::mem::forget(self.clone());
        self.pointer()
    }

    #[inline(always)]
    fn pointer(&self) -> Tether {
        // SAFETY: an `Arc` never points to null.
        Tether(unsafe { NonNull::new_unchecked(Arc::as_ptr(&self.0).cast_mut()) })
    }
}

impl Deref for Shared {
    type Target = Handle;

    #[inline(always)]
    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // In a forked child, inherited requests may remain and cannot be counted.
        let Ok(mut guard) = self.0.lock() else { return std::mem::forget(Arc::clone(&self.0)) };
        if let Tethers { count: 1.., keeper: keeper @ None } = guard.tethers() {
            *keeper = Some(Arc::clone(&self.0));
        }
    }
}

impl Tether {
    /// # Safety
    /// No copy of this tether is cut while the result is in use, other than by giving up a guard
    /// that came from it.
    #[inline(always)]
    pub unsafe fn worker<'a>(self) -> &'a Handle {
        // SAFETY: a handle or the keeper lives until the last tether is cut.
        unsafe { self.0.as_ref() }
    }

    /// A reference of the ordinary sort.
    ///
    /// # Safety
    /// This tether has not been cut, or the worker's lock has been held since.
    pub unsafe fn share(self) -> Shared {
        // SAFETY: the pointer is that of an `Arc` which is alive, and is not released here.
        Shared(Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(self.0.as_ptr()) })))
    }

    /// Ends the reference and lets go of the worker's lock, after which the worker may be gone.
    ///
    /// # Safety
    /// `guard` is the worker's lock, and this is the only cut of this tether and its copies.
    #[inline(always)]
    pub unsafe fn cut(self, mut guard: Guard<'_>) {
        if guard.unlocks_plainly()
            && (guard.tethers().count > 1 || guard.tethers().keeper.is_none())
        {
            guard.tethers().count -= 1;
            return guard.unlock_plainly();
        }
        // Whoever drops the last handle needs the lock, but can have it as soon as it is free. So an
        // unlock that goes on using the worker needs a reference of its own.
        // SAFETY: the tether is not cut yet.
        let _own = unsafe { self.share() };
        let tethers = guard.tethers();
        tethers.count -= 1;
        if tethers.count == 0 {
            tethers.keeper = None;
        }
        drop(guard);
    }
}
