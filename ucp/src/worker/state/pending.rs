//! A connection's pending queue: what waits to be written to its transport.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use ucp_proto::matching::{Line, Ticket};
use ucp_proto::wire::{Channel, Frame, Header, Kind};
use ucs::error::Result;
use uct::{Capabilities, ConnectionId, Domain, Interface, Posted, Span, Token};
use zerocopy::IntoBytes;

use super::{Next, Services, Step};
use crate::memory::{Allocation, Runs};
use crate::transport::{Payload, Route, SLICE, Site, gather, send_parts};

/// What a transport's longest message leaves for headers, so that fragments are round numbers.
const HEADROOM: usize = 64;
/// However short a message is, it counts for this much of a [`SLICE`].
const LEAST_WEIGHT: usize = SLICE / 256;

pub(crate) struct Outgoing {
    content: Content,
    /// Whether others may write the memory that it sends from.
    is_volatile: bool,
    /// What follows once it has gone, which keeps that memory valid. A control frame has none.
    step: Option<Step>,
}

enum Content {
    /// A frame whose body goes on in `payload`, of which `written` bytes have gone.
    Frame {
        frame: Frame,
        payload: Span,
        written: usize,
    },
    Descriptor(Descriptor),
    Data(Data),
}

/// The descriptor of an exported allocation, which need not be open until it is its turn.
pub(crate) struct Descriptor {
    pub open: Option<OwnedFd>,
    pub allocation: Weak<Allocation>,
    pub mapper: Arc<Domain>,
}

impl Descriptor {
    /// With none, the peer cannot map the allocation, and its transfers go another way.
    fn get(&mut self) -> Option<&OwnedFd> {
        if self.open.is_none() {
            self.open = self.allocation.upgrade()?.export(&self.mapper).ok()?.descriptor;
        }
        self.open.as_ref()
    }
}

/// Host memory for a rendezvous receive of the peer.
pub(crate) struct Data {
    pub receive: u64,
    pub source: Arc<Runs>,
    pub range: Range<usize>,
    /// The longest bulk payload, if it is to go as such where the transport can do that.
    pub bulk: Option<usize>,
}

/// One call of a transport.
struct Sent {
    posted: Posted,
    length: usize,
    is_last: bool,
    /// Whether the transport was given the token.
    has_token: bool,
}

impl Outgoing {
    /// # Safety
    /// `payload` is host memory that `step` keeps valid. Nothing writes it, unless it `is_volatile`.
    pub unsafe fn message(frame: Frame, payload: Span, is_volatile: bool, step: Step) -> Self {
        Self {
            content: Content::Frame { frame, payload, written: 0 },
            is_volatile,
            step: Some(step),
        }
    }

    /// # Safety
    /// As for [`Outgoing::message`].
    pub unsafe fn data(data: Data, is_volatile: bool, step: Step) -> Self {
        Self { content: Content::Data(data), is_volatile, step: Some(step) }
    }

    #[inline(always)]
    pub fn control(frame: Frame) -> Self {
        let content = Content::Frame { frame, payload: Span::default(), written: 0 };
        Self { content, is_volatile: false, step: None }
    }

    pub fn descriptor(descriptor: Descriptor) -> Self {
        Self { content: Content::Descriptor(descriptor), is_volatile: false, step: None }
    }

    #[inline]
    fn header(&self) -> Option<(Kind, &Header)> {
        let Content::Frame { frame, .. } = &self.content else { return None };
        Some((frame.header.kind().ok()?, &frame.header))
    }

    /// Whether no request of this side waits for it, so that no further call need come to send it on.
    fn is_urgent(&self) -> bool {
        let asks = |(kind, header): (Kind, &Header)| match kind {
            Kind::Rts | Kind::RtsRun => header.detail != Channel::Reply as u8,
            kind => matches!(kind, Kind::Get | Kind::Sync | Kind::Atomic),
        };
        self.step.is_none() && !self.header().is_some_and(asks)
    }

