//! What waits to be written to a connection.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use smallvec::SmallVec;
use uct::{Capabilities, ConnectionId, Interface, Posted, Span, Token};
use zerocopy::IntoBytes;

use super::payload::{Payload, gather, send_parts};
use super::ports::{Ports, Route};
use super::tokens::{Site, Tokens};
use super::{Engine, PeerKey, Then};
use crate::matching::{Line, Ticket};
use crate::memory::Runs;
use crate::wire::{Channel, Frame, Header, Kind};
use crate::{Error, Result};

/// What a transport's longest message leaves for headers, so that fragments are round numbers.
const HEADROOM: usize = 64;
/// The most messages that one outbox writes before other work gets a turn.
const BURST: usize = 256;

pub(crate) struct Outgoing {
    content: Content,
    /// Whether others may write the memory that it sends from.
    volatile: bool,
    then: Then,
}

enum Content {
    /// A frame whose body goes on in `payload`, of which `written` bytes have gone.
    Frame {
        frame: Frame,
        payload: Span,
        written: usize,
    },
    Descriptor(OwnedFd),
    /// Host memory for an intake of the peer.
    Data {
        intake: u64,
        source: Arc<Runs>,
        range: Range<usize>,
        bulk: bool,
    },
}

impl Outgoing {
    /// `payload` is host memory that stays valid until `then`.
    pub fn message(frame: Frame, payload: Span, then: Then) -> Self {
        Self { content: Content::Frame { frame, payload, written: 0 }, volatile: false, then }
    }

    pub(super) fn control(frame: Frame) -> Self {
        Self::message(frame, Span::default(), Then::Nothing)
    }

    pub(super) fn descriptor(descriptor: OwnedFd) -> Self {
        Self { content: Content::Descriptor(descriptor), volatile: false, then: Then::Nothing }
    }

    /// `source` is host memory that stays valid until `then`. It goes as one bulk payload if
    /// `bulk` is set and the transport can do that.
    pub fn data(
        intake: u64,
        source: Arc<Runs>,
        range: Range<usize>,
        bulk: bool,
        then: Then,
    ) -> Self {
        Self { content: Content::Data { intake, source, range, bulk }, volatile: false, then }
    }

    /// Says whether others may write the memory that it sends from.
    pub fn volatile(self, volatile: bool) -> Self {
        Self { volatile, ..self }
    }

    fn is_announcement(&self) -> bool {
        let Content::Frame { frame, .. } = &self.content else { return false };
        matches!(frame.header.kind(), Ok(Kind::Announce | Kind::AnnounceRun))
    }

    /// Writes the next transport message, and says whether that was the last.
    fn write(
        &mut self,
        interface: &mut Interface,
        connection: ConnectionId,
        token: Token,
    ) -> uct::Result<(Posted, bool)> {
        let attributes = interface.domain().attributes();
        let (longest, can_bulk) = (attributes.max_message, attributes.can(Capabilities::BULK));
        let fragment = |left: usize| {
            if left + size_of::<Header>() <= longest { left } else { longest - HEADROOM }
        };
        let token_if = |last: bool| if last { token } else { Token::NONE };
        match &mut self.content {
            Content::Descriptor(descriptor) => {
                Ok((interface.send_descriptor(connection, descriptor.as_fd())?, true))
            }
            Content::Frame { frame, payload, written } => {
                let total = frame.body.len() + payload.length;
                let (range, seam) =
                    (*written..*written + fragment(total - *written), frame.body.len());
                let body = &frame.body[range.start.min(seam)..range.end.min(seam)];
                let (start, end) = (range.start.max(seam) - seam, range.end.max(seam) - seam);
                let payload = Span { address: payload.address + start, length: end - start };
                let header =
                    if range.start == 0 { frame.header } else { Header::new(Kind::More, 0) };
                let last = range.end == total;
                // SAFETY: the payload is valid until `then`.
                let payload = unsafe { Payload::new(payload, self.volatile) };
                let posted =
                    send_parts(interface, connection, header, body, payload, token_if(last))?;
                if posted != Posted::Busy {
                    *written = range.end;
                }
                Ok((posted, last))
            }
            Content::Data { intake, source, range, bulk: true } if can_bulk => {
                let spans: SmallVec<[Span; 1]> = source.list.spans(range.clone()).collect();
                // SAFETY: the source is valid until `then`, which follows the token.
                Ok((
                    unsafe {
                        interface.send_bulk(
                            connection,
                            Header::new(Kind::Data, *intake).as_bytes(),
                            &spans,
                            token,
                        )
                    }?,
                    true,
                ))
            }
            Content::Data { intake, source, range, .. } => {
                let part = range.start..range.start + fragment(range.len());
                let spans: SmallVec<[Span; 1]> = source.list.spans(part.clone()).collect();
                let (header, last) = (
                    Header::new(Kind::Data, *intake).with_length(part.len()),
                    part.end == range.end,
                );
                let gathered;
                // SAFETY: the source is valid until `then`.
                let payload = unsafe {
                    if let [whole] = spans[..] {
                        Payload::new(whole, self.volatile)
                    } else {
                        gathered = gather(&spans);
                        Payload::Stable(&gathered)
                    }
                };
                let posted =
                    send_parts(interface, connection, header, &[], payload, token_if(last))?;
                if posted != Posted::Busy {
                    range.start = part.end;
                }
                Ok((posted, last))
            }
        }
    }
}

