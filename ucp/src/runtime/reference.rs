//! The worker references that keep a worker alive: those of its handles, and those of its requests.
//!
//! A request holds the worker's lock when it starts and ends anyway, so it is counted under that
//! lock, which saves it the two atomic instructions of an `Arc`. A [`WorkerRef`] that goes while there
//! are requests leaves an `Arc` behind, for the last of them to drop.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use super::Handle;
use super::shared::Guard;

/// A reference to a worker, which closes when the last of these and of its [`RequestRef`]s has gone.
/// It must not be dropped under the worker's lock.
#[derive(Clone)]
pub(crate) struct WorkerRef(Arc<Handle>);

/// A request's reference to its worker. It must not be dropped under the worker's lock.
///
/// It is a copy of a `WorkerRef` that is counted in [`Requests`], and not in the `Arc`.
pub(crate) struct RequestRef(ManuallyDrop<WorkerRef>);

/// A worker's count of its [`RequestRef`]s.
pub(super) struct Requests {
    /// One more than their number while `left_behind` is empty. So it reaches 0 just when that is to
    /// be dropped.
    count: usize,
    left_behind: Option<Arc<Handle>>,
}

impl Default for Requests {
    fn default() -> Self {
        Self { count: 1, left_behind: None }
    }
}

impl WorkerRef {
    pub fn new(handle: Handle) -> Self {
        Self(Arc::new(handle))
    }

    /// Runs `start` under the lock. If that gives `Ok`, it comes with a reference for a request.
    /// In a forked child this gives `None`.
    #[inline(always)]
    pub fn for_request<T, E>(
        &self,
        start: impl FnOnce(&mut Guard<'_>) -> Result<T, E>,
    ) -> Option<Result<(RequestRef, T), E>> {
        let mut guard = self.0.lock_unless_forked()?;
        let started = start(&mut guard);
        if started.is_ok() {
            guard.state().requests.count += 1;
        }
        drop(guard);
        // SAFETY: it has been counted above.
        Some(started.map(|started| (unsafe { self.copy() }, started)))
    }

    /// For a forked child, which can never take the lock that counting needs.
    #[cold]
    pub fn for_forked_request(&self) -> RequestRef {
        assert!(self.0.lock_unless_forked().is_none());
        // SAFETY: a child neither frees an inherited worker nor counts its requests.
        unsafe { self.copy() }
    }

    /// # Safety
    /// The worker lives until the copy is released.
    #[inline(always)]
    unsafe fn copy(&self) -> RequestRef {
        // SAFETY: the copy is never dropped as an `Arc`.
        RequestRef(ManuallyDrop::new(unsafe { std::ptr::read(self) }))
    }
}

impl Deref for WorkerRef {
    type Target = Handle;

    #[inline(always)]
    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for WorkerRef {
    fn drop(&mut self) {
        let Some(mut guard) = self.0.lock_unless_forked() else {
            // In a forked child, inherited requests may remain and cannot be counted.
            return std::mem::forget(Arc::clone(&self.0));
        };
        let requests = &mut guard.state().requests;
        if requests.left_behind.is_none() && requests.count > 1 {
            *requests =
                Requests { count: requests.count - 1, left_behind: Some(Arc::clone(&self.0)) };
        }
    }
}

impl RequestRef {
    /// Runs `last` under the lock, and if that gives a result, ends the reference before it unlocks.
    /// Otherwise, and in a forked child, it gives the reference back.
    #[inline(always)]
    pub fn release_if<T>(
        self,
        last: impl for<'a> FnOnce(&'a Handle, Guard<'a>) -> (Guard<'a>, Option<T>),
    ) -> Result<T, Self> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the reference is not used again once it has been released.
        unsafe { this.try_release(last) }.ok_or_else(|| ManuallyDrop::into_inner(this))
    }

    /// Runs `last` under the lock, unless this is a forked child, and ends the reference.
    #[inline(always)]
    pub fn release_after<T>(self, last: impl FnOnce(&mut Guard<'_>) -> T) -> Option<T> {
        let released = self.release_if(|_, mut guard| {
            let result = last(&mut guard);
            (guard, Some(result))
        });
        released.map_err(std::mem::forget).ok()
    }

    /// # Safety
    /// If this gives a result or unwinds, the reference is not used or dropped again.
    #[inline(always)]
    unsafe fn try_release<T>(
        &self,
        last: impl for<'a> FnOnce(&'a Handle, Guard<'a>) -> (Guard<'a>, Option<T>),
    ) -> Option<T> {
        let worker: &Handle = self;
        let (mut guard, result) = last(worker, worker.lock_unless_forked()?);
        let result = result?;
        guard.state().requests.count -= 1;
        if guard.state().requests.count == 0 || guard.has_deferred_work() {
            // SAFETY: the pointer is that of an `Arc`, which cannot be freed while its lock is held.
            unsafe { unlock_with_own_reference(Arc::as_ptr(&self.0.0), guard) };
        } else {
            guard.unlock_quickly();
        }
        Some(result)
    }
}

/// Whoever drops the last [`WorkerRef`] needs the lock, but can have it as soon as it is free. So an
/// unlock that goes on using the worker needs a reference of its own.
///
/// # Safety
/// `worker` is the pointer of a live `Arc`, and `guard` is its lock.
#[cold]
#[inline(never)]
unsafe fn unlock_with_own_reference(worker: *const Handle, guard: Guard<'_>) {
    // SAFETY: by this function's contract.
    let _own = WorkerRef(unsafe {
        Arc::increment_strong_count(worker);
        Arc::from_raw(worker)
    });
    let mut guard = guard;
    if guard.state().requests.count == 0 {
        guard.state().requests = Requests::default();
    }
}

impl Deref for RequestRef {
    type Target = WorkerRef;

    #[inline(always)]
    fn deref(&self) -> &WorkerRef {
        &self.0
    }
}

impl Drop for RequestRef {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: it ends here.
        unsafe { self.try_release(|_, guard| (guard, Some(()))) };
    }
}