    /// Writes the next transport message.
    fn write(
        &mut self,
        interface: &mut Interface,
        to: ConnectionId,
        token: Token,
    ) -> uct::Result<Sent> {
        let attributes = interface.domain().attributes();
        let (longest, can_bulk) = (attributes.max_message, attributes.can(Capabilities::BULK));
        let fragment = |left: usize| {
            if left + size_of::<Header>() <= longest { left } else { longest - HEADROOM }
        };
        let (has_step, is_volatile) = (self.step.is_some(), self.is_volatile);
        let mut send = |header: Header, body: &[u8], payload: Payload<'_>, length, is_last| {
            let has_token = is_last && has_step;
            let token = if has_token { token } else { Token::NONE };
            let posted = send_parts(interface, to, header.words(), body, payload, token)?;
            uct::Result::Ok(Sent { posted, length, is_last, has_token })
        };
        match &mut self.content {
            &mut Content::Frame { ref frame, payload, written } => {
                let (seam, total) = (frame.body.len(), frame.body.len() + payload.length);
                let range = written..written + fragment(total - written);
                let body = &frame.body[range.start.min(seam)..range.end.min(seam)];
                let (start, end) = (range.start.max(seam) - seam, range.end.max(seam) - seam);
                let payload = Span { address: payload.address + start, length: end - start };
                let header =
                    if range.start == 0 { frame.header } else { Header::new(Kind::More, 0) };
                // SAFETY: the step keeps the payload valid.
                let payload = unsafe { Payload::new(payload, is_volatile) };
                send(header, body, payload, range.len(), range.end == total)
            }
            Content::Data(Data { receive, source, range, bulk: Some(piece) }) if can_bulk => {
                let length = range.len().min(*piece);
                let spans: SmallVec<[Span; 1]> =
                    source.list.spans(range.start..range.start + length).collect();
                let header = Header::new(Kind::Data, *receive);
                // SAFETY: what follows the token keeps the source valid.
                let posted = unsafe { interface.send_bulk(to, header.as_bytes(), &spans, token) }?;
                Ok(Sent { posted, length, is_last: length == range.len(), has_token: true })
            }
            Content::Data(Data { receive, source, range, .. }) => {
                let length = fragment(range.len());
                let spans: SmallVec<[Span; 1]> =
                    source.list.spans(range.start..range.start + length).collect();
                let gathered;
                // SAFETY: the step keeps the source valid.
                let payload = unsafe {
                    if let [whole] = spans[..] {
                        Payload::new(whole, is_volatile)
                    } else {
                        gathered = gather(&spans);
                        Payload::Stable(&gathered)
                    }
                };
                let header = Header::new(Kind::Data, *receive).with_length(length);
                send(header, &[], payload, length, length == range.len())
            }
            Content::Descriptor(descriptor) => {
                let posted = descriptor.get().map(|it| interface.send_descriptor(to, it.as_fd()));
                let posted = posted.unwrap_or(Ok(Posted::Done))?;
                Ok(Sent { posted, length: 0, is_last: true, has_token: false })
            }
        }
    }

    fn advance(&mut self, length: usize) {
        match &mut self.content {
            Content::Frame { written, .. } => *written += length,
            Content::Data(data) => data.range.start += length,
            Content::Descriptor(_) => {}
        }
    }
}

/// How far writing got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    All,
    UntilFull,
    /// As much as one call should take.
    OneSlice,
}

/// Frames and descriptors leave in order. Data goes only when none of those waits, so that a long
/// transfer does not hold up the others.
#[derive(Default)]
pub(crate) struct PendingQueue {
    ordered: Line<Outgoing>,
    data: VecDeque<Outgoing>,
    /// The frames that the peer has caused: answers to its questions, and receipts for its messages.
    pub answers: usize,
    pub receipts: usize,
}