/// Frames and descriptors leave in order. Data goes only when none of those waits, so that a long
/// transfer does not hold up the others.
#[derive(Default)]
pub(super) struct Outbox {
    ordered: Line<Outgoing>,
    data: VecDeque<Outgoing>,
    /// The frames in `ordered` that the peer has caused: answers to its questions, and receipts for
    /// its messages.
    answers: usize,
    receipts: usize,
    /// Whether it is in the engine's backlog.
    listed: bool,
}

/// What became of an attempt to write.
pub(super) enum Written {
    /// A message went. If it was the last of its entry and is complete, this is what follows.
    Message { held_back: bool, then: Then },
    /// There is nothing to write, or no room for it.
    Nothing,
}

impl Outbox {
    /// Whether a frame would go ahead of nothing.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.ordered.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.data.is_empty()
    }

    pub fn next_ticket(&self) -> Ticket {
        self.ordered.next_ticket()
    }

    /// The answers and the pieces of data that wait.
    pub fn answers(&self) -> usize {
        self.answers
    }

    pub fn pieces(&self) -> usize {
        self.data.len()
    }

    /// The count that `outgoing` belongs to, if the peer has caused it.
    fn count_of(&mut self, outgoing: &Outgoing) -> Option<&mut usize> {
        let Content::Frame { frame: Frame { header, .. }, .. } = &outgoing.content else {
            return None;
        };
        match header.kind().ok()? {
            Kind::Answer | Kind::Grant => Some(&mut self.answers),
            Kind::Eager if header.detail == Channel::Reply as u8 => Some(&mut self.answers),
            Kind::Announce | Kind::AnnounceRun if header.detail == Channel::Reply as u8 => {
                Some(&mut self.receipts)
            }
            Kind::Taken | Kind::Fetch | Kind::Credit | Kind::Supplied | Kind::Unstaged => {
                Some(&mut self.receipts)
            }
            _ => None,
        }
    }

    pub fn push(&mut self, outgoing: Outgoing) {
        if let Some(count) = self.count_of(&outgoing) {
            *count += 1;
        }
        match outgoing.content {
            Content::Data { .. } => self.data.push_back(outgoing),
            _ => drop(self.ordered.push(outgoing)),
        }
    }

    /// Takes out what has just been written, and gives what follows it.
    fn pop(&mut self) -> Then {
        let written = self.ordered.pop_front().map(|(_, it)| it).or_else(|| self.data.pop_front());
        let Some(written) = written else { return Then::Nothing };
        if let Some(count) = self.count_of(&written) {
            *count -= 1;
        }
        written.then
    }

    /// Takes back a plain eager message, if none of it has gone, and gives its channel and length.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<(Channel, usize)> {
        let Content::Frame { frame: Frame { header, .. }, written: 0, .. } =
            self.ordered.get(ticket)?.content
        else {
            return None;
        };
        let channel = header.channel().ok().filter(|channel| {
            matches!(channel, Channel::Tagged | Channel::Active | Channel::Stream)
        })?;
        self.ordered.remove(ticket);
        Some((channel, header.length as usize))
    }

    /// Takes out all messages and data, and gives what would have followed each.
    pub fn strip(&mut self) -> Vec<Then> {
        let mut stripped = Vec::new();
        (self.answers, self.receipts) = (0, 0);
        for outgoing in self.ordered.drain().chain(std::mem::take(&mut self.data)) {
            match outgoing.then {
                // It would overtake the eager messages before it, which are taken out.
                Then::Nothing if outgoing.is_announcement() => {}
                Then::Nothing => self.push(outgoing),
                then => stripped.push(then),
            }
        }
        stripped
    }

    pub fn write(
        &mut self,
        route: Route,
        ports: &mut Ports,
        tokens: &mut Tokens,
    ) -> Result<Written> {
        let next = self.ordered.front_mut().or(self.data.front_mut());
        let (Some(outgoing), Some(interface)) = (next, &mut ports[route.port].interface) else {
            return Ok(Written::Nothing);
        };
        let urgent = matches!(outgoing.then, Then::Nothing);
        let (posted, last) = match outgoing.write(
            interface,
            route.connection,
            if urgent { Token::NONE } else { tokens.next() },
        ) {
            Ok((Posted::Busy, _)) => return Ok(Written::Nothing),
            // What has arrived is still to be delivered, and then the transport reports the end.
            Err(error) if error.kind() == uct::ErrorKind::Closed => return Ok(Written::Nothing),
            written => written.map_err(Error::from)?,
        };
        let mut then = if last { self.pop() } else { Then::Nothing };
        if posted == Posted::Pending && last && !urgent {
            tokens.keep(Site::Connection(route), std::mem::replace(&mut then, Then::Nothing));
        }
        Ok(Written::Message { held_back: urgent && posted == Posted::Pending, then })
    }
}

