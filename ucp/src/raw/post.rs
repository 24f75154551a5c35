//! The calls that start operations.

use smallvec::SmallVec;
use ucp_proto::endpoint::PeerRef;
use ucp_proto::message::{Envelope, Unexpected};
use ucp_proto::order::Role;
use ucp_proto::wire::Channel;
use ucs::error::{Error, Result};
use ucs::outline::outline;
use uct::Direction;

use super::{Core, Report, RequestId, Wanted};
use crate::memory::atomic::{self, Atomic, Word};
use crate::memory::{Access, Gate, Layout, RemoteKey, Runs, Target, Targets};
use crate::request::{Hold, Notification, Stage, cancelled};
use crate::worker::messages::send::Short;
use crate::worker::messages::{delivery, receive, streams};
use crate::worker::movement::gates;
use crate::worker::rma::{atomics, grants, initiator, single_run};
use crate::worker::state::{Connection, Inbox, Job, Peer, Peers, Resume, Services, Work};
use crate::worker::{Worker, closing, order};

/// Accesses that need no progress see whether one is overdue after this many bytes. Each also counts
/// for [`ACCESS_OVERHEAD`].
const ACCESS_ALLOWANCE: usize = 16 << 10;
const ACCESS_OVERHEAD: usize = 256;

/// How far a call got.
pub enum Started {
    /// With the value that an atomic fetched.
    Done(u64),
    Running(RequestId),
}

impl From<RequestId> for Started {
    #[inline]
    fn from(id: RequestId) -> Self {
        Self::Running(id)
    }
}

impl From<Option<RequestId>> for Started {
    #[inline]
    fn from(id: Option<RequestId>) -> Self {
        id.map_or(Self::Done(0), Self::Running)
    }
}

/// The message as a short one with its connection, if it may skip the queues.
#[inline(always)]
fn short<'a, 'b>(
    peers: &'a mut Peers,
    endpoint: &PeerRef,
    envelope: Envelope<'b>,
    (layout, gate): &(Layout, Gate),
) -> Option<(&'a mut Connection, Short<'b>)> {
    let Peer { connection: Some(conn), order, .. } = peers.get_mut(endpoint.key)? else {
        return None;
    };
    let may_be_short = gate.is_none()
        && envelope.channel != Channel::Synchronous
        && (envelope.channel != Channel::Stream || order.write_error().is_none());
    let short = Short::new(conn, envelope, layout).filter(|_| may_be_short)?;
    Some((conn, short))
}

impl Core {
    /// Sends a message. `None` means that it is complete already.
    #[inline(always)]
    pub fn send(
        &mut self,
        endpoint: &PeerRef,
        envelope: Envelope<'_>,
        data: (Layout, Gate),
    ) -> Result<Option<RequestId>> {
        if self.send_now(endpoint, envelope, &data) {
            return Ok(None);
        }
        outline(move || self.send_by_request(endpoint, envelope, data))
    }

    /// Sends a message if its transport completes it at once, and says whether it did.
    #[inline(always)]
    pub fn send_now(
        &mut self,
        endpoint: &PeerRef,
        envelope: Envelope<'_>,
        data: &(Layout, Gate),
    ) -> bool {
        let Worker { cx, peers, .. } = &mut self.worker;
        short(peers, endpoint, envelope, data)
            .is_some_and(|(conn, short)| short.complete_now(cx, conn))
    }

    /// Sends a message that its transport has not completed at once.
    #[inline(never)]
    fn send_by_request(
        &mut self,
        endpoint: &PeerRef,
        envelope: Envelope<'_>,
        data: (Layout, Gate),
    ) -> Result<Option<RequestId>> {
        let Worker { cx, peers, .. } = &mut self.worker;
        let Some(posted) =
            short(peers, endpoint, envelope, &data).and_then(|(conn, short)| short.post(cx, conn))
        else {
            return self.send_in_turn(endpoint, envelope, data).map(Some);
        };
        if let Some(id) = posted {
            order::enter(cx, peers, endpoint.key, id, Role::Message);
            self.worker.note_needs();
        }
        Ok(posted)
    }

    #[inline(never)]
    fn send_in_turn(
        &mut self,
        endpoint: &PeerRef,
        Envelope { channel, tag, header }: Envelope<'_>,
        data: (Layout, Gate),
    ) -> Result<RequestId> {
        let job = Job::Send { channel, tag, header: SmallVec::from_slice(header) };
        let submitted = self.submit(endpoint, data, job, None);
        if let (Err(error), Channel::Stream, true) = (&submitted, channel, data.0.owned) {
            self.settled(|Worker { cx, peers, .. }| {
                peers
                    .get_mut(endpoint.key)
                    .into_iter()
                    .for_each(|peer| order::reset_stream(cx, peer, error));
            });
        }
        submitted
    }

