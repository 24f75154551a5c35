//! Hands each event of a transport, and each frame, to the code that deals with it.

use std::os::fd::OwnedFd;

use smallvec::SmallVec;
use ucs::volatile::VolatileSlice;
use uct::{ConnectionId, Flow, Handler, Link, Span, Token};

use super::ports::{Holder, PortId, Route};
use super::tokens::Site;
use super::{Engine, IntakeId, PeerKey};
use crate::protocols::{pipeline, shared_staging, stream};
use crate::wire::{Frame, Header, Kind, Reader, append, cut_short};
use crate::{Error, Result};

/// The engine, while one port reports to it.
struct Dispatch<'a> {
    engine: &'a mut Engine,
    port: PortId,
    spans: Vec<Span>,
}

impl Dispatch<'_> {
    #[cold]
    fn message_without_session(
        &mut self,
        connection: ConnectionId,
        message: VolatileSlice<'_>,
    ) -> Flow {
        let message = &message.to_vec();
        match self.route(connection).1 {
            Holder::Greeting(key) => self.engine.on_greeting(key, message),
            Holder::Remnant(key) => self.engine.remnants.on_message(key, message),
            Holder::Nobody | Holder::Access | Holder::Peer(_) => {}
        }
        Flow::More
    }

    #[inline]
    fn route(&mut self, connection: ConnectionId) -> (Route, Holder) {
        let route = Route { port: self.port, connection };
        self.engine.events += 1;
        (route, self.engine.ports.holder(route))
    }
}

