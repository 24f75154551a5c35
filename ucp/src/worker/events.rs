//! Polls one transport, and hands each of its events to whoever owns the connection.

use std::os::fd::OwnedFd;

use ucp_proto::drain::Reason;
use ucp_proto::endpoint::PeerKey;
use ucp_proto::rendezvous::ReceiveId;
use ucp_proto::wire::{Channel, Header, Reader};
use ucs::error::Error;
use ucs::volatile::VolatileSlice;
use uct::{ConnectionId, Flow, Handler, Link, Span, Token};

use super::frames::{Ending, Frames};
use super::messages::arrival::{self, Eager};
use super::rendezvous::pieces;
use super::state::{Owner, Task};
use super::{Worker, closing, completion, wireup};
use crate::clock;
use crate::transport::{InterfaceId, Route, Site};

/// A worker, while one of its interfaces reports events.
struct Events<'a> {
    worker: &'a mut Worker,
    interface: InterfaceId,
}

#[inline(always)]
pub(super) fn poll(worker: &mut Worker, id: InterfaceId, is_signalled: bool) {
    let Some(mut interface) = worker.cx.interfaces[id].interface.take() else { return };
    let mut events = Events { worker, interface: id };
    match interface.progress(is_signalled, &mut events) {
        // The entry is empty, so there is nothing to drop.
        Ok(()) => std::mem::forget(events.worker.cx.interfaces[id].interface.replace(interface)),
        Err(error) => events.on_failed(interface, error),
    }
}

impl Events<'_> {
    /// Notes an event that may leave work, and gives its connection with the owner of that.
    #[inline]
    fn note(&mut self, connection: ConnectionId) -> (Route, Option<Owner>) {
        let (cx, route) = (&mut self.worker.cx, Route { interface: self.interface, connection });
        cx.events += 1;
        cx.is_unsettled = true;
        (route, cx.interfaces.owner(route))
    }

    #[cold]
    #[inline(never)]
    fn on_failed(&mut self, interface: Box<uct::Interface>, cause: uct::Error) {
        drop(interface);
        let (cx, error) = (&mut self.worker.cx, Error::from(cause));
        log!(
            Error,
            "the transport {} has failed: {error}",
            cx.interfaces[self.interface].transport.name
        );
        cx.is_unsettled = true;
        cx.operations.fail_at(&mut cx.interfaces, Site::Copier(self.interface), &error);
        for route in cx.interfaces.routes(self.interface) {
            self.on_closed(route.connection, &error);
            let cx = &mut self.worker.cx;
            cx.operations.fail_at(&mut cx.interfaces, Site::Connection(route), &error);
        }
    }

    fn on_closed(&mut self, connection: ConnectionId, cause: &Error) {
        match self.note(connection).1 {
            Some(Owner::Handshake(key)) => {
                self.worker.wireup.on_failed(key, cause, clock::now());
                self.worker.cx.defer(Task::Wireup);
            }
            Some(Owner::Peer(key)) => {
                if let Some(conn) = self.worker.peers.connection(key) {
                    let ending = Reason::of_disconnect(&conn.endpoint, cause);
                    self.end(key, ending);
                }
                if let Some(draining) = self.worker.peers.draining.get_mut(&key) {
                    draining.machine.on_disconnected(clock::now());
                    self.worker.cx.defer(Task::Drain(key));
                }
            }
            Some(Owner::Access) | None => {}
        }
    }

    #[cold]
    #[inline(never)]
    fn end(&mut self, key: PeerKey, ending: Ending) {
        let Worker { cx, peers, inbox, .. } = self.worker;
        // What the frames before have completed must not count as unfinished.
        completion::run(cx, peers, inbox);
        closing::end(cx, peers, inbox, key, ending);
    }

    /// Takes a whole eager message on `channel`, for an open connection. It gives `None`, having done
    /// nothing, for any other.
    #[inline(always)]
    fn on_eager(
        &mut self,
        connection: ConnectionId,
        channel: Channel,
        message: VolatileSlice<'_>,
    ) -> Option<Flow> {
        let (header, body) = Header::split(message)?;
        // Only an active message has a header of its own.
        let extra = if channel == Channel::Active { header.extra } else { 0 };
        let expected = Header::eager(channel, header.word, extra.into(), 0).with_length(body.len());
        if header.words() != expected.words() {
            return None;
        }
        let Worker { cx, peers, inbox, .. } = self.worker;
        let Owner::Peer(key) =
            cx.interfaces.owner(Route { interface: self.interface, connection })?
        else {
            return None;
        };
        let conn = peers.connection(key)?;
        cx.events += 1;
        conn.keepalive.on_frame();
        let flow = Eager::admit(conn, channel, &expected, body).and_then(
            #[inline(always)]
            |eager| arrival::on_eager(cx, inbox, conn, eager),
        );
        Some(flow.unwrap_or_else(|error| {
            self.end(key, (Reason::CutOff, error));
            Flow::More
        }))
    }

    #[inline(never)]
    fn on_other_than_tagged(
        &mut self,
        connection: ConnectionId,
        message: VolatileSlice<'_>,
    ) -> Flow {
        self.on_eager(connection, Channel::Active, message)
            .unwrap_or_else(|| self.on_any(connection, message))
    }

    #[inline(never)]
    fn on_any(&mut self, connection: ConnectionId, message: VolatileSlice<'_>) -> Flow {
        let owner = self.note(connection).1;
        let Worker { cx, peers, inbox, listeners, wireup, .. } = self.worker;
        match owner {
            Some(Owner::Peer(key)) => {
                if let Some(conn) = peers.connection(key) {
                    conn.keepalive.on_frame();
                    match (Frames { cx, inbox, listeners, conn }).on_message(message) {
                        Ok(flow) => return flow,
                        Err(ending) => self.end(key, ending),
                    }
                }
                // A goodbye that has just ended the connection counts here too.
                if let (Some(draining), Some((header, _))) =
                    (self.worker.peers.draining.get_mut(&key), Header::split(message))
                {
                    draining.machine.on_frame(&header);
                    self.worker.cx.defer(Task::Drain(key));
                }
            }
            Some(Owner::Handshake(key)) => {
                cx.defer(Task::Wireup);
                let is_open =
                    |id| peers.find(id).is_some_and(|key| peers.connection(key).is_some());
                if let Some(opened) = wireup.on_frame(key, &message.to_vec(), is_open, clock::now())
                {
                    completion::run(cx, peers, inbox);
                    wireup::open(cx, peers, inbox, wireup, opened);
                }
            }
            Some(Owner::Access) | None => {}
        }
        Flow::More
    }
}

