//! A side channel whose ends have proved themselves: it takes the peer's frames to the part that each
//! is for, and makes the queue pairs that the peer asks for.

use std::time::Instant;

use rustc_hash::FxHashMap;
use uct::{Error, ErrorKind, Result};

use super::frame::{Frame, Name, Role};
use super::message_path::{Context, MessagePath};
use super::peer::Peer;
use super::pool::Pool;
use super::probes::Probes;
use super::rails::Rails;
use super::side_channel::nonsense;
use super::{Notice, RailRequest};
use crate::fabric::PortPair;
use crate::host::PortChange;
use crate::queues::QueuePairInfo;
use crate::verbs::QueuePair;

pub struct Session {
    // Declared first, so that the peer hears of the end before its accesses go unanswered.
    pub peer: Peer,
    probes: Probes,
    messages: MessagePath,
    rails: Rails,
    /// The queue pairs that serve the peer's probes and accesses.
    targets: FxHashMap<Name, QueuePair>,
    /// The latest generation of messages that the dialler has said `Ready` for.
    ready: u32,
    /// How many notices may wait for the worker before a queue pair for messages is refused.
    most_notices: usize,
}

/// Borrows the parts that the message path and the rails work with.
macro_rules! context {
    ($session:ident, $pool:ident) => {
        &mut Context { pool: $pool, peer: &mut $session.peer, probes: &mut $session.probes }
    };
}

impl Session {
    pub fn accepted(peer: Peer, most_notices: usize) -> Self {
        let (probes, rails, targets) = Default::default();
        Self {
            peer,
            probes,
            messages: MessagePath::new(false),
            rails,
            targets,
            ready: 0,
            most_notices,
        }
    }

    /// An error of this or any other method ends the connection. Each is to be followed by [`Session::serve`].
    pub fn dialled(peer: Peer, pool: &mut Pool) -> Result<Self> {
        let mut session = Self { messages: MessagePath::new(true), ..Self::accepted(peer, 0) };
        session.peer.send(&Frame::Hello(pool.host.info.clone()))?;
        session.messages.search(context!(session, pool))?;
        Ok(session)
    }

    /// Whether this side was called, and the caller has yet to say `Ready` for the first time.
    pub fn awaits_ready(&self) -> bool {
        !self.messages.is_dialler() && self.ready == 0
    }

    /// Whether the interface has a connection for it.
    pub fn is_known(&self) -> bool {
        self.messages.is_dialler() || self.messages.generation > 0
    }

    pub fn request_rail(
        &mut self,
        pool: &mut Pool,
        pair: PortPair,
        request: RailRequest,
    ) -> Result<()> {
        self.rails.request(context!(self, pool), pair, request)
    }

    pub fn on_broken(&mut self, pool: &mut Pool, generation: u32) -> Result<()> {
        self.messages.on_broken(context!(self, pool), generation)
    }

    pub fn on_own_port(&mut self, pool: &mut Pool, change: PortChange) -> Result<()> {
        self.peer.send(&Frame::Port(change))?;
        self.on_port(pool, |pair| pair.local == change.port, change.is_up)
    }

    fn on_port(
        &mut self,
        pool: &mut Pool,
        touched: impl Fn(PortPair) -> bool,
        is_up: bool,
    ) -> Result<()> {
        self.rails.on_port_changed(context!(self, pool), &touched, is_up)?;
        self.messages.on_port_changed(context!(self, pool), |pair| touched(pair) && !is_up)
    }

    /// Deals with all that the peer has said and that is due. It gives the time of its next work.
    pub fn serve(&mut self, pool: &mut Pool) -> Result<Option<Instant>> {
        while let Some(frame) = self.peer.side_channel.receive()? {
            self.take(pool, frame)?;
        }
        self.probes.poll(&pool.host, &mut self.peer)?;
        loop {
            for (pair, outcome) in std::mem::take(&mut self.probes.finished) {
                self.messages.on_probed(context!(self, pool), pair, outcome.clone())?;
                self.rails.on_probed(context!(self, pool), pair, outcome)?;
            }
            let due = [
                self.messages.keep_time(context!(self, pool))?,
                self.rails.keep_time(context!(self, pool))?,
            ];
            if self.probes.finished.is_empty() {
                return Ok(due.into_iter().chain([self.probes.due()]).flatten().min());
            }
        }
    }

