//! Listeners: ports at which the worker hands out its address.

use std::collections::VecDeque;
use std::io::{ErrorKind as IoErrorKind, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;

use rustc_hash::FxHashMap;

use super::arrival::Body;
use super::limits::warn_of_limit;
use super::poller::Signal;
use super::{Arrival, Engine, OpId, PeerRef, Stage};
use crate::matching::{Line, Ticket};
use crate::memory::Layout;
use crate::wire::Invitation;
use crate::{Error, ErrorKind, Result, random};

/// The most peers that may wait to be accepted. Further ones are connected, but not reported.
const BACKLOG: usize = 1 << 16;
/// The most callers that are served before other work gets a turn.
const BURST: usize = 256;

#[derive(Default)]
pub(super) struct Listeners(FxHashMap<u64, Door>);

struct Door {
    socket: TcpListener,
    /// Sealed once: it says the same to everybody.
    invitation: Vec<u8>,
    knocked: VecDeque<PeerRef>,
    accepting: Line<OpId>,
}

impl Listeners {
    pub fn withdraw(&mut self, listener: u64, ticket: Ticket) -> bool {
        self.0.get_mut(&listener).and_then(|door| door.accepting.remove(ticket)).is_some()
    }
}

impl Engine {
    /// Serves `socket` from now on, and gives the listener's id.
    pub fn listen(&mut self, socket: TcpListener, secret: &[u8]) -> Result<u64> {
        socket.set_nonblocking(true).map_err(|cause| Error::system("set up a listener", cause))?;
        let listener = random::id()?;
        let local =
            socket.local_addr().map_err(|cause| Error::system("set up a listener", cause))?;
        let ip = Some(local.ip().to_canonical()).filter(|ip| !ip.is_unspecified());
        let invitation =
            Invitation { listener, address: self.address(ip) }.seal(secret, random::bytes()?);
        self.poller.watch(socket.as_fd(), Signal::Listener)?;
        self.listeners.0.insert(
            listener,
            Door { socket, invitation, knocked: VecDeque::new(), accepting: Line::default() },
        );
        Ok(listener)
    }

    pub fn stop_listening(&mut self, listener: u64) {
        for op in self
            .listeners
            .0
            .remove(&listener)
            .into_iter()
            .flat_map(|mut door| door.accepting.drain())
        {
            self.release_with(op, Err(Error::new(ErrorKind::Closed, "the listener was dropped")));
        }
    }

    /// Starts an operation that ends with the next peer to come through a listener.
    pub fn accept(&mut self, listener: u64) -> OpId {
        if let Err(error) = self.admit_op() {
            return self.ops.failed(error);
        }
        let op = self.ops.insert(Layout::EMPTY);
        self.ops[op].claims = true;
        if let Some(door) = self.listeners.0.get_mut(&listener) {
            self.ops[op].stage = Stage::Accepting(listener, door.accepting.push(op));
        }
        self.admit(listener);
        op
    }

    pub(super) fn on_knock(&mut self, listener: u64, peer: PeerRef) {
        let Some(door) = self.listeners.0.get_mut(&listener) else { return };
        if door.knocked.len() >= BACKLOG {
            return warn_of_limit!(
                "a listener has {BACKLOG} peers to accept, which is the limit: it does not report further ones"
            );
        }
        door.knocked.push_back(peer);
        self.admit(listener);
    }

    fn admit(&mut self, listener: u64) {
        if let Some(door) =
            self.listeners.0.get_mut(&listener).filter(|door| !door.knocked.is_empty())
            && let Some((op, peer)) =
                door.accepting.pop_front().and_then(|(_, op)| Some((op, door.knocked.pop_front()?)))
        {
            let (sender, origin) = (peer.id, peer.key);
            let knock = Arrival { sender, tag: listener, origin, body: Body::Knock(peer) };
            self.ops[op].arrival = Some(Box::new(knock));
            self.release(op);
        }
    }

    pub(super) fn serve_listeners(&mut self) {
        let mut more = false;
        for door in self.listeners.0.values() {
            let callers = door.socket.incoming().take_while(|caller| !matches!(caller, Err(error) if error.kind() != IoErrorKind::ConnectionAborted));
            // A fresh socket has room for the invitation, and a caller that has left needs none.
            let served = callers.take(BURST).flatten().map(|mut caller| {
                caller.set_nonblocking(true).and_then(|()| caller.write_all(&door.invitation))
            });
            more |= served.count() == BURST;
        }
        if more {
            self.retries.push(super::Task::call(Self::serve_listeners));
        }
    }
}