// SAFETY: a bulk payload goes into a sink that its step holds, or into a staging buffer that its step
// keeps, and that step comes back only with the token or after the disconnect.
unsafe impl Handler for Events<'_> {
    fn connected(&mut self, connection: ConnectionId, link: Link) {
        let (route, owner) = self.note(connection);
        let Worker { cx, wireup, .. } = self.worker;
        match owner {
            Some(Owner::Handshake(key)) => wireup.on_connected(key, (route, link)),
            Some(Owner::Peer(_) | Owner::Access) => return,
            None => {
                let key =
                    wireup.on_accepted((route, link), &cx.interfaces[route.interface].transport);
                cx.interfaces.assign(route, Owner::Handshake(key));
            }
        }
        cx.defer(Task::Wireup);
    }

    fn closed(&mut self, connection: ConnectionId, cause: uct::Error) {
        self.on_closed(connection, &cause.into());
    }

    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        self.volatile_message(connection, message.into())
    }

    /// The commonest frames are told apart first, so that their one handler is compiled for each.
    #[inline(always)]
    fn volatile_message(&mut self, connection: ConnectionId, message: VolatileSlice<'_>) -> Flow {
        self.on_eager(connection, Channel::Tagged, message)
            .unwrap_or_else(|| self.on_other_than_tagged(connection, message))
    }

    fn descriptor(&mut self, connection: ConnectionId, descriptor: OwnedFd) {
        if let Some(Owner::Peer(key)) = self.note(connection).1
            && let Some(conn) = self.worker.peers.connection(key)
        {
            conn.imports.descriptor = Some(descriptor);
        }
    }

    fn place(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        length: usize,
    ) -> Option<(&[Span], Token)> {
        let (route, Some(Owner::Peer(key))) = self.note(connection) else { return None };
        let Worker { cx, peers, spans, .. } = self.worker;
        let conn = peers.connection(key)?;
        conn.keepalive.on_frame();
        spans.clear();
        let id = Reader(header).value::<Header>().map(|header| ReceiveId::from_wire(header.word));
        let placed = id.and_then(|id| pieces::place(cx, conn, id, length, spans));
        let step = placed.map_err(|error| self.end(key, (Reason::CutOff, error))).ok()??;
        let cx = &mut self.worker.cx;
        let token = cx.operations.next_token();
        cx.operations.await_token(&mut cx.interfaces, Site::Connection(route), step);
        Some((&self.worker.spans, token))
    }

    fn completed(&mut self, token: Token, result: uct::Result<()>) {
        let cx = &mut self.worker.cx;
        cx.events += 1;
        cx.is_unsettled = true;
        cx.operations.on_completed(&mut cx.interfaces, token, result.map_err(Error::from));
    }
}