    /// Sends an active message by rendezvous, however short it is, so that its receiver can refuse it.
    pub fn announce(
        &mut self,
        endpoint: &PeerRef,
        tag: u64,
        header: &[u8],
        data: (Layout, Gate),
    ) -> Result<RequestId> {
        self.submit(
            endpoint,
            data,
            Job::Announce { tag, header: SmallVec::from_slice(header) },
            None,
        )
    }

    #[inline]
    fn submit(
        &mut self,
        endpoint: &PeerRef,
        data: (Layout, Gate),
        job: Job,
        notification: Option<(u32, &[u8])>,
    ) -> Result<RequestId> {
        self.settled(|Worker { cx, peers, inbox, .. }| {
            peers.behind(endpoint)?;
            receive::admit(cx, inbox)?;
            let hold = gates::new_request(cx, data, endpoint.key, Resume::Order)?;
            let id = hold.id();
            cx.requests[id].sequel().notification = notification
                .map(|(id, payload)| Box::new(Notification { id, payload: payload.to_vec() }));
            order::submit(cx, peers, endpoint.key, hold, job);
            Ok(id)
        })
    }

    /// Posts a receive. With no `data` it claims the message instead.
    #[inline(always)]
    pub fn receive(
        &mut self,
        wanted: Wanted<'_>,
        data: Option<(Layout, Gate)>,
    ) -> Result<RequestId> {
        match self.post_now(wanted, data) {
            Some(id) => Ok(id),
            None => outline(move || self.match_or_post(wanted, data)),
        }
    }

    /// Posts a receive if that takes no more than to queue it.
    #[inline(always)]
    pub fn post_now(
        &mut self,
        wanted: Wanted<'_>,
        data: Option<(Layout, Gate)>,
    ) -> Option<RequestId> {
        let Worker { cx, peers, inbox, .. } = &mut self.worker;
        wanted.post_now(cx, peers, inbox, data)
    }

    #[inline(never)]
    fn match_or_post(
        &mut self,
        wanted: Wanted<'_>,
        data: Option<(Layout, Gate)>,
    ) -> Result<RequestId> {
        self.settled(|Worker { cx, peers, inbox, .. }| wanted.match_or_post(cx, peers, inbox, data))
    }

    pub fn probe(&mut self, wanted: Wanted<'_>) -> Option<Report> {
        wanted.peek(&mut self.worker.inbox).map(Report::of)
    }

    /// Whether a receive would get a message whose payload has arrived.
    pub fn has_whole_message(&mut self, wanted: Wanted<'_>) -> bool {
        wanted.peek(&mut self.worker.inbox).is_some_and(|message| message.payload().is_some())
    }

    pub fn claim(&mut self, wanted: Wanted<'_>) -> Option<Box<Unexpected>> {
        self.settled(|Worker { cx, peers, inbox, .. }| wanted.claim(cx, peers, inbox))
    }

    /// Receives a message that was claimed. If no request can be made, the message stays.
    pub fn receive_claimed(
        &mut self,
        message: &mut Option<Box<Unexpected>>,
        data: (Layout, Gate),
    ) -> Result<RequestId> {
        self.settled(|Worker { cx, peers, .. }| {
            let hold = receive::request_for_claimed(cx, data)?;
            let id = hold.id();
            match message.take() {
                Some(message) => receive::receive_claimed(cx, peers, hold, *message),
                None => cx.requests.release_with(hold, Err(cancelled())),
            }
            Ok(id)
        })
    }

    /// Ends a claim whose payload was not received.
    #[inline]
    pub fn drop_claimed(&mut self, message: Box<Unexpected>) {
        let Worker { cx, peers, inbox, .. } = &mut self.worker;
        if !receive::drop_claimed(cx, peers, inbox, message) {
            self.worker.settle();
        }
    }

    /// The same, but a sender that is waiting gets `error`.
    pub fn refuse_claimed(&mut self, message: &Unexpected, error: &Error) {
        self.settled(|Worker { cx, peers, .. }| {
            delivery::discard(cx, peers.connection(message.origin), message, Some(error))
        });
    }

    /// Posts a read from a peer's stream, which ends early unless it is `exact`.
    pub fn read(
        &mut self,
        endpoint: &PeerRef,
        data: (Layout, Gate),
        exact: bool,
    ) -> Result<RequestId> {
        self.settled(|Worker { cx, peers, inbox, .. }| {
            receive::admit(cx, inbox)?;
            streams::read(cx, peers, inbox, endpoint, data, exact)
        })
    }

