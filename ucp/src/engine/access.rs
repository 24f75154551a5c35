//! A transport's puts, gets and atomics, and the registrations that they need.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use uct::{
    Access, Capabilities, ConnectionId, Direction, Domain, Interface, Link, Posted, RemoteAtomic,
    Rights, Token,
};

use super::ports::{Holder, Route};
use super::tokens::{Continuation, Site};
use super::{Engine, OpId, PeerKey, Task, Then};
use crate::memory::{Extents, Pieces, Registrations, Runs, pair_by_owners};
use crate::select::Lanes;
use crate::wire::{Card, Remote};
use crate::{Error, ErrorKind, Result};

/// The connection for a peer's puts and gets, made on first use.
pub(super) enum AccessLane {
    Untried(Vec<u8>, Link),
    Tried(Result<Route>),
}

impl AccessLane {
    pub fn new(lanes: &Lanes, theirs: &Card, message: Route, link: Link) -> Self {
        match lanes.access() {
            Ok(domain) if domain.attributes().can(Capabilities::MESSAGES) => {
                Self::Tried(Ok(message))
            }
            Ok(domain) => Self::Untried(
                theirs
                    .lanes
                    .iter()
                    .find(|lane| lane.name == domain.name())
                    .map(|lane| lane.address.clone())
                    .unwrap_or_default(),
                link,
            ),
            Err(reason) => Self::Tried(Err(Error::new(ErrorKind::Unsupported, reason))),
        }
    }

    /// Its connection, unless that is the one for messages.
    pub fn own_route(&self, message: Route) -> Option<Route> {
        match *self {
            Self::Tried(Ok(route)) if route != message => Some(route),
            _ => None,
        }
    }
}

/// Posts one operation, and owns all that a transport may use until its end.
trait Post: Fn(&mut Interface, ConnectionId, Token) -> uct::Result<Posted> + Send + 'static {}

impl<F> Post for F where
    F: Fn(&mut Interface, ConnectionId, Token) -> uct::Result<Posted> + Send + 'static
{
}

/// Several accesses that end as one: how many are left, the first error, and what follows.
struct Joint(Mutex<(usize, Option<Error>, Option<Continuation>)>);

impl Joint {
    fn end_one(&self, engine: &mut Engine, result: Result<()>) {
        let (left, error, then) = &mut *self.0.lock();
        *left -= 1;
        *error = error.take().or(result.err());
        if let Some(then) = then.take_if(|_| *left == 0) {
            then(engine, error.take().map_or(Ok(()), Err));
        }
    }
}

fn no_key() -> Error {
    Error::new(ErrorKind::Failed, "the peer gave no key for its memory")
}

impl Engine {
    /// Registers memory with an access lane. Where that fails for a GPU's, it warns once.
    pub(super) fn register(
        &self,
        lane: &Arc<Domain>,
        runs: &Runs,
        extents: Extents,
    ) -> Result<Registrations> {
        let memory = &self.resources.memory;
        memory.registrations.register(&memory.domains, lane, runs, extents).map_err(|error| {
            if runs.class.is_host() {
                return error;
            }
            let reason = format!(
                "{} cannot reach {} memory directly: {error}",
                lane.name(),
                runs.class.memory_type
            );
            if self.may_stage(lane) && !self.resources.warned_of_staging.swap(true, Relaxed) {
                log!(
                    Warn,
                    "GPU transfers are staged through the host, which is slower, because {reason}"
                );
            }
            Error::new(ErrorKind::Failed, reason)
        })
    }

    /// Whether device memory that `lane` cannot reach may be staged instead.
    pub(super) fn may_stage(&self, lane: &Domain) -> bool {
        !lane.attributes().can(Capabilities::FORBID_STAGING) && !self.config().strict_paths
    }

    /// Puts or gets for `op`, whose layout holds the local side, and then calls `then`. Each side
    /// comes with the offset at which its `length` bytes start.
    pub fn access(
        &mut self,
        (peer, op): (PeerKey, OpId),
        direction: Direction,
        ((local, local_at), (remote, remote_at)): ((&Runs, usize), (&Remote, usize)),
        length: usize,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let lane = match self.access_route(peer) {
            Ok(route) => &self.ports[route.port].domain,
            Err(error) => return then(self, Err(error)),
        };
        if !lane.attributes().can(Capabilities::REGISTER) {
            let pieces = match direction {
                Direction::Put => {
                    remote.list.pieces_from(remote_at, (&local.list, local_at), length)
                }
                Direction::Get => {
                    local.list.pieces_from(local_at, (&remote.list, remote_at), length)
                }
            };
            return match lane.attributes().can(Capabilities::ACCESS_USES_CPU) {
                true => self.access_in_convoy((peer, op), direction, (pieces, false), then),
                false => self.access_unkeyed(peer, op, direction, pieces, then),
            };
        }
        let (here, there) = (local_at..local_at + length, remote_at..remote_at + length);
        let registered =
            self.register(lane, local, Extents::new(local, here.clone(), Rights::empty()));
        let posts = registered.map(Arc::new).and_then(|registrations| {
            let groups =
                pair_by_owners(local.list.slice(here), remote.list.slice(there), direction);
            let remote_keys: FxHashMap<u64, &[u8]> = remote.each_key().collect();
            let post = |((own, theirs), pieces)| {
                let handle = registrations.of(own).map(|registration| registration.handle());
                let keys = (
                    Some(Arc::clone(&registrations)),
                    handle.ok_or_else(no_key)?,
                    remote_keys.get(&theirs).ok_or_else(no_key)?.to_vec(),
                );
                Ok(poster(direction, pieces, Some(keys)))
            };
            groups.into_iter().map(post).collect::<Result<Vec<_>>>()
        });
        match posts {
            Err(error) => then(self, Err(error)),
            Ok(posts) => self.post_all(peer, op, posts, then),
        }
    }

