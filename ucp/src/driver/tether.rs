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

/// A tether that is cut when dropped, which must not be under the worker's lock.
pub(crate) struct Tied(Tether);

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

    /// `guard` is this worker's lock.
    pub fn tie(&self, guard: &mut Guard<'_>) -> Tied {
        Tied(self.tether(guard))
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

    /// A reference of the ordinary sort, which is not counted.
    ///
    /// # Safety
    /// This tether is not cut while the result is in use.
    #[inline(always)]
    unsafe fn lend(self) -> ManuallyDrop<Shared> {
        // SAFETY: the pointer is that of an `Arc` which is alive, and is not released here.
        ManuallyDrop::new(Shared(unsafe { Arc::from_raw(self.0.as_ptr()) }))
    }

    /// # Safety
    /// Nothing else cuts this tether or its copies.
    #[inline(always)]
    pub unsafe fn tie(self) -> Tied {
        Tied(self)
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
        let _own = Shared::clone(&*unsafe { self.lend() });
        let tethers = guard.tethers();
        tethers.count -= 1;
        if tethers.count == 0 {
            tethers.keeper = None;
        }
        drop(guard);
    }
}

impl Tied {
    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&Shared) -> T) -> T {
        // SAFETY: the tether is cut only when `self` ends.
        call(&*unsafe { self.0.lend() })
    }

    /// Drops it, having made a `last` call under the lock that this takes anyway.
    #[inline(always)]
    pub fn end_with(self, last: impl FnOnce(&mut Guard<'_>)) {
        // SAFETY: `self` is not dropped.
        unsafe { ManuallyDrop::new(self).end(last) }
    }

    /// # Safety
    /// This is the last use of `self`.
    #[inline(always)]
    unsafe fn end(&self, last: impl FnOnce(&mut Guard<'_>)) {
        // SAFETY: the worker is not used after the cut, which gets its guard.
        unsafe {
            if let Ok(mut guard) = self.0.worker().lock() {
                last(&mut guard);
                self.0.cut(guard);
            }
        }
    }
}

impl Drop for Tied {
    fn drop(&mut self) {
        // SAFETY: it ends here.
        unsafe { self.end(|_| {}) }
    }
}