    fn take(&mut self, pool: &mut Pool, frame: Frame) -> Result<()> {
        match frame {
            Frame::Request(name, other) => {
                let name = self.check(pool, name, Some(&other))?;
                let answer = match self.grant(pool, name, &other)? {
                    Ok(info) => Frame::Grant(name, info),
                    Err(cause) => Frame::Deny {
                        name,
                        is_unreachable: cause.kind() == ErrorKind::Unreachable,
                        reason: cause.to_string(),
                    },
                };
                self.peer.send(&answer)
            }
            Frame::Grant(name, other) => self.on_answer(pool, name, Ok(other)),
            Frame::Deny { name, is_unreachable, reason } => {
                let kind = if is_unreachable { ErrorKind::Unreachable } else { ErrorKind::Failed };
                self.on_answer(
                    pool,
                    name,
                    Err(Error::new(kind, format!("the peer says: {reason}"))),
                )
            }
            Frame::Release(name) => {
                let name = self.check(pool, name, None)?;
                self.targets.remove(&name);
                if name.role == Role::Accesses {
                    self.peer.send(&Frame::Released(name))
                } else {
                    Ok(())
                }
            }
            Frame::Released(name) => {
                self.rails.on_released(context!(self, pool), name.pair.reversed())
            }
            Frame::Ready(generation)
                if !self.messages.is_dialler()
                    && generation == self.messages.generation
                    && generation > self.ready =>
            {
                self.ready = generation;
                pool.mailbox.notices.put(Notice::Ready { channel: self.peer.channel, generation });
                Ok(())
            }
            Frame::Broken(generation) if self.messages.is_dialler() => {
                self.on_broken(pool, generation)
            }
            Frame::Port(PortChange { port, is_up }) => {
                *self.peer.is_down.get_mut(usize::from(port)).ok_or_else(nonsense)? = !is_up;
                let address = self.peer.info.port(port).address;
                pool.host.status.forget_paths(None, address);
                self.on_port(pool, |pair| pair.remote == port, is_up)
            }
            _ => Err(nonsense()),
        }
    }

    /// Gives a name that the peer has sent as this side sees it, and notes its port's present address.
    fn check(&mut self, pool: &Pool, name: Name, other: Option<&QueuePairInfo>) -> Result<Name> {
        let pair = name.pair.reversed();
        let port = self.peer.info.ports.get_mut(usize::from(pair.remote));
        let port = port
            .filter(|_| usize::from(pair.local) < pool.host.ports.len())
            .ok_or_else(nonsense)?;
        port.address = other.map_or(port.address, |other| other.address);
        Ok(Name { pair, ..name })
    }

    /// The inner error only denies the request.
    fn grant(
        &mut self,
        pool: &mut Pool,
        name: Name,
        other: &QueuePairInfo,
    ) -> Result<Result<QueuePairInfo>> {
        match name.role {
            Role::Messages if self.messages.is_dialler() => Err(nonsense()),
            Role::Accesses if self.awaits_ready() => Err(nonsense()),
            // Queue pairs stay in their notices for as long as the worker is not called.
            Role::Messages if pool.mailbox.notices.backlog() >= self.most_notices => {
                Err(Error::new(
                    ErrorKind::Exhausted,
                    "too many connections wait for the worker to be called",
                ))
            }
            Role::Messages => Ok(self.messages.grant(context!(self, pool), name.pair, other)),
            Role::Probe | Role::Accesses => {
                Ok(pool.for_target(name.pair.local).and_then(|queue| {
                    let info = queue.info;
                    self.targets
                        .insert(name, queue.connect(&pool.host, other, pool.host.options.timeout)?);
                    Ok(info)
                }))
            }
        }
    }

    fn on_answer(
        &mut self,
        pool: &mut Pool,
        name: Name,
        answer: Result<QueuePairInfo>,
    ) -> Result<()> {
        let Name { role, pair } = self.check(pool, name, answer.as_ref().ok())?;
        match role {
            Role::Probe => self.probes.on_answer(&pool.host, &mut self.peer, pair, answer),
            Role::Messages => self.messages.on_answer(context!(self, pool), pair, answer),
            Role::Accesses => self.rails.on_answer(context!(self, pool), pair, answer),
        }
    }
}
