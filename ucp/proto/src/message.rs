//! Messages as they are sent, and as they wait for their receive. Millions may wait, so those are
//! kept small.

use std::sync::Arc;

use slotmap::Key;
use smallvec::SmallVec;
use ucs::memory::MemoryType;
use ucs::span::Span;

use crate::credit::ANNOUNCEMENT;
use crate::endpoint::{PeerKey, PeerRef};
use crate::limits::{MAX_HEADER, MAX_LENGTH};
use crate::matching::{Labelled, Name, Origin};
use crate::memory::{Class, Run, RunList, Traits};
use crate::wire::{Channel, Frame, Header, Kind, Reader, Remote, heads};
use crate::{Error, Result, WorkerId};

/// All of a message but its payload.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub channel: Channel,
    pub tag: u64,
    pub header: &'a [u8],
}

impl<'a> Envelope<'a> {
    #[inline(always)]
    pub fn new(channel: Channel, tag: u64, header: &'a [u8]) -> Self {
        Self { channel, tag, header }
    }

    /// The frame that announces the message, whose bytes are at `source`.
    #[inline]
    pub(crate) fn rts(self, send: u64, source: &Remote) -> Frame {
        let Self { channel, tag, header } = self;
        let run = AnnouncedRun::of(send, source).filter(|_| header.is_empty());
        run.and_then(|run| run.rts(channel, tag)).unwrap_or_else(|| {
            let head = heads::Rts { send, header_length: header.len() };
            source.append_to(
                Frame::new(Kind::Rts, tag).detail(channel as u8).with(&head).with(header),
            )
        })
    }

    /// Reads a [`Kind::Rts`] or a [`Kind::RtsRun`].
    #[inline]
    pub fn read_rts(frame: &Header, mut body: Reader<'a>) -> Result<(Self, Body)> {
        let (channel, tag) = (frame.channel()?, frame.word);
        let queue = Queue::of(channel);
        if frame.kind()? == Kind::RtsRun {
            let run = AnnouncedRun::read(frame, body)?;
            return Ok((Self::new(channel, tag, &[]), Body::Run(queue, run)));
        }
        let heads::Rts { send, header_length } = body.value()?;
        let (header, source) = (body.bytes(header_length)?, Remote::read(body)?);
        check_header(channel, header.len())?;
        if source.list.len() > MAX_LENGTH {
            return Err(Error::violation("it announced a message of more than 1 TiB"));
        }
        // Only an active message has a header that the application sees.
        let kept = if channel == Channel::Active { header } else { &[] };
        let body = match AnnouncedRun::of(send, &source) {
            Some(run) if kept.is_empty() => Body::Run(queue, run),
            _ => Body::Announced { queue, send, header: kept.into(), source: Arc::new(source) },
        };
        Ok((Self::new(channel, tag, header), body))
    }
}

#[inline(always)]
pub fn check_header(channel: Channel, length: usize) -> Result<()> {
    if channel == Channel::Active && length > MAX_HEADER {
        return Err(Error::violation("an active message's header is too long"));
    }
    Ok(())
}

/// How many times an announcement counts against `UCX_MAX_ANNOUNCEMENTS`.
pub(crate) fn weight(header: &[u8], source: &Remote) -> usize {
    1 + (header.len() + source.keys.len() + source.list.footprint()) / ANNOUNCEMENT
}

/// One of a worker's two spaces of tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    Tagged,
    Active,
}

impl Queue {
    /// Where a message on `channel` waits, if it is one that waits for a receive.
    #[inline(always)]
    pub fn of(channel: Channel) -> Self {
        if channel == Channel::Active { Self::Active } else { Self::Tagged }
    }
}

/// A message that has no receive yet, or whose receive cannot take it yet.
pub struct Unexpected {
    pub sender: WorkerId,
    pub tag: u64,
    /// The connection that it came by.
    pub origin: PeerKey,
    pub body: Body,
}

// With its share of the queue and its indexes, this makes just under 128 bytes.
const _: () = assert!(size_of::<Option<Unexpected>>() <= 72);

pub enum Body {
    /// The body of its frame, whose payload follows a header of this length.
    Eager { channel: Channel, header: u16, bytes: SmallVec<[u8; 32]> },
    /// The announcement of one run, with no header and no keys.
    Run(Queue, AnnouncedRun),
    /// Any other announcement.
    Announced { queue: Queue, send: u64, header: Box<[u8]>, source: Arc<Remote> },
    /// No message, but a peer that has come through a listener.
    Connect(PeerRef),
}

// Packed, it fits behind the tag of a `Body`.
#[repr(C, packed(2))]
#[derive(Clone, Copy)]
pub struct AnnouncedRun {
    traits: u16,
    gpu: u32,
    memory_type: MemoryType,
    send: u64,
    owner: u64,
    span: Span,
}

const _: () = assert!(Traits::all().bits() <= u16::MAX as u32);

