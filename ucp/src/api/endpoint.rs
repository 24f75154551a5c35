//! Endpoints: sending, flushing and closing.

use std::fmt;
use std::net::SocketAddr;

use super::{Request, owned};
use crate::raw::{Core, RequestId};
use crate::runtime::WorkerRef;
use crate::{Counters, Error, Explanation, Memory, Operation, Owned, Result, Source, WorkerId};
use ucp_proto::endpoint::{PeerKey, PeerRef};
use ucp_proto::limits::MAX_HEADER;
use ucp_proto::message::Envelope;
use ucp_proto::wire::Channel;

/// A worker's connection to one peer, in both directions. Clones share it.
///
/// Messages are matched in the order sent, whatever their sizes. A send is *complete* when its buffer
/// is free and delivery needs no more calls while this process lives; a long one completes only once
/// it is received. [`Endpoint::flush`] proves arrival.
///
/// The connection stays open until one side closes it or drops its worker. Dropping an endpoint does not
/// wait: what was sent goes on its way, and the worker's end waits for it.
///
/// # Errors
/// When the endpoint ends, each operation on it fails once, and so does every later one:
///
/// - [`Closed`](crate::ErrorKind::Closed), if either side closed it;
/// - [`PeerLost`](crate::ErrorKind::PeerLost), if the peer died or fell silent;
/// - [`Unreachable`](crate::ErrorKind::Unreachable), if no transport could connect.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) worker: WorkerRef,
    pub(super) peer: PeerRef,
}

impl Endpoint {
    pub(super) fn new(worker: &WorkerRef, peer: PeerRef) -> Self {
        Self { worker: worker.clone(), peer }
    }

    /// The endpoint to the worker `id` that `find` gives.
    pub(super) fn to(
        worker: &WorkerRef,
        id: WorkerId,
        find: impl FnOnce(&Core) -> PeerRef,
    ) -> Self {
        let peer = worker.lock().map(|core| find(&core));
        let peer = peer.unwrap_or_else(|_| PeerRef::new(PeerKey::default(), id));
        Self::new(worker, peer)
    }

    /// The worker at the other end.
    pub fn peer(&self) -> WorkerId {
        self.peer.id
    }

    /// What the peer's host calls itself, once it is connected. That is the peer's own word.
    pub fn peer_host(&self) -> Option<&str> {
        self.peer.location().map(|location| &*location.host).filter(|host| !host.is_empty())
    }