    /// Has the peer's NIC confirm that each of `keys` lives, and then calls `then`.
    pub(super) fn check_keys(
        &mut self,
        (peer, op): (PeerKey, OpId),
        keys: Vec<Vec<u8>>,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let check = |key| poster(Direction::Get, Pieces::new(), Some((None, 0, key)));
        self.post_all(peer, op, keys.into_iter().map(check).collect(), then);
    }

    /// Posts accesses that end as one.
    fn post_all(
        &mut self,
        peer: PeerKey,
        op: OpId,
        mut posts: Vec<impl Post>,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        if posts.len() == 1 {
            return self.post_access(peer, op, posts.remove(0), then);
        }
        // One more than there are, so that it cannot end before the last is posted.
        let joint = Arc::new(Joint(Mutex::new((posts.len() + 1, None, Some(Box::new(then))))));
        for post in posts {
            let joint = Arc::clone(&joint);
            self.post_access(peer, op, post, move |engine, result| joint.end_one(engine, result));
        }
        joint.end_one(self, Ok(()));
    }

    /// As [`Engine::access`], over a lane that does not register.
    #[inline]
    pub(super) fn access_unkeyed(
        &mut self,
        peer: PeerKey,
        op: OpId,
        direction: Direction,
        pieces: Pieces,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        self.post_access(peer, op, poster(direction, pieces, None), then);
    }

    /// Runs one of the transport's own atomics, and gives `then` what the word held.
    pub(super) fn transport_atomic(
        &mut self,
        peer: PeerKey,
        op: OpId,
        atomic: RemoteAtomic,
        key: &[u8],
        then: impl FnOnce(&mut Self, Result<u64>) + Send + 'static,
    ) {
        let (fetched, key) = (Arc::new(AtomicU64::new(0)), key.to_vec());
        let landing = Arc::clone(&fetched);
        // SAFETY: the post owns the word, and lives until the operation ends.
        let post = move |interface: &mut Interface, connection, token| unsafe {
            interface.atomic(connection, &atomic, &key, landing.as_ptr(), token)
        };
        self.post_access(peer, op, post, move |engine, result| {
            then(engine, result.map(|()| fetched.load(Relaxed)))
        });
    }

    fn post_access(
        &mut self,
        peer: PeerKey,
        op: OpId,
        post: impl Post,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let token = self.tokens.next();
        let posted = self.access_route(peer).and_then(|route| {
            Ok((route, post(self.ports[route.port].interface()?, route.connection, token)?))
        });
        match posted {
            Ok((route, Posted::Pending)) => {
                // Disconnecting stops a NIC's access. To wait for it first could be to wait for
                // ever, on a stopped peer.
                let by_nic = self.ports[route.port].domain.attributes().can(Capabilities::REGISTER);
                let session = self.peers.session(peer).filter(|_| !by_nic);
                let activity = session.map(|session| Arc::clone(&session.activity));
                self.ops.hold(op);
                let then = Then::call(move |engine, result| {
                    drop((post, activity));
                    then(engine, result);
                    engine.release(op);
                });
                self.tokens.keep(Site::Connection(route), then);
            }
            Ok((_, Posted::Busy)) => {
                self.ops.hold(op);
                self.retries.push(Task::call(move |engine| {
                    engine.post_access(peer, op, post, then);
                    engine.release(op);
                }));
            }
            done => then(self, done.map(drop)),
        }
    }

    fn access_route(&mut self, peer: PeerKey) -> Result<Route> {
        let session = self.peers.open(peer)?;
        let (address, link) = match &session.access {
            AccessLane::Tried(route) => return route.clone(),
            AccessLane::Untried(address, link) => (address, link),
        };
        let port = session.lanes.access().ok().and_then(|domain| self.ports.of(domain));
        let port =
            port.ok_or_else(|| Error::new(ErrorKind::Unsupported, self.ports.absent.join("; ")));
        let route = port.and_then(|port| {
            Ok(Route { port, connection: self.ports[port].interface()?.connect(address, link)? })
        });
        match &route {
            Ok(route) => self.ports.assign(*route, Holder::Access),
            Err(error) => {
                log!(Info, "worker {}'s heap memory will be copied twice: {error}", session.id)
            }
        }
        session.access = AccessLane::Tried(route.clone());
        route
    }
}

/// `keys` are the local registrations if any, the handle among them, and the peer's key.
fn poster(
    direction: Direction,
    pieces: Pieces,
    keys: Option<(Option<Arc<Registrations>>, u64, Vec<u8>)>,
) -> impl Post {
    move |interface: &mut Interface, connection, token| {
        let mut access = Access::new(direction, &pieces);
        if let Some((_, handle, key)) = &keys {
            (access.registration, access.key) = (*handle, key);
        }
        // SAFETY: a part of the operation is held until the access ends, and the peer offered its side.
        unsafe { interface.access(connection, &access, token) }
    }
}