// SAFETY: a bulk payload goes into a sink whose operation is held, or into a staging buffer that is
// kept, by what follows its token; and that ends only with the token or after the disconnect.
unsafe impl Handler for Dispatch<'_> {
    fn connected(&mut self, connection: ConnectionId, link: Link) {
        let (route, holder) = self.route(connection);
        self.engine.on_connected(route, holder, link);
    }

    fn closed(&mut self, connection: ConnectionId, cause: uct::Error) {
        let (_, holder) = self.route(connection);
        self.engine.on_closed(holder, &cause.into());
    }

    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        self.volatile_message(connection, message.into())
    }

    #[inline]
    fn volatile_message(&mut self, connection: ConnectionId, message: VolatileSlice<'_>) -> Flow {
        let Holder::Peer(key) = self.route(connection).1 else {
            return self.message_without_session(connection, message);
        };
        self.engine
            .land_at_once(key, message)
            .unwrap_or_else(|| self.engine.on_message(key, message))
    }

    fn descriptor(&mut self, connection: ConnectionId, descriptor: OwnedFd) {
        if let Holder::Peer(key) = self.route(connection).1
            && let Some(session) = self.engine.peers.session(key)
        {
            session.imports.descriptor = Some(descriptor);
        }
    }

    fn place(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        length: usize,
    ) -> Option<(&[Span], Token)> {
        let (route, Holder::Peer(key)) = self.route(connection) else { return None };
        self.engine.peers.session(key)?.liveness.heard = true;
        self.spans.clear();
        let placed = Reader(header).value::<Header>().and_then(|header| {
            stream::place(self.engine, key, header.word, length, &mut self.spans)
        });
        let then = placed.map_err(|error| self.engine.lose_peer(key, error)).ok()??;
        let token = self.engine.tokens.next();
        self.engine.tokens.keep(Site::Connection(route), then);
        Some((&self.spans, token))
    }

    fn completed(&mut self, token: Token, result: uct::Result<()>) {
        self.engine.events += 1;
        self.engine.on_completed(token, result.map_err(Error::from));
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn poll_port(&mut self, port: PortId) {
        let signalled = std::mem::take(&mut self.ports[port].signalled);
        let Some(mut interface) = self.ports[port].interface.take() else { return };
        match interface.progress(signalled, &mut Dispatch { engine: self, port, spans: Vec::new() })
        {
            Ok(()) => self.ports[port].interface = Some(interface),
            Err(error) => {
                drop(interface);
                self.on_port_failed(port, &error.into());
            }
        }
    }

    #[cold]
    fn on_port_failed(&mut self, port: PortId, error: &Error) {
        log!(Error, "the transport {} has failed: {error}", self.ports[port].domain.name());
        self.fail_pending(Site::Copier(port), error);
        for route in self.ports.routes(port) {
            self.fail_pending(Site::Connection(route), error);
            self.on_closed(self.ports.holder(route), error);
        }
    }

    fn on_closed(&mut self, holder: Holder, cause: &Error) {
        match holder {
            Holder::Greeting(key) => self.on_greeting_failed(key, cause),
            Holder::Peer(key) => self.on_peer_gone(key, cause),
            Holder::Remnant(key) => self.remnants.on_closed(key),
            Holder::Nobody | Holder::Access => {}
        }
    }

    #[inline(never)]
    fn on_message(&mut self, key: PeerKey, message: VolatileSlice<'_>) -> Flow {
        if let Some(flow) = self.claim_at_once(key, message) {
            return flow;
        }
        self.read_message(key, message).unwrap_or_else(|error| {
            self.lose_peer(key, error);
            Flow::More
        })
    }

    #[inline(always)]
    fn read_message(&mut self, key: PeerKey, message: VolatileSlice<'_>) -> Result<Flow> {
        let (header, body) = Header::split(message).ok_or_else(cut_short)?;
        self.peers.open(key)?.liveness.heard = true;
        let flow = match header.kind()? {
            Kind::More => self.continue_assembly(key, body),
            _ if body.len() != header.length as usize => self.begin_assembly(key, header, body),
            Kind::Eager => self.on_eager(key, &header, body),
            _ => return self.on_frame(key, &header, body),
        }?;
        // Nobody has asked for more payloads. Storing them would use up the sender's credit, and the
        // announcements that followed would each cause another such poll.
        Ok(if self.only_flushing && !self.tagged.has_receives() { Flow::Enough } else { flow })
    }

    /// Deals with a whole frame.
    #[inline(never)]
    pub(super) fn on_frame(
        &mut self,
        key: PeerKey,
        header: &Header,
        body: VolatileSlice<'_>,
    ) -> Result<Flow> {
        // A payload goes straight to its place. All else is parsed, and so must hold still.
        match header.kind()? {
            Kind::Eager => self.on_eager(key, header, body),
            Kind::Data => stream::on_data(self, key, header.word, body).map(|()| Flow::More),
            _ => {
                let mut copy = SmallVec::<[u8; 128]>::new();
                append(&mut copy, body);
                self.on_control(key, header, Reader(&copy))
            }
        }
    }

    #[inline(always)]
    fn on_control(&mut self, key: PeerKey, header: &Header, mut body: Reader<'_>) -> Result<Flow> {
        let word = header.word;
        match header.kind()? {
            Kind::Announce => return self.on_announce(key, header, body),
            Kind::AnnounceRun => return self.on_announce_run(key, header, body),
            Kind::Retract => self.on_retract(key, word, body.value()?),
            Kind::Fetch => self.on_fetch(key, header, body)?,
            Kind::Staged => shared_staging::on_staged(self, key, header, body)?,
            Kind::Unstaged => pipeline::on_unstaged(self, key, word)?,
            Kind::Supplied => {
                self.on_supplied(IntakeId::from_wire(key, word), body.outcome(header.detail))?
            }
            Kind::Taken => self.on_taken(key, header, body)?,
            Kind::Credit => self.peers.open(key)?.flow.top_up(word as usize),
            Kind::Echo => self.post(key, Frame::answer(word, &Ok(0))),
            Kind::Answer => {
                self.on_answer(key, word, body.value()?, body.outcome(header.detail))?
            }
            Kind::Export => self.on_export(key, header, body)?,
            Kind::Release => self.peers.open(key)?.imports.forget(word),
            Kind::Get => self.on_get(key, word, body.0)?,
            Kind::Atomic => self.on_atomic(key, word, &body.value()?),
            Kind::Resolve => self.on_resolve(key, word),
            Kind::Grant => self.on_grant(key, header, body)?,
            Kind::Revoke => self.peers.open(key)?.grants.forget(word),
            Kind::Reset => self.on_reset(key, body.outcome(header.detail))?,
            Kind::Bye => self.on_bye(key, header, body.outcome(header.detail)),
            Kind::Hello
            | Kind::Challenge
            | Kind::Proof
            | Kind::Welcome
            | Kind::Evidence
            | Kind::More
            | Kind::Eager
            | Kind::Data => {
                return Err(Error::violation("a frame out of place"));
            }
        }
        Ok(Flow::More)
    }
}
