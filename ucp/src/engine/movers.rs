//! Moving bytes for the protocols: by the CPU, by a GPU's copier, or by a transport's put and get.

use std::sync::Arc;

use ucs::memory::MemoryType;
use uct::{Access, Capabilities, Direction, Link, Piece, Posted, Span};

use super::ports::{Holder, PortId, Route};
use super::tokens::Site;
use super::{Engine, OpId, PeerKey, Then};
use crate::memory::{Class, CopyJob, Gate, Layout, Runs, Slot};
use crate::select::Lanes;
use crate::wire::Card;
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

impl Engine {
    fn copier(&self, memory_type: MemoryType) -> Result<PortId> {
        let domain = self.resources.memory.domains.copier(memory_type)?;
        let absent = || {
            Error::new(
                ErrorKind::Unsupported,
                format!("{memory_type} memory cannot be copied: {}", self.ports.absent.join("; ")),
            )
        };
        self.ports.of(domain).ok_or_else(absent)
    }

    /// Makes an operation, having checked that its memory can be moved. If it has a gate, `resume`
    /// is called once that opens.
    #[inline]
    pub(super) fn new_op(
        &mut self,
        layout: Layout,
        gate: Gate,
        resume: impl FnOnce(&mut Self, OpId) + Send + 'static,
    ) -> Result<OpId> {
        if !layout.class().is_host() {
            self.copier(layout.class().memory_type)?;
        }
        let Some((vendor, precedent)) = gate else { return Ok(self.ops.insert(layout)) };
        let (port, token) = (self.copier(vendor)?, self.tokens.next());
        // SAFETY: whoever made the gate vouched for its handle.
        let posted = unsafe { self.ports[port].interface()?.follow(precedent, token) }?;
        let op = self.ops.insert(layout);
        self.ops[op].gated = true;
        // This holds no part: an operation that has not started can end however long the GPU takes.
        let open = Then::call(move |engine, result| {
            if let Some(running) = engine.ops.running(op) {
                running.gated = false;
                running.error = running.error.take().or(result.err());
                resume(engine, op);
            }
        });
        self.proceed_when_done(Site::Copier(port), Ok(posted), open);
        Ok(op)
    }

    /// A pinnable, shareable buffer for staging memory of `class`.
    pub fn staging_buffer(&mut self, class: Class) -> Result<Slot> {
        self.staging.take(&self.resources.memory.domains, self.config().fragment(class.memory_type))
    }

    /// Copies for `op`, whose layout is one side of `job`, and then calls `then`. The other side is
    /// a mapping, or a staging buffer that `then` keeps.
    pub fn copy(
        &mut self,
        peer: PeerKey,
        op: OpId,
        job: CopyJob<'_>,
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let Some(vendor) = job.vendor() else {
            // SAFETY: the caller holds a part of the operation, and the runs keep the other side.
            unsafe { job.on_host() };
            return then(self, Ok(()));
        };
        let (port, activity) = match (self.copier(vendor), self.peers.open(peer)) {
            (Ok(port), Ok(session)) => (port, Arc::clone(&session.activity)),
            (Err(error), _) | (_, Err(error)) => return then(self, Err(error)),
        };
        let (copy, token) = (job.for_device(&self.ports[port].domain), self.tokens.next());
        // SAFETY: what follows the token holds a part of the operation, and keeps both sides' allocations.
        let posted =
            self.ports[port].interface().and_then(|copier| unsafe { copy.start(copier, token) });
        let kept =
            (job.destination.0.allocations.clone(), job.source.0.allocations.clone(), activity);
        self.ops.hold(op);
        let then = Then::call(move |engine, result| {
            drop(kept);
            then(engine, result);
            engine.release(op);
        });
        self.proceed_when_done(Site::Copier(port), posted, then);
    }

