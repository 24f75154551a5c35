//! The contract between a worker's core and every front end: post, progress, arm, collect, cancel.
//!
//! The core is single-threaded, never blocks, and runs none of the application's code. A front end
//! brings the lock and the waiting, and keeps three rules:
//!
//! - What a [`Layout`](crate::memory::Layout) points into stays valid until its request has ended, or
//!   is handed over with [`Core::abandon`].
//! - Each request is collected or abandoned once, and its id is not used after that.
//! - When [`Core::has_deferred_work`] holds, it takes that work and does it outside the core.

mod context;
mod news;
mod post;
mod requests;

use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ucp_proto::counters::Counters;
use ucp_proto::drain::Reason;
pub use ucp_proto::endpoint::{PeerKey, PeerRef};
pub use ucp_proto::limits::MAX_HEADER;
pub use ucp_proto::message::{Body, Envelope, Queue, Unexpected};
use ucp_proto::select::{Lanes, ProtocolSet};
use ucp_proto::wire::{Address, WorkerId};
pub use ucp_proto::wire::{Channel, Invitation};
use ucs::error::Result;

pub use self::context::{RawContext, check_settings};
pub use self::post::Started;
use crate::clock;
pub use crate::memory::{Gate, Gather, Layout, Located};
pub use crate::request::{Collected, Report, RequestId};
use crate::resources::Resources;
pub use crate::transport::Introduction;
pub(crate) use crate::transport::Poller;
use crate::transport::Route;
use crate::worker::messages::leftovers;
pub use crate::worker::messages::receive::Wanted;
pub use crate::worker::state::{Carried, Conventions, Leftover};
pub use crate::worker::statistics::{EndpointStatistics, Statistics};
use crate::worker::{Worker, closing, draining, statistics, timers, wireup};

pub struct Core {
    worker: Worker,
    /// How much more puts, gets and atomics may cost before the core sees whether progress is overdue.
    access_allowance: usize,
}

impl Core {
    pub(crate) fn new(resources: &Arc<Resources>) -> Result<Self> {
        Ok(Self { worker: Worker::new(resources)?, access_allowance: 0 })
    }

    pub fn id(&self) -> WorkerId {
        self.worker.wireup.id()
    }

    pub fn set_conventions(&mut self, conventions: Conventions) {
        self.worker.cx.conventions = conventions;
    }

    /// Has silence lose this peer, whatever the conventions say.
    pub fn require_signs_of_life(&mut self, endpoint: &PeerRef) {
        if let Some(peer) = self.worker.peers.get_mut(endpoint.key) {
            peer.must_keep_in_touch = true;
            self.worker.wireup.set_patience(endpoint.id, false);
        }
    }

    /// Tells the peers now of the regions that have gone, and lets go of those.
    pub fn release_dead_regions(&mut self) {
        self.settled(timers::release_gone);
    }

