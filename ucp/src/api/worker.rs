//! Workers.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use super::Endpoint;
use crate::runtime::{Guard, Handle, WorkerRef};
use crate::{Address, Leftover, Result, Statistics, WorkerId};

/// One place to send from and receive at, with its own connections and its own space of tags.
///
/// Clones share it, and any threads may use it, though they take turns; for threads that should not
/// contend, make a worker each. It advances whenever it or one of its requests is called or awaited.
/// Its context's service thread takes over within a millisecond if it is left with transfers under
/// way, and otherwise after some tens of milliseconds.
///
/// It closes with the last of its clones, endpoints and requests. That waits, for at most
/// `UCX_CLOSE_TIMEOUT`, until what was sent has arrived.
#[derive(Clone)]
pub struct Worker(pub(super) WorkerRef);

/// How a [`Worker`] is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkerOptions {
    pub(crate) background: bool,
    pub(crate) spin: Option<Duration>,
}

impl WorkerOptions {
    /// Has the context's service thread advance the worker at all times, for a program that only
    /// exposes memory or seldom calls. Calls to such a worker cost more.
    #[must_use]
    pub fn background_progress(mut self, on: bool) -> Self {
        self.background = on;
        self
    }

    /// How long a blocking call polls with nothing to do before it sleeps, in place of
    /// `UCX_WAIT_SPIN`. With `Duration::MAX` it never sleeps.
    #[must_use]
    pub fn spin(mut self, time: Duration) -> Self {
        self.spin = Some(time);
        self
    }
}

impl Worker {
    pub(crate) fn new(handle: Handle) -> Self {
        Self(WorkerRef::new(handle))
    }

    /// Its id, as its peers see it.
    pub fn id(&self) -> WorkerId {
        self.0.id
    }

    /// What a peer passes to [`Worker::connect`].
    ///
    /// From the first call on, the worker takes callers on every network address that its settings
    /// allow. Until then it takes them only where it [listens](Worker::listen).
    pub fn address(&self) -> Address {
        self.open(None)
    }

    /// An address for peers that reach this host at `ip`. The worker opens no other for them.
    #[doc(hidden)]
    pub fn address_at(&self, ip: IpAddr) -> Address {
        self.open(Some(ip))
    }

    fn open(&self, ip: Option<IpAddr>) -> Address {
        // In a forked child the worker is not there, and nothing leads to it.
        let nowhere = |_| Address { worker: self.id(), secret: [0; 16], lanes: Vec::new() };
        self.0.lock().map_or_else(nowhere, |core| core.address(ip))
    }

    /// The endpoint to the worker at `address`, which may be this one.
    ///
    /// It returns at once and connects meanwhile, by the best transport that works. If none does,
    /// operations fail with the reason for each; [`Endpoint::flush`] waits to find out. Only one side
    /// needs to connect, and if both do they share one connection. That holds even if the peer has
    /// connected, sent and left before this call: it then gives that ended endpoint, with the messages.
    pub fn connect(&self, address: &Address) -> Result<Endpoint> {
        let peer = self.0.lock()?.connect(address)?;
        Ok(Endpoint::new(&self.0, peer))
    }

    /// The endpoint to a peer that is connected, such as a message's sender. If it is not connected
    /// any more, what it had sent can still be received, and other operations fail.
    pub fn endpoint(&self, peer: WorkerId) -> Endpoint {
        Endpoint::to(&self.0, peer, |core| core.endpoint_to(peer))
    }

    /// The endpoints that are connected or connecting, whichever side began.
    pub fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let peers = self.0.lock()?.endpoints();
        Ok(peers.into_iter().map(|peer| Endpoint::new(&self.0, peer)).collect())
    }

    /// Its figures, for a dashboard. This holds the worker for a time that grows with its endpoints.
    pub fn statistics(&self) -> Result<Statistics> {
        Ok(self.0.lock()?.statistics())
    }

    /// Has the current tokio runtime sleep on the worker's descriptor, so that a message wakes its task with
    /// no other thread in between. It lasts until the worker or the runtime ends. Requests can still be
    /// awaited anywhere, though while the runtime is blocked or not running they wake some tens of
    /// milliseconds late.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), outside a runtime or if it is attached already.
    ///
    /// # Panics
    /// If the runtime has no I/O driver, as tokio's own sockets do.
    #[cfg(feature = "tokio")]
    pub fn attach_to_tokio(&self) -> Result<()> {
        self.0.attach_to_tokio()
    }

    /// What each connection that has ended has left unreceived. It can still be received, and takes its
    /// share of `UCX_MAX_UNRECEIVED` until it is, or is [discarded](Worker::discard_leftovers).
    pub fn leftovers(&self) -> Result<Vec<Leftover>> {
        Ok(self.0.lock()?.leftovers())
    }

    /// Drops the messages and stream bytes that the ended connections to `peer` have left.
    pub fn discard_leftovers(&self, peer: WorkerId) -> Result<()> {
        self.0.lock().map(|mut core| core.discard_leftovers(peer))
    }

    /// Locks the core, for another front end than this API.
    ///
    /// # Safety
    /// The caller keeps the rules of the [raw](crate::raw) contract.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn core(&self) -> Result<Guard<'_>> {
        self.0.lock()
    }

    /// Does the work that is ready, without blocking, and says whether there was any.
    #[inline]
    pub fn progress(&self) -> bool {
        self.0.lock_unless_forked().is_some_and(|mut core| core.progress())
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Worker({})", self.id())
    }
}