impl PendingQueue {
    /// Whether a frame would go ahead of nothing.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.ordered.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.data.is_empty()
    }

    pub fn data_count(&self) -> usize {
        self.data.len()
    }

    /// The place that the next frame gets.
    pub fn next_ticket(&self) -> Ticket {
        self.ordered.next_ticket()
    }

    /// The count that `outgoing` belongs to, if the peer has caused it.
    #[inline]
    fn count_of(&mut self, outgoing: &Outgoing) -> Option<&mut usize> {
        let (kind, header) = outgoing.header()?;
        let is_reply = header.detail == Channel::Reply as u8;
        match kind {
            Kind::Answer | Kind::Grant => Some(&mut self.answers),
            Kind::Eager if is_reply => Some(&mut self.answers),
            Kind::Rts | Kind::RtsRun if is_reply => Some(&mut self.receipts),
            Kind::Ats | Kind::Rtr | Kind::Credit | Kind::Atp | Kind::Unstaged => {
                Some(&mut self.receipts)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn push(&mut self, outgoing: Outgoing) {
        if let Some(count) = self.count_of(&outgoing) {
            *count += 1;
        }
        match outgoing.content {
            Content::Data(_) => self.data.push_back(outgoing),
            _ => drop(self.ordered.push(outgoing)),
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<Step> {
        let written =
            self.ordered.pop_front().map(|(_, it)| it).or_else(|| self.data.pop_front())?;
        if let Some(count) = self.count_of(&written) {
            *count -= 1;
        }
        written.step
    }

    /// Takes back a plain eager message if none of it has gone, and gives the credit that it took.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<(Step, usize)> {
        let Content::Frame { frame: Frame { header, .. }, written: 0, .. } =
            self.ordered.get(ticket)?.content
        else {
            return None;
        };
        let channel = header.channel().ok();
        let channel = channel
            .filter(|it| matches!(it, Channel::Tagged | Channel::Active | Channel::Stream))?;
        Some((self.ordered.remove(ticket)?.step?, channel.charge(header.length as usize)))
    }

    /// Takes out all messages and data, and gives what would have followed each.
    pub fn strip(&mut self) -> Vec<Step> {
        let mut stripped = Vec::new();
        (self.answers, self.receipts) = (0, 0);
        for mut outgoing in self.ordered.drain().chain(std::mem::take(&mut self.data)) {
            match outgoing.step.take() {
                Some(step) => stripped.push(step),
                // It would overtake the eager messages before it, which are taken out.
                None if matches!(outgoing.header(), Some((Kind::Rts | Kind::RtsRun, _))) => {}
                None => self.push(outgoing),
            }
        }
        stripped
    }

    /// Writes to `route`, whose transport must not be reporting events.
    pub fn write(&mut self, cx: &mut Services, route: Route) -> Result<Written> {
        let mut room = SLICE;
        while let Some(outgoing) = self.ordered.front_mut().or(self.data.front_mut()) {
            let Some(interface) = &mut cx.interfaces[route.interface].interface else {
                return Ok(Written::UntilFull);
            };
            if room == 0 {
                return Ok(Written::OneSlice);
            }
            let sent = match outgoing.write(interface, route.connection, cx.operations.next_token())
            {
                Ok(Sent { posted: Posted::Busy, .. }) => return Ok(Written::UntilFull),
                // What has arrived is still to be delivered, and then the transport reports the end.
                Err(error) if error.kind() == uct::ErrorKind::Closed => {
                    return Ok(Written::UntilFull);
                }
                sent => sent?,
            };
            let is_pending = sent.posted == Posted::Pending;
            cx.events += 1;
            cx.needs_flush |= is_pending && outgoing.is_urgent();
            room = room.saturating_sub(sent.length.max(LEAST_WEIGHT));
            let step = if sent.is_last {
                self.pop()
            } else {
                outgoing.advance(sent.length);
                // A bulk payload that is not the last needs a hold of its own.
                let whole = outgoing.step.as_ref().filter(|_| is_pending && sent.has_token);
                let hold = whole.and_then(|step| Some((step.peer, step.hold.as_ref()?.id())));
                hold.map(|(peer, id)| Step::new(peer, cx.requests.hold(id), Next::Release))
            };
            match step {
                Some(step) if is_pending => {
                    cx.operations.await_token(&mut cx.interfaces, Site::Connection(route), step);
                }
                Some(step) => cx.operations.finish(step, Ok(())),
                None => {}
            }
        }
        Ok(Written::All)
    }
}