    /// Does the work that is ready, and says whether there was any. It copies a few MiB at most.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        self.worker.progress()
    }

    /// Whether work is under way that goes on only in progress calls. When this comes to hold, so does
    /// [`Core::has_deferred_work`].
    pub fn needs_progress(&self) -> bool {
        self.worker.needs_progress()
    }

    /// A count that changes whenever something has happened.
    #[inline]
    pub fn events(&self) -> u64 {
        self.worker.cx.events
    }

    /// The descriptor that is readable, after [`Core::arm`], once there is work or a deadline has come.
    pub(crate) fn poller(&self) -> &Arc<Poller> {
        &self.worker.poller
    }

    /// Prepares for sleep on the poller; false if there is work to do first.
    pub fn arm(&mut self) -> bool {
        self.worker.arm()
    }

    /// Has the next progress call poll the descriptor, as it must after a sleep.
    pub fn expect_signals(&mut self) {
        self.worker.expect_signals();
    }

    /// Runs `call`, and then all that it has left to do.
    #[inline(always)]
    fn settled<T>(&mut self, call: impl FnOnce(&mut Worker) -> T) -> T {
        let result = call(&mut self.worker);
        if self.worker.is_unsettled() {
            self.worker.settle();
        } else {
            self.worker.note_needs();
        }
        result
    }

    /// An address to give out. From now on the transports take callers: at `ip` alone if there is one.
    pub fn address(&self, ip: Option<IpAddr>) -> Address {
        wireup::address(&self.worker.cx, &self.worker.wireup, ip)
    }

    /// The endpoint to the worker at `address`, which is dialled unless it is known already.
    pub fn connect(&mut self, address: &Address) -> Result<PeerRef> {
        self.connect_with(address, None)
    }

    /// The same. If a listener has given the address, its socket serves where nothing better does.
    pub fn connect_with(
        &mut self,
        address: &Address,
        introduction: Option<Introduction>,
    ) -> Result<PeerRef> {
        let (endpoint, is_ended) = self.settled(|Worker { cx, peers, inbox, wireup, .. }| {
            let endpoint = wireup::connect(cx, peers, inbox, wireup, (address, introduction));
            let is_ended = endpoint.closed().is_some();
            (endpoint, is_ended)
        });
        self.worker.expect_signals();
        if is_ended || endpoint.closed().is_none() { Ok(endpoint) } else { Err(endpoint.error()) }
    }

    /// What has been tried so far, if the peer is still being dialled.
    pub fn describe_attempt(&self, endpoint: &PeerRef) -> Option<String> {
        let Worker { cx, peers, wireup, .. } = &self.worker;
        peers.get(endpoint.key).filter(|peer| peer.connection.is_none())?;
        let describe = |(route, _): (Route, _)| {
            let name = &cx.interfaces[route.interface].transport.name;
            let tried = cx.interfaces.describe_attempt(route);
            if tried.is_empty() { format!("by {name}") } else { format!("by {name} ({tried})") }
        };
        Some(wireup.link_to(endpoint.id).map_or_else(|| "yet".into(), describe))
    }

    /// The endpoints that are connected or being dialled.
    pub fn endpoints(&self) -> Vec<PeerRef> {
        self.worker.peers.iter().map(|peer| peer.endpoint.give_out()).collect()
    }

    pub fn statistics(&self) -> Statistics {
        statistics::gather(&self.worker)
    }

    /// The endpoint to a peer that is connected, or else to what it has left.
    pub fn endpoint_to(&self, id: WorkerId) -> PeerRef {
        leftovers::endpoint_to(&self.worker.peers, &self.worker.inbox, id)
    }

    /// The endpoint of one connection to the worker `id`, which may have ended.
    pub fn endpoint_at(&self, key: PeerKey, id: WorkerId) -> PeerRef {
        leftovers::endpoint_at(&self.worker.peers, &self.worker.inbox, key, id)
    }

    /// Closes an endpoint now, failing whatever is in flight.
    pub fn abort(&mut self, endpoint: &PeerRef) {
        let ending = (Reason::CutOff, closing::closed_here());
        self.settled(|Worker { cx, peers, inbox, .. }| {
            closing::end(cx, peers, inbox, endpoint.key, ending)
        });
    }

    /// The lanes to a peer and the protocols that have failed on them, once it is connected.
    pub fn lanes(&mut self, endpoint: &PeerRef) -> Option<Result<(Arc<Lanes>, ProtocolSet)>> {
        let conn = self.worker.peers.behind(endpoint).map(|peer| peer.connection.as_ref());
        conn.map(|conn| conn.map(|conn| (Arc::clone(&conn.lanes), conn.receiver.blocked())))
            .transpose()
    }

    pub fn counters(&mut self, endpoint: &PeerRef) -> Counters {
        let running = self.worker.peers.connection(endpoint.key).map(|conn| conn.tally.counters());
        running
            .or_else(|| endpoint.closed().map(|closed| closed.counters.clone()))
            .unwrap_or_default()
    }

    pub fn leftovers(&mut self) -> Vec<Leftover> {
        leftovers::list(&mut self.worker.inbox)
    }

    pub fn discard_leftovers(&mut self, peer: WorkerId) {
        self.settled(|Worker { cx, peers, inbox, .. }| leftovers::discard(cx, peers, inbox, peer));
    }

    /// Serves `socket` from now on, and gives the listener's id.
    pub fn listen(&mut self, socket: TcpListener, secret: &[u8]) -> Result<u64> {
        let Worker { cx, wireup, listeners, poller, .. } = &mut self.worker;
        listeners.add(poller, socket, secret, |ip| wireup::address(cx, wireup, ip))
    }

    pub fn stop_listening(&mut self, listener: u64) {
        self.settled(|Worker { cx, listeners, .. }| {
            cx.events += 1;
            listeners.remove(&mut cx.requests, listener);
        });
    }

    /// Starts closing every endpoint. From now on nothing is received.
    pub fn begin_shutdown(&mut self) {
        self.settled(|Worker { cx, peers, inbox, wireup, listeners, .. }| {
            *listeners = Default::default();
            wireup.turn_callers_away();
            closing::close_all(cx, peers, inbox);
        });
    }

    pub fn is_shut_down(&self) -> bool {
        let peers = &self.worker.peers;
        peers.is_empty() && peers.draining.values().all(|it| it.machine.has_expired(clock::now()))
    }

    /// Whether sends that were copied, and have ended for their caller, still await their receives.
    pub fn has_buffered_sends(&self) -> bool {
        self.worker.cx.buffered.load(Relaxed) > 0
    }

    /// Gives up on whatever has not closed in time. After this the core is only dropped.
    pub fn finish_shutdown(&mut self) {
        self.settled(|Worker { cx, peers, inbox, .. }| {
            for key in peers.keys() {
                log!(
                    Warn,
                    "a worker closed before all that it had sent was known to have arrived \
                     (UCX_CLOSE_TIMEOUT)"
                );
                closing::end(cx, peers, inbox, key, (Reason::Silent, closing::closed_here()));
            }
        });
        draining::give_up_all(&mut self.worker.cx, &mut self.worker.peers);
        self.worker.settle();
    }
}