    /// The peer's IP address and port as they appear here, once it is connected by tcp.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer.location()?.socket
    }

    /// Sends `data` under `tag`, and waits until that is complete. Two peers that both send a long
    /// message before either receives wait for ever, so use [`Endpoint::start_send`] there.
    #[inline]
    pub fn send(&self, tag: u64, data: &(impl Source + ?Sized)) -> Result<()> {
        self.send_on(Channel::Tagged, tag, &[], data)
    }

    /// Starts an [`Endpoint::send`] of `buffer`. To send one buffer to several peers at once, give
    /// each a clone of an `Arc` of it.
    #[inline(always)]
    pub fn start_send<B: Source + Owned>(&self, tag: u64, buffer: B) -> Request<B> {
        self.start_send_on(Channel::Tagged, tag, &[], buffer)
    }

    /// Sends `data` under `tag`, and waits until a receive has matched it.
    pub fn send_sync(&self, tag: u64, data: &(impl Source + ?Sized)) -> Result<()> {
        self.send_on(Channel::Synchronous, tag, &[], data)
    }

    /// Starts an [`Endpoint::send_sync`] of `buffer`.
    pub fn start_send_sync<B: Source + Owned>(&self, tag: u64, buffer: B) -> Request<B> {
        self.start_send_on(Channel::Synchronous, tag, &[], buffer)
    }

    /// Sends an active message: a `header` of up to 8 KiB, which the receiver sees first, and a
    /// payload of any length, for which it then chooses a buffer. Ids are apart from tags.
    #[inline]
    pub fn send_active(
        &self,
        id: u32,
        header: &[u8],
        payload: &(impl Source + ?Sized),
    ) -> Result<()> {
        self.send_on(Channel::Active, id.into(), header, payload)
    }

    /// Starts an [`Endpoint::send_active`]. The header is copied.
    #[inline]
    pub fn start_send_active<B: Source + Owned>(
        &self,
        id: u32,
        header: &[u8],
        payload: B,
    ) -> Request<B> {
        self.start_send_on(Channel::Active, id.into(), header, payload)
    }

    #[inline(always)]
    pub(super) fn send_on(
        &self,
        channel: Channel,
        tag: u64,
        header: &[u8],
        data: &(impl Source + ?Sized),
    ) -> Result<()> {
        check_header(header)?;
        let data = data.readable()?;
        self.worker
            .block_on(
                #[inline(always)]
                |core| core.send(&self.peer, Envelope::new(channel, tag, header), data),
            )
            .map(drop)
    }

    #[inline(always)]
    pub(super) fn start_send_on<B: Source + Owned>(
        &self,
        channel: Channel,
        tag: u64,
        header: &[u8],
        buffer: B,
    ) -> Request<B> {
        Request::start(
            &self.worker,
            Some(self.peer.key),
            buffer,
            #[inline(always)]
            |core, buffer| {
                check_header(header)?;
                core.send(
                    &self.peer,
                    Envelope::new(channel, tag, header),
                    owned(buffer.readable()?),
                )
            },
        )
    }

    /// Waits until the endpoint is connected and all earlier sends, puts, gets and atomics have
    /// arrived. It reports the first failure of any whose request was dropped.
    pub fn flush(&self) -> Result<()> {
        self.worker.block_on(|core| core.flush(&self.peer)).map(drop)
    }

    /// Starts an [`Endpoint::flush`].
    pub fn start_flush(&self) -> Request<()> {
        self.start_plain(Core::flush)
    }

    /// Flushes the endpoint, and then closes it for both sides. Messages that have arrived whole can
    /// still be received, from this endpoint or its worker. Connecting again makes a new endpoint,
    /// which starts empty.
    pub fn close(&self) -> Result<()> {
        self.worker.block_on(|core| core.close(&self.peer)).map(drop)
    }

    /// Starts an [`Endpoint::close`].
    pub fn start_close(&self) -> Request<()> {
        self.start_plain(Core::close)
    }

    /// Waits for the endpoint to end, and does nothing to end it. It succeeds if either side has closed
    /// it, and otherwise gives the cause.
    pub fn wait_closed(&self) -> Result<()> {
        self.worker.block_on(|core| core.watch_end(&self.peer)).map(drop)
    }

    /// Starts an [`Endpoint::wait_closed`], which can be cancelled or dropped.
    pub fn start_wait_closed(&self) -> Request<()> {
        self.start_plain(Core::watch_end)
    }

    fn start_plain(
        &self,
        start: fn(&mut Core, &PeerRef) -> Result<Option<RequestId>>,
    ) -> Request<()> {
        Request::start(&self.worker, None, (), |core, ()| start(core, &self.peer))
    }

    /// Closes the endpoint now. Operations in flight fail; those whose memory the peer can reach do so
    /// once it has let go, or after a second with their buffers set aside.
    pub fn abort(&self) {
        if let Ok(mut core) = self.worker.lock() {
            core.abort(&self.peer);
        }
    }

    /// What the endpoint has moved so far, by protocol.
    pub fn counters(&self) -> Counters {
        self.worker.lock().map(|mut core| core.counters(&self.peer)).unwrap_or_default()
    }

    /// The path that `operation` takes from `source` to `sink` memory on this endpoint, once it is
    /// connected. Two processes that share a GPU have one of them do all the copying, so there a
    /// send's mapped get can be a mapped put.
    pub fn explain(
        &self,
        operation: Operation,
        source: Memory,
        sink: Memory,
    ) -> Result<Explanation> {
        let mut core = self
            .worker
            .wait_until(self.worker.lock()?, None, |core| core.lanes(&self.peer).is_some());
        let (lanes, blocked) = core.lanes(&self.peer).ok_or_else(|| self.peer.error())??;
        drop(core);
        self.worker.resources.explain(&lanes, blocked, operation, [source, sink])
    }
}

#[inline]
fn check_header(header: &[u8]) -> Result<()> {
    if header.len() > MAX_HEADER {
        return Err(Error::invalid(format!(
            "an active message's header holds {MAX_HEADER} bytes, not {}",
            header.len()
        )));
    }
    Ok(())
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Endpoint({} to {})", self.worker.id, self.peer())
    }
}