    /// Makes a put or a get if that needs no request, which it does unless the region is mapped here.
    #[inline]
    pub fn access_now(
        &mut self,
        endpoint: &PeerRef,
        direction: Direction,
        layout: &Layout,
        target: Target<'_>,
    ) -> Result<bool> {
        let targets = target.check(layout.len(), initiator::right_for(direction))?;
        Ok(target.notification().is_none()
            && self.copy_now(endpoint, direction, layout, &targets)?)
    }

    #[inline(always)]
    fn copy_now(
        &mut self,
        endpoint: &PeerRef,
        direction: Direction,
        layout: &Layout,
        targets: &Targets,
    ) -> Result<bool> {
        self.count_access(layout.len());
        match self.worker.peers.behind(endpoint)? {
            Peer { connection: Some(conn), order, .. } if order.is_clear() => {
                initiator::copy_now(conn, direction, layout, targets)
                    .transpose()
                    .map(|copied| copied.is_some())
            }
            _ => Ok(false),
        }
    }

    /// Starts a put from `data`, or a get into it.
    #[inline]
    pub fn access(
        &mut self,
        endpoint: &PeerRef,
        direction: Direction,
        data: (Layout, Gate),
        target: Target<'_>,
    ) -> Result<Started> {
        let targets = target.check(data.0.len(), initiator::right_for(direction))?;
        if data.1.is_none()
            && target.notification().is_none()
            && self.copy_now(endpoint, direction, &data.0, &targets)?
        {
            return Ok(Started::Done(0));
        }
        outline(move || {
            let is_plain = data.1.is_none() && target.notification().is_none();
            match is_plain
                .then(|| self.post_to_nic(endpoint, direction, data.0, &targets))
                .flatten()
            {
                Some(id) => Ok(Started::Running(id)),
                None => {
                    self.access_in_turn(endpoint, data, Job::Access(direction, targets), target)
                }
            }
        })
    }

    /// Starts an access of one run on a NIC, if nothing is ahead of it.
    #[inline(always)]
    fn post_to_nic(
        &mut self,
        endpoint: &PeerRef,
        direction: Direction,
        layout: Layout,
        targets: &Targets,
    ) -> Option<RequestId> {
        self.settled(|Worker { cx, peers, .. }| {
            let Peer { connection: Some(conn), order, .. } = peers.get_mut(endpoint.key)? else {
                return None;
            };
            let may_start = order.is_clear() && order.may_ask() && cx.requests.has_room();
            let started =
                may_start.then(|| single_run::post(cx, conn, layout, direction, targets))??;
            let (hold, mut position) = (cx.requests.insert(layout), order.enter(Role::Access));
            let id = hold.id();
            order.on_access_started(&mut position);
            cx.requests[id].sequel().position = Some((endpoint.key, position));
            started.track(cx, conn, hold);
            peers.unfinished += 1;
            Some(id)
        })
    }

    /// Starts an atomic operation. Its word is what the memory held before.
    #[inline]
    pub fn atomic<T: Word>(
        &mut self,
        endpoint: &PeerRef,
        atomic: Atomic<T>,
        target: Target<'_>,
    ) -> Result<Started> {
        let targets = target.check(size_of::<T>(), Access::ReadWrite)?;
        let word = targets.single();
        let (region, span) =
            word.ok_or_else(|| Error::invalid("an atomic operation needs one word of one region"))?;
        if !targets.class().is_host() {
            return Err(atomic::needs_host_memory());
        }
        let atomic = atomic.encode(region, span.address);
        self.count_access(0);
        if let Peer { connection: Some(conn), order, .. } = self.worker.peers.behind(endpoint)?
            && order.is_clear()
            && target.notification().is_none()
            && let Some(fetched) = atomics::apply_now(conn, &atomic, &targets)
        {
            return fetched.map(Started::Done);
        }
        self.access_in_turn(endpoint, (Layout::EMPTY, None), Job::Atomic(atomic, targets), target)
    }

    #[inline(always)]
    fn count_access(&mut self, length: usize) {
        self.access_allowance =
            self.access_allowance.saturating_sub(length.saturating_add(ACCESS_OVERHEAD));
        if self.access_allowance == 0 {
            self.access_allowance = ACCESS_ALLOWANCE;
            self.worker.stay_in_touch();
        }
    }