impl Engine {
    /// Sends a control frame. To a peer that has gone it is dropped.
    #[inline(always)]
    pub fn post(&mut self, key: PeerKey, frame: Frame) {
        if !self.post_at_once(key, frame.header, &frame.body) {
            self.enqueue(key, Outgoing::control(frame));
        }
    }

    /// Gives a frame straight to the transport, if nothing is ahead of it and there is room.
    #[inline(never)]
    fn post_at_once(&mut self, key: PeerKey, header: Header, body: &[u8]) -> bool {
        if let Some(session) = self.peers.session(key)
            && session.outbox.is_clear()
            && size_of::<Header>() + body.len() <= session.max_message
            && let Some(interface) = &mut self.ports[session.route.port].interface
            && let Ok(posted @ (Posted::Done | Posted::Pending)) = send_parts(
                interface,
                session.route.connection,
                header,
                body,
                Payload::EMPTY,
                Token::NONE,
            )
        {
            self.events += 1;
            self.held_back |= posted == Posted::Pending;
            return true;
        }
        false
    }

    pub fn enqueue(&mut self, key: PeerKey, outgoing: Outgoing) {
        match self.peers.open(key) {
            Ok(session) => session.outbox.push(outgoing),
            Err(error) => return self.proceed(outgoing.then, Err(error)),
        }
        self.write_outbox(key);
    }

    fn write_outbox(&mut self, key: PeerKey) {
        for written in 0.. {
            let Some(session) = self.peers.session(key) else { return };
            self.unfinished |= written == BURST;
            match if written < BURST {
                session.outbox.write(session.route, &mut self.ports, &mut self.tokens)
            } else {
                Ok(Written::Nothing)
            } {
                Ok(Written::Message { held_back, then }) => {
                    self.events += 1;
                    self.held_back |= held_back;
                    self.proceed(then, Ok(()));
                }
                Ok(Written::Nothing) => {
                    if !session.outbox.is_empty()
                        && !std::mem::replace(&mut session.outbox.listed, true)
                    {
                        self.backlog.push(key);
                    }
                    let Outbox { answers, receipts, .. } = session.outbox;
                    if let Err(error) = session.flow.check_unread(answers, receipts) {
                        self.defer(move |engine| engine.lose_peer(key, error));
                    }
                    return;
                }
                // The caller may be in the middle of a step that counts on the session.
                Err(error) => return self.defer(move |engine| engine.lose_peer(key, error)),
            }
        }
    }

    pub(super) fn write_backlog(&mut self) {
        self.unfinished = false;
        let listed = self.backlog.len();
        for index in 0..listed {
            let key = self.backlog[index];
            if let Some(session) = self.peers.session(key) {
                session.outbox.listed = false;
                self.write_outbox(key);
            }
        }
        self.backlog.drain(..listed);
    }
}
