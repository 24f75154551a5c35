//! An endpoint's puts, gets and atomics.

use uct::Direction;

use super::{Endpoint, Request, owned};
use crate::raw::Core;
use crate::{Atomic, Owned, Result, Sink, Source, Target, Word};

/// One-sided access to the peer's [`Region`](crate::Region)s.
///
/// Accesses are not ordered among themselves or with messages, unless a [fence](Endpoint::fence)
/// stands between them. Over shared memory the peer takes no part after the first access to a region.
/// Otherwise its worker serves each: see
/// [`WorkerOptions::background_progress`](crate::WorkerOptions::background_progress).
///
/// # Errors
/// An access writes no byte if it leaves its region ([`OutOfBounds`](crate::ErrorKind::OutOfBounds)),
/// lacks the right ([`Forbidden`](crate::ErrorKind::Forbidden)), or names a region that has gone
/// ([`DeadKey`](crate::ErrorKind::DeadKey)). Over RDMA, one that is under way when its region goes
/// fails in that way too, and part of it may have been done.
impl Endpoint {
    /// Writes `data` to `target`, and waits until the bytes are there.
    #[inline]
    pub fn put<'a>(
        &self,
        data: &(impl Source + ?Sized),
        target: impl Into<Target<'a>>,
    ) -> Result<()> {
        let (data, target) = (data.readable()?, target.into());
        self.worker.block_on(|core| core.access(&self.peer, Direction::Put, data, target)).map(drop)
    }

    /// Starts an [`Endpoint::put`] of `buffer`.
    #[inline]
    pub fn start_put<'a, B: Source + Owned>(
        &self,
        buffer: B,
        target: impl Into<Target<'a>>,
    ) -> Request<B> {
        let target = target.into();
        Request::start(&self.worker, Some(self.peer.key), buffer, |core, buffer| {
            core.access(&self.peer, Direction::Put, owned(buffer.readable()?), target)
        })
    }

    /// Fills `data` from `target`.
    #[inline]
    pub fn get<'a>(
        &self,
        data: &mut (impl Sink + ?Sized),
        target: impl Into<Target<'a>>,
    ) -> Result<()> {
        let (data, target) = (data.writable()?, target.into());
        self.worker.block_on(|core| core.access(&self.peer, Direction::Get, data, target)).map(drop)
    }

    /// Starts an [`Endpoint::get`] into `buffer`.
    #[inline]
    pub fn start_get<'a, B: Sink + Owned>(
        &self,
        buffer: B,
        target: impl Into<Target<'a>>,
    ) -> Request<B> {
        let target = target.into();
        Request::start(&self.worker, Some(self.peer.key), buffer, |core, buffer| {
            core.access(&self.peer, Direction::Get, owned(buffer.writable()?), target)
        })
    }

    /// Carries out `atomic` at `target` and waits only while thousands of earlier operations are
    /// waiting for their turn. If it fails later, the next flush says so.
    #[inline]
    pub fn atomic<'a, T: Word>(
        &self,
        atomic: Atomic<T>,
        target: impl Into<Target<'a>>,
    ) -> Result<()> {
        if self.start_fetch_atomic(atomic, target).detach()? {
            let has_room = |core: &mut Core| !core.is_congested(&self.peer);
            self.worker.wait_until(self.worker.lock()?, None, has_room);
        }
        Ok(())
    }

    /// Carries out `atomic` at `target`, and gives what the word held before.
    #[inline]
    pub fn fetch_atomic<'a, T: Word>(
        &self,
        atomic: Atomic<T>,
        target: impl Into<Target<'a>>,
    ) -> Result<T> {
        Ok(self.start_fetch_atomic(atomic, target).wait()?)
    }

    /// Starts an [`Endpoint::fetch_atomic`].
    #[inline]
    pub fn start_fetch_atomic<'a, T: Word>(
        &self,
        atomic: Atomic<T>,
        target: impl Into<Target<'a>>,
    ) -> Request<(), T> {
        let target = target.into();
        Request::start(&self.worker, Some(self.peer.key), (), |core, ()| {
            core.atomic(&self.peer, atomic, target)
        })
    }

    /// Makes every later operation on this endpoint start only once all earlier puts, gets and
    /// atomics have ended. It does not wait.
    pub fn fence(&self) -> Result<()> {
        self.worker.lock()?.fence(&self.peer)
    }
}