    #[inline(never)]
    fn access_in_turn(
        &mut self,
        endpoint: &PeerRef,
        data: (Layout, Gate),
        mut job: Job,
        target: Target<'_>,
    ) -> Result<Started> {
        if let Job::Access(_, targets) | Job::Atomic(_, targets) = &mut job {
            let conn = self.worker.peers.connection(endpoint.key);
            target.pass_key(targets, |region| conn.is_none_or(|conn| !conn.grants.knows(region)));
        }
        self.submit(endpoint, data, job, target.notification()).map(Started::Running)
    }

    /// Maps the whole of a peer's region. It gives `None` until the peer is connected and has answered.
    pub(crate) fn map_region(
        &mut self,
        endpoint: &PeerRef,
        region: &RemoteKey,
        device: Option<u32>,
    ) -> Result<Option<Runs>> {
        self.settled(|Worker { cx, peers, .. }| match &mut peers.behind(endpoint)?.connection {
            Some(conn) => grants::map_region(cx, conn, region, device),
            None => Ok(None),
        })
    }

    /// Holds later operations back until the earlier accesses have ended.
    pub fn fence(&mut self, endpoint: &PeerRef) -> Result<()> {
        let peer = self.worker.peers.behind(endpoint)?;
        peer.order.fence();
        peer.review_short_send();
        Ok(())
    }

    /// Whether so many operations wait for their turn that a caller who keeps none should wait too.
    pub fn is_congested(&self, endpoint: &PeerRef) -> bool {
        self.worker.peers.get(endpoint.key).is_some_and(|peer| peer.order.is_congested())
    }

    /// Whether a flush would have nothing to wait for or to report.
    pub fn is_flushed(&self, endpoint: &PeerRef) -> bool {
        self.worker.peers.get(endpoint.key).is_some_and(|Peer { connection, order, .. }| {
            let is_proven =
                |conn: &Connection| conn.send_credit.is_proven() && conn.questions.count() == 0;
            order.is_settled() && connection.as_deref().is_some_and(is_proven)
        })
    }

    /// Starts a request that ends once all earlier ones are known to have arrived.
    pub fn flush(&mut self, endpoint: &PeerRef) -> Result<Option<RequestId>> {
        if endpoint.closed().is_none() {
            receive::admit(&mut self.worker.cx, &mut self.worker.inbox)?;
        }
        self.start_flush(endpoint, |cx, _, peer, hold| order::flush(cx, peer, hold))
    }

    /// Starts a request that flushes the endpoint and then closes it.
    pub fn close(&mut self, endpoint: &PeerRef) -> Result<Option<RequestId>> {
        self.start_flush(endpoint, closing::close)
    }

    fn start_flush(
        &mut self,
        endpoint: &PeerRef,
        start: fn(&mut Services, &mut Inbox, &mut Peer, Hold),
    ) -> Result<Option<RequestId>> {
        if endpoint.closed().is_some_and(|closed| closed.is_clean) {
            return Ok(None);
        }
        self.settled(|Worker { cx, peers, inbox, .. }| {
            let peer = peers.behind(endpoint)?;
            let hold = cx.requests.insert(Layout::EMPTY);
            let id = hold.id();
            start(cx, inbox, peer, hold);
            Ok(Some(id))
        })
    }

    /// Starts a request that ends with the endpoint, and well if that is closed.
    pub fn watch_end(&mut self, endpoint: &PeerRef) -> Result<Option<RequestId>> {
        self.settled(|Worker { cx, peers, inbox, .. }| {
            let Some(peer) = peers.get_mut(endpoint.key) else {
                return closing::outcome_for_watchers(&endpoint.error()).map(|()| None);
            };
            receive::admit(cx, inbox)?;
            let hold = cx.requests.insert(Layout::EMPTY);
            let id = hold.id();
            cx.requests[id].stage = Stage::Watching(endpoint.key, peer.watchers.push(hold));
            Ok(Some(id))
        })
    }

    /// Ends the outgoing stream after the writes so far.
    pub fn shut_stream_down(&mut self, endpoint: &PeerRef) -> Result<()> {
        self.settled(|Worker { cx, peers, .. }| {
            peers.behind(endpoint).map(|peer| order::end_stream(cx, peer, Work::ShutStreamDown))
        })
    }

    /// Starts a request that ends with the next peer to come through a listener.
    pub fn accept(&mut self, listener: u64) -> Result<RequestId> {
        self.settled(|Worker { cx, inbox, listeners, .. }| {
            receive::admit(cx, inbox)?;
            listeners.accept(&mut cx.requests, listener)
        })
    }
}
