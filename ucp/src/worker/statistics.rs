//! A worker's figures, for a dashboard.

use std::net::SocketAddr;

use ucp_proto::counters::{Counters, Traffic};
use ucp_proto::wire::WorkerId;

use super::Worker;
use super::state::Peer;

/// A worker's figures at one moment. The totals count from its start, and never go down.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The endpoints that are connected or connecting.
    pub endpoints: Vec<EndpointStatistics>,
    /// The total of its messages and puts, on ended endpoints too.
    pub sent: Traffic,
    /// The total of its messages and gets.
    pub received: Traffic,
    /// The requests that it holds, out of `UCX_MAX_REQUESTS`.
    pub requests: usize,
    /// The receives and claims that have no message yet.
    pub posted_receives: usize,
    /// The tagged and active messages that have no receive yet.
    pub unreceived_messages: usize,
    /// How much of `UCX_MAX_UNRECEIVED` is taken, by streams and leftovers too.
    pub unreceived_bytes: usize,
    /// The total of connections made.
    pub connections: u64,
    /// The total of those that have ended other than by being closed.
    pub lost_connections: u64,
    /// The total of endpoints that no transport could connect.
    pub unreachable_peers: u64,
    /// The total of requests that have ended in an error, other than being cancelled.
    pub failed_requests: u64,
    /// The total of times that a protocol failed, and another took over.
    pub fallbacks: u64,
}

/// One endpoint's part of [`Statistics`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EndpointStatistics {
    /// The worker at the other end.
    pub peer: WorkerId,
    /// As [`Endpoint::peer_host`](crate::Endpoint::peer_host).
    pub host: Option<String>,
    /// As [`Endpoint::peer_addr`](crate::Endpoint::peer_addr).
    pub address: Option<SocketAddr>,
    /// The transport that carries its messages, once it is connected.
    pub transport: Option<String>,
    /// What it has moved, by protocol.
    pub counters: Counters,
    /// Its sends, puts, gets and atomics that have not ended.
    pub unfinished: usize,
    /// The long messages among those, which the peer has yet to receive.
    pub awaiting_receive: usize,
}

pub(crate) fn gather(Worker { cx, peers, inbox, .. }: &Worker) -> Statistics {
    let endpoints: Vec<_> = peers.iter().map(describe).collect();
    let mut totals = cx.totals;
    endpoints.iter().for_each(|endpoint| totals.add(&endpoint.counters));
    Statistics {
        endpoints,
        sent: totals.sent,
        received: totals.received,
        requests: cx.requests.count(),
        posted_receives: inbox.tagged.receive_count() + inbox.active.receive_count(),
        unreceived_messages: inbox.tagged.message_count() + inbox.active.message_count(),
        unreceived_bytes: cx.budget.taken(),
        connections: totals.connected,
        lost_connections: totals.lost,
        unreachable_peers: totals.unreachable,
        failed_requests: cx.requests.failures,
        fallbacks: totals.fallbacks,
    }
}

fn describe(peer: &Peer) -> EndpointStatistics {
    let (conn, location) = (peer.connection.as_ref(), peer.endpoint.location());
    EndpointStatistics {
        peer: peer.endpoint.id,
        host: location.map(|it| it.host.clone()).filter(|host| !host.is_empty()),
        address: location.and_then(|it| it.socket),
        transport: conn.map(|conn| conn.lanes.message.name.clone()),
        counters: conn.map(|conn| conn.tally.counters()).unwrap_or_default(),
        unfinished: peer.order.unfinished(),
        awaiting_receive: conn.map_or(0, |conn| conn.sender.count() - conn.sender.replies()),
    }
}
