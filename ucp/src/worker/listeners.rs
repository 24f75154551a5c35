//! Listeners: ports at which a worker hands out its address.

use std::collections::VecDeque;
use std::io::ErrorKind as IoErrorKind;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;

use rustc_hash::FxHashMap;
use rustix::net::{self, SendFlags};
use ucp_proto::endpoint::PeerRef;
use ucp_proto::matching::{Line, Ticket};
use ucp_proto::message::{Body, Unexpected};
use ucp_proto::wire::{Address, Invitation};
use ucs::error::{Error, ErrorKind, Result};

use crate::memory::Layout;
use crate::random;
use crate::request::{Hold, Mode, RequestId, Requests, Stage};
use crate::transport::{Poller, Signal};

/// The most peers that may wait to be accepted. Further ones are connected, but not reported.
const BACKLOG: usize = 1 << 16;
/// The most callers that are served before other work gets a turn.
const BURST: usize = 64;

#[derive(Default)]
pub(crate) struct Listeners(FxHashMap<u64, Listener>);

struct Listener {
    socket: TcpListener,
    /// Sealed once: it says the same to everybody.
    invitation: Vec<u8>,
    connected: VecDeque<PeerRef>,
    accepts: Line<Hold>,
}

impl Listeners {
    /// Serves `socket` from now on, and gives the listener's id. `address` opens the worker at an IP
    /// address, or at all.
    pub fn add(
        &mut self,
        poller: &Poller,
        socket: TcpListener,
        secret: &[u8],
        address: impl FnOnce(Option<IpAddr>) -> Address,
    ) -> Result<u64> {
        let local = socket.set_nonblocking(true).and_then(|()| socket.local_addr());
        let local = local.map_err(|cause| Error::system("set up a listener", cause))?;
        let (listener, ip) =
            (random::id()?, Some(local.ip().to_canonical()).filter(|ip| !ip.is_unspecified()));
        let invitation =
            Invitation { listener, address: address(ip) }.seal(secret, random::bytes()?);
        poller.watch(socket.as_fd(), Signal::Listener)?;
        self.0.insert(
            listener,
            Listener { socket, invitation, connected: VecDeque::new(), accepts: Line::default() },
        );
        Ok(listener)
    }

    pub fn remove(&mut self, requests: &mut Requests, listener: u64) {
        for hold in self.0.remove(&listener).into_iter().flat_map(|mut it| it.accepts.drain()) {
            requests.release_with(hold, Err(dropped()));
        }
    }

    /// Starts a request that ends with the next peer to come through a listener.
    pub fn accept(&mut self, requests: &mut Requests, id: u64) -> Result<RequestId> {
        let listener = self.0.get_mut(&id).ok_or_else(dropped)?;
        let hold = requests.insert(Layout::EMPTY);
        let request = hold.id();
        requests[request].mode = Mode::Claim;
        requests[request].stage = Stage::Accepting(id, listener.accepts.push(hold));
        listener.pair(requests, id);
        Ok(request)
    }

    pub fn withdraw(&mut self, listener: u64, ticket: Ticket) -> Option<Hold> {
        self.0.get_mut(&listener)?.accepts.remove(ticket)
    }

    /// Takes a peer's word that it came through a listener.
    pub fn on_connect(&mut self, requests: &mut Requests, id: u64, endpoint: PeerRef) {
        let Some(listener) = self.0.get_mut(&id) else { return };
        if listener.connected.len() >= BACKLOG {
            return warn_once!(
                "a listener has {BACKLOG} peers to accept, which is the limit: it does not report \
                 further ones"
            );
        }
        listener.connected.push_back(endpoint);
        listener.pair(requests, id);
    }

    /// Gives each caller the invitation, and its socket to `keep`. True says that more may be waiting.
    pub fn serve(&self, mut keep: impl FnMut(TcpStream)) -> bool {
        let mut has_more = false;
        for Listener { socket, invitation, .. } in self.0.values() {
            let is_end = |caller: &std::io::Result<_>| {
                caller.as_ref().is_err_and(|error| error.kind() != IoErrorKind::ConnectionAborted)
            };
            let callers =
                socket.incoming().take_while(|caller| !is_end(caller)).take(BURST).flatten();
            // A fresh socket has room for the invitation, and a caller that has left needs none.
            let served = callers.map(|caller| {
                let sent = caller.set_nonblocking(true).and_then(|()| {
                    net::send(&caller, invitation, SendFlags::NOSIGNAL).map_err(Into::into)
                });
                if sent.is_ok_and(|count| count == invitation.len()) {
                    keep(caller);
                }
            });
            has_more |= served.count() == BURST;
        }
        has_more
    }
}

impl Listener {
    /// Gives the oldest accept the oldest peer.
    fn pair(&mut self, requests: &mut Requests, id: u64) {
        if !self.accepts.is_empty()
            && let Some(endpoint) = self.connected.pop_front()
            && let Some((_, hold)) = self.accepts.pop_front()
        {
            let message = Unexpected {
                sender: endpoint.id,
                tag: id,
                origin: endpoint.key,
                body: Body::Connect(endpoint),
            };
            requests.release_after(hold, |accept| accept.message = Some(Box::new(message)));
        }
    }
}

fn dropped() -> Error {
    Error::new(ErrorKind::Closed, "the listener was dropped")
}