impl AnnouncedRun {
    #[inline]
    fn of(send: u64, source: &Remote) -> Option<Self> {
        let Run { owner, span } = source.list.single_run().filter(|_| source.keys.is_empty())?;
        let Class { memory_type, traits } = source.class;
        Some(Self { send, owner, span, memory_type, gpu: source.gpu, traits: traits.bits() as u16 })
    }

    /// Its frame, unless it is too long for one.
    #[inline]
    fn rts(self, channel: Channel, tag: u64) -> Option<Frame> {
        let head = heads::RtsRun {
            send: self.send,
            owner: self.owner,
            address: self.span.address,
            memory_type: self.memory_type.to_bytes(),
            gpu: self.gpu,
            length: self.span.length.try_into().ok()?,
        };
        Some(Frame::new(Kind::RtsRun, tag).detail(channel as u8).extra(self.traits).with(&head))
    }

    #[inline]
    fn read(frame: &Header, mut body: Reader<'_>) -> Result<Self> {
        let heads::RtsRun { send, owner, address, memory_type, gpu, length } = body.value()?;
        let span = Span { address, length: length as usize };
        if address.checked_add(span.length).is_none() {
            return Err(Error::violation("it announced memory past the last address"));
        }
        let memory_type = MemoryType::from_bytes(memory_type);
        Ok(Self { send, owner, span, memory_type, gpu, traits: frame.extra })
    }

    #[inline]
    fn source(self) -> Remote {
        let traits = Traits::from_bits_truncate(self.traits.into());
        let class = Class { memory_type: self.memory_type, traits };
        Remote::new(class, self.gpu, RunList::single(self.owner, self.span))
    }
}

impl Unexpected {
    #[inline]
    pub fn length(&self) -> usize {
        match &self.body {
            Body::Eager { header, bytes, .. } => bytes.len() - usize::from(*header),
            Body::Run(_, run) => run.span.length,
            Body::Announced { source, .. } => source.list.len(),
            Body::Connect(_) => 0,
        }
    }

    /// An active message's header.
    #[inline]
    pub fn header(&self) -> &[u8] {
        match &self.body {
            Body::Eager { channel: Channel::Active, header, bytes } => &bytes[..(*header).into()],
            Body::Announced { header, .. } => header,
            Body::Eager { .. } | Body::Run(..) | Body::Connect(_) => &[],
        }
    }

    /// The payload, if it came along.
    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        let Body::Eager { header, bytes, .. } = &self.body else { return None };
        Some(&bytes[(*header).into()..])
    }

    /// The cookie to answer once it is matched, if it is synchronous and eager.
    #[inline]
    pub fn cookie(&self) -> Option<u64> {
        let Body::Eager { channel: Channel::Synchronous, bytes, .. } = &self.body else {
            return None;
        };
        bytes.first_chunk().map(|cookie| u64::from_le_bytes(*cookie))
    }

    /// The sender's name for it, if it was announced.
    #[inline]
    pub fn send(&self) -> Option<u64> {
        let (Body::Run(_, AnnouncedRun { send, .. }) | Body::Announced { send, .. }) = self.body
        else {
            return None;
        };
        Some(send)
    }

    /// Where it was queued, if it was announced.
    pub fn announced_in(&self) -> Option<Queue> {
        let (Body::Run(queue, _) | Body::Announced { queue, .. }) = self.body else { return None };
        Some(queue)
    }

    /// The sender's name for it and where the sender has the bytes, if it was announced.
    #[inline]
    pub fn source(&self) -> Option<(u64, Arc<Remote>)> {
        match self.body {
            Body::Run(_, run) => Some((run.send, Arc::new(run.source()))),
            Body::Announced { send, ref source, .. } => Some((send, Arc::clone(source))),
            Body::Eager { .. } | Body::Connect(_) => None,
        }
    }

    /// How many times it counts against `UCX_MAX_ANNOUNCEMENTS`, if it was announced.
    #[inline]
    pub fn weight(&self) -> usize {
        let Body::Announced { header, source, .. } = &self.body else { return 1 };
        weight(header, source)
    }

    /// The bytes of the worker's budget that it holds while it is queued.
    #[inline]
    pub fn charge(&self) -> usize {
        match &self.body {
            Body::Eager { channel, bytes, .. } => channel.charge(bytes.len()),
            _ => self.weight() * ANNOUNCEMENT,
        }
    }

    /// The endpoint that an accept has claimed.
    pub fn into_accepted(self) -> Option<PeerRef> {
        let Body::Connect(endpoint) = self.body else { return None };
        Some(endpoint)
    }
}

/// What tells a rendezvous send from all others, of this peer and of others.
pub fn name(peer: PeerKey, send: u64) -> Name {
    (peer.data().as_ffi(), send)
}

impl Labelled for Unexpected {
    fn tag(&self) -> u64 {
        self.tag
    }

    fn origin(&self) -> Origin {
        self.origin.into()
    }

    fn name(&self) -> Option<Name> {
        self.send().map(|send| name(self.origin, send))
    }
}