    /// Puts or gets for `op`, whose layout holds the local side of `pieces`, and then calls `then`.
    pub fn access(
        &mut self,
        peer: PeerKey,
        op: OpId,
        direction: Direction,
        pieces: &[Piece],
        then: impl FnOnce(&mut Self, Result<()>) + Send + 'static,
    ) {
        let token = self.tokens.next();
        let posted = self.access_route(peer).and_then(|route| {
            // SAFETY: a part of the operation is held until the access ends, and the peer offered its side.
            let posted = unsafe {
                self.ports[route.port].interface()?.access(
                    route.connection,
                    &Access::new(direction, pieces),
                    token,
                )
            }?;
            Ok((route, posted, Arc::clone(&self.peers.open(peer)?.activity)))
        });
        let (route, activity) = match posted {
            Ok((route, Posted::Pending, activity)) => (route, activity),
            Ok((_, Posted::Busy, _)) => {
                return self.access_later(peer, op, direction, pieces.to_vec(), Box::new(then));
            }
            done => return then(self, done.map(drop)),
        };
        self.ops.hold(op);
        let then = Then::call(move |engine, result| {
            drop(activity);
            then(engine, result);
            engine.release(op);
        });
        self.tokens.keep(Site::Connection(route), then);
    }

    fn access_later(
        &mut self,
        peer: PeerKey,
        op: OpId,
        direction: Direction,
        pieces: Vec<Piece>,
        then: super::tokens::Continuation,
    ) {
        self.ops.hold(op);
        self.retries.push(Box::new(move |engine| {
            engine.access(peer, op, direction, &pieces, then);
            engine.release(op);
        }));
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
                log::info!("worker {}'s heap memory will be copied twice: {error}", session.id)
            }
        }
        session.access = AccessLane::Tried(route.clone());
        route
    }

    /// Copies `bytes` to `offset` in a layout that has room for them.
    #[inline]
    pub(super) fn write_local(
        &mut self,
        layout: Layout,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let Some(span) = layout.host_span() else {
            return self.copy_local(
                layout,
                offset,
                Span { address: bytes.as_ptr() as usize, length: bytes.len() },
                Direction::Put,
            );
        };
        assert!(offset + bytes.len() <= span.length);
        // SAFETY: the caller holds a part of the layout's operation, and the bytes fit.
        unsafe {
            std::ptr::copy_nonoverlapping(
                bytes.as_ptr(),
                (span.address + offset) as *mut u8,
                bytes.len(),
            )
        };
        Ok(())
    }

    /// Fills `bytes` from a layout of the same length.
    pub fn read_local(&mut self, layout: Layout, bytes: &mut [u8]) -> Result<()> {
        self.copy_local(
            layout,
            0,
            Span { address: bytes.as_mut_ptr() as usize, length: bytes.len() },
            Direction::Get,
        )
    }

    /// Copies now between `bytes` and a layout that is scattered or on a device. A device's copy
    /// goes through a staging buffer, since a GPU is much quicker with pinned memory.
    fn copy_local(
        &mut self,
        layout: Layout,
        offset: usize,
        bytes: Span,
        direction: Direction,
    ) -> Result<()> {
        let (runs, bytes) = (layout.resolve()?, Runs::heap(bytes));
        let job = |inside, outside, length| {
            let (destination, source) =
                if direction == Direction::Put { (inside, outside) } else { (outside, inside) };
            CopyJob { destination, source, length }
        };
        if runs.class.is_host() {
            // SAFETY: the caller holds a part of the layout's operation, and lends the bytes.
            unsafe { job((&*runs, offset), (&bytes, 0), bytes.len()).on_host() };
            return Ok(());
        }
        let (port, slot) = (self.copier(runs.class.memory_type)?, self.staging_buffer(runs.class)?);
        let (staged, port) = (slot.runs(usize::MAX), &mut self.ports[port]);
        for start in (0..bytes.len()).step_by(staged.len()) {
            let length = staged.len().min(bytes.len() - start);
            let on_cpu = job((&staged, 0), (&bytes, start), length);
            let on_device =
                job((&*runs, offset + start), (&staged, 0), length).for_device(&port.domain);
            // SAFETY: as above, and the slot is ours alone.
            unsafe {
                if direction == Direction::Put {
                    on_cpu.on_host();
                }
                on_device.finish(port.interface()?)?;
                if direction == Direction::Get {
                    on_cpu.on_host();
                }
            }
        }
        Ok(())
    }
}
