//! Requests that were cancelled too late to be taken back, and must still end soon.
//!
//! A send or an access fails for its caller and goes on by itself, so nothing is lost. A receive cannot do
//! that, since its sender would take the message for received. It goes on while the sender shows life, and
//! otherwise the endpoint ends, which both sides learn.
//!
//! Time is counted in rounds, so that none in which this side was itself stopped counts against a peer.

use rustc_hash::{FxHashMap, FxHashSet};
use ucp_proto::drain::Reason;
use ucp_proto::endpoint::PeerKey;
use ucp_proto::wire::{Frame, Kind};
use ucs::error::{Error, ErrorKind};

use super::closing;
use super::state::{Assembly, Connection, Destination, Inbox, Peers, Services, Timer};
use crate::clock;
use crate::request::RequestId;

/// The rounds in `UCX_CANCEL_TIMEOUT`.
const ROUNDS: u32 = 8;

#[derive(Default)]
pub(crate) struct Cancellations {
    /// Each send, access or flush, with the rounds that it has waited.
    outgoing: FxHashMap<RequestId, u32>,
    senders: FxHashMap<PeerKey, Sender>,
}

/// A peer whose messages the cancelled receives have matched.
#[derive(Default)]
struct Sender {
    receives: FxHashSet<RequestId>,
    signs_of_life: Option<u64>,
    silent_rounds: u32,
}

impl Cancellations {
    /// Watches a request that has just been cancelled, unless it has ended.
    pub fn add(&mut self, cx: &mut Services, peers: &mut Peers, id: RequestId) {
        if cx.requests.has_ended(id) {
            return;
        }
        match sender_of(cx, peers, id) {
            Some(key) => _ = self.senders.entry(key).or_default().receives.insert(id),
            None => _ = self.outgoing.entry(id).or_default(),
        }
        if !cx.deadlines.is_set(Timer::Cancellations) {
            self.schedule(cx);
        }
    }

    fn schedule(&self, cx: &mut Services) {
        let is_needed = !(self.outgoing.is_empty() && self.senders.is_empty());
        let due = is_needed.then(|| clock::now() + cx.config().cancel_timeout / ROUNDS);
        cx.deadlines.set(Timer::Cancellations, due);
    }

    pub fn on_round(&mut self, cx: &mut Services, peers: &mut Peers, inbox: &mut Inbox) {
        self.outgoing.retain(|&id, rounds| {
            *rounds += 1;
            let is_awaited = is_awaited(cx, id);
            if is_awaited && *rounds > ROUNDS {
                give_up(cx, peers, id);
            }
            is_awaited && *rounds <= ROUNDS
        });
        self.senders.retain(|&key, sender| {
            sender.receives.retain(|&id| is_awaited(cx, id));
            let Some(conn) = peers.connection(key).filter(|_| !sender.receives.is_empty()) else {
                return false;
            };
            if sender.is_silent(cx, conn) {
                let message = format!(
                    "a receive was cancelled in the middle of a message from {}, which has not answered \
                     for {:?} (UCX_CANCEL_TIMEOUT), so the endpoint has ended",
                    conn.endpoint,
                    cx.config().cancel_timeout
                );
                let error = Error::new(ErrorKind::PeerLost, message);
                closing::end(cx, peers, inbox, key, (Reason::Silent, error));
            }
            true
        });
        self.schedule(cx);
    }
}

impl Sender {
    /// Counts a round, and asks for a sign of life unless that is still unanswered.
    fn is_silent(&mut self, cx: &mut Services, conn: &mut Connection) -> bool {
        let signs =
            Some(conn.keepalive.signs_of_life(cx.interfaces.bytes_moved(conn.routes.message)));
        self.silent_rounds += 1;
        if std::mem::replace(&mut self.signs_of_life, signs) != signs {
            self.silent_rounds = 0;
            conn.post(cx, Frame::new(Kind::Ping, 0));
        }
        conn.keepalive.is_watched() && self.silent_rounds >= ROUNDS
    }
}

fn is_awaited(cx: &mut Services, id: RequestId) -> bool {
    cx.requests.running(id).is_some_and(|it| !it.is_unowned()) && !cx.requests.has_ended(id)
}

/// The connection whose message a request has matched, if it is a receive or a read.
fn sender_of(cx: &mut Services, peers: &mut Peers, id: RequestId) -> Option<PeerKey> {
    let request = &mut cx.requests[id];
    if request.sequel().position.is_some() {
        return None;
    }
    let is_filling_it = |conn: &&mut Connection| matches!(&conn.assembly, Some(Assembly { destination: Destination::Receive(hold), .. }) if hold.id() == id);
    let member = request.sequel().member.as_ref().map(|member| member.origin);
    member
        .or(request.message.as_ref().map(|message| message.origin))
        .or_else(|| peers.connections().find(is_filling_it).map(|conn| conn.key))
        // A flush has no bytes, and a receive of none has no sender to wait for.
        .or_else(|| {
            let sender = peers.find(request.report.sender).unwrap_or_default();
            (!request.layout.is_empty()).then_some(sender)
        })
}

fn give_up(cx: &mut Services, peers: &Peers, id: RequestId) {
    let request = &mut cx.requests[id];
    let peer = request.sequel().position.as_ref().and_then(|(key, _)| peers.get(*key));
    let peer = peer.map_or_else(|| "the peer".into(), |peer| peer.endpoint.to_string());
    let message = format!(
        "the request was cancelled too late to be taken back, and has not ended within {:?} \
         (UCX_CANCEL_TIMEOUT): {peer} may still get it, and the worker keeps the buffer until then",
        cx.config().cancel_timeout
    );
    cx.requests.declare_overdue(id, Error::new(ErrorKind::TimedOut, message));
    cx.events += 1;
}
