//! A message that waits for its receive. Millions may, so it is kept small.

use std::sync::Arc;

use smallvec::SmallVec;
use ucs::memory::MemoryType;
use uct::Span;

use super::{PeerKey, PeerRef, Queue, Report};
use crate::matching::{Labelled, Name, Origin};
use crate::memory::{Class, Run, RunList, Traits};
use crate::protocols::ProtocolId;
use crate::wire::{Channel, Frame, Header, Kind, Reader, Remote, heads};
use crate::{Error, Result, WorkerId};

/// A message that has no receive yet, or whose receive cannot take it yet.
pub(crate) struct Arrival {
    pub sender: WorkerId,
    pub tag: u64,
    /// The endpoint that it belongs to. Its session is that of the key's [twin](super::peer::Peers::twin).
    pub origin: PeerKey,
    pub(super) body: Body,
}

// With its ticket and its share of the queue's index, this makes just under 128 bytes.
const _: () = assert!(size_of::<Option<Arrival>>() <= 72);

pub(super) enum Body {
    /// The body of its frame, whose payload follows a header of this length.
    Eager {
        channel: Channel,
        header: u16,
        bytes: SmallVec<[u8; 32]>,
    },
    Plain(Queue, OfferedRun),
    /// Any other offer.
    Described {
        queue: Queue,
        offer: u64,
        header: Box<[u8]>,
        source: Arc<Remote>,
    },
    /// No message, but a peer that has come through a listener.
    Knock(PeerRef),
}

/// An offer of one run, with no header and no keys.
// Packed, it fits behind the tag of a `Body`.
#[repr(C, packed(2))]
#[derive(Clone, Copy)]
pub(super) struct OfferedRun {
    traits: u16,
    gpu: u32,
    memory_type: MemoryType,
    pub offer: u64,
    pub owner: u64,
    pub span: Span,
}

const _: () = assert!(Traits::all().bits() <= u16::MAX as u32);

impl OfferedRun {
    /// The offer of `source`, if that is one run with no keys.
    #[inline]
    pub fn of(offer: u64, source: &Remote) -> Option<Self> {
        let Run { owner, span } = source.list.single_run().filter(|_| source.keys.is_empty())?;
        let Class { memory_type, traits } = source.class;
        Some(Self {
            offer,
            owner,
            span,
            memory_type,
            gpu: source.gpu,
            traits: traits.bits() as u16,
        })
    }

    /// The frame that announces it, unless it is too long for one.
    #[inline]
    pub fn announcement(self, channel: Channel, tag: u64) -> Option<Frame> {
        let head = heads::AnnounceRun {
            offer: self.offer,
            owner: self.owner,
            address: self.span.address,
            memory_type: self.memory_type.to_bytes(),
            gpu: self.gpu,
            length: self.span.length.try_into().ok()?,
        };
        Some(
            Frame::new(Kind::AnnounceRun, tag).detail(channel as u8).extra(self.traits).with(&head),
        )
    }

    #[inline]
    pub fn read(frame: &Header, mut body: Reader<'_>) -> Result<Self> {
        let heads::AnnounceRun { offer, owner, address, memory_type, gpu, length } =
            body.value()?;
        let span = Span { address, length: length as usize };
        if address.checked_add(span.length).is_none() {
            return Err(Error::violation("it announced memory past the last address"));
        }
        let memory_type = MemoryType::from_bytes(memory_type);
        Ok(Self { offer, owner, span, memory_type, gpu, traits: frame.extra })
    }

    #[inline]
    pub fn class(&self) -> Class {
        Class {
            memory_type: self.memory_type,
            traits: Traits::from_bits_truncate(self.traits.into()),
        }
    }

    #[inline]
    pub fn into_remote(self) -> Arc<Remote> {
        Arc::new(Remote::new(self.class(), self.gpu, RunList::single(self.owner, self.span)))
    }
}

/// How many times an announcement counts against `UCX_MAX_ANNOUNCEMENTS`.
pub(super) fn weight(header: &[u8], source: &Remote) -> usize {
    1 + (header.len() + source.keys.len() + source.list.as_bytes().len()) / 128
}

impl Body {
    /// Only an active message has a header that the application sees.
    pub fn announced(channel: Channel, offer: u64, header: &[u8], source: Remote) -> Self {
        let header = if channel == Channel::Active { header } else { &[] };
        let queue = Queue::of(channel);
        match OfferedRun::of(offer, &source) {
            Some(run) if header.is_empty() => Self::Plain(queue, run),
            _ => Self::Described { queue, offer, header: header.into(), source: Arc::new(source) },
        }
    }

    /// The [`weight`] of an announcement.
    pub fn weight(&self) -> usize {
        match self {
            Self::Described { header, source, .. } => weight(header, source),
            Self::Eager { .. } | Self::Plain(..) | Self::Knock(_) => 1,
        }
    }
}

impl Arrival {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.body {
            Body::Eager { header, bytes, .. } => bytes.len() - usize::from(*header),
            Body::Plain(_, run) => run.span.length,
            Body::Knock(_) => 0,
            Body::Described { source, .. } => source.list.len(),
        }
    }

    /// An active message's header.
    #[inline]
    pub fn header(&self) -> &[u8] {
        match &self.body {
            Body::Eager { channel: Channel::Active, header, bytes } => &bytes[..(*header).into()],
            Body::Described { header, .. } => header,
            Body::Eager { .. } | Body::Plain(..) | Body::Knock(_) => &[],
        }
    }

    /// The payload, if it came along.
    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        let Body::Eager { header, bytes, .. } = &self.body else { return None };
        Some(&bytes[(*header).into()..])
    }

    /// The cookie to answer once it is matched, or 0.
    #[inline]
    pub(super) fn cookie(&self) -> u64 {
        let Body::Eager { channel: Channel::Synchronous, bytes, .. } = &self.body else { return 0 };
        bytes.first_chunk().map_or(0, |cookie| u64::from_le_bytes(*cookie))
    }

    /// The sender's name for it, if it was announced.
    pub(super) fn offer(&self) -> Option<u64> {
        let (Body::Plain(_, OfferedRun { offer, .. }) | Body::Described { offer, .. }) = self.body
        else {
            return None;
        };
        Some(offer)
    }

    /// Where it was queued, if it was announced.
    pub(super) fn announced_in(&self) -> Option<Queue> {
        let (Body::Plain(queue, _) | Body::Described { queue, .. }) = self.body else {
            return None;
        };
        Some(queue)
    }

    /// The endpoint that an accept has claimed.
    pub fn into_accepted(self) -> Option<PeerRef> {
        let Body::Knock(endpoint) = self.body else { return None };
        Some(endpoint)
    }

    /// The sender's name for it, and where the sender has the bytes.
    pub(super) fn source(&self) -> Option<(u64, Arc<Remote>)> {
        match self.body {
            Body::Eager { .. } | Body::Knock(_) => None,
            Body::Plain(_, run) => Some((run.offer, run.into_remote())),
            Body::Described { offer, ref source, .. } => Some((offer, Arc::clone(source))),
        }
    }

    #[inline]
    pub fn report(&self) -> Report {
        Report {
            word: self.tag,
            length: self.len(),
            sender: self.sender,
            protocol: ProtocolId::EAGER,
        }
    }
}

/// An offer is its peer's own name, and a worker that connects again is another peer.
pub(super) fn name(peer: PeerKey, offer: u64) -> Name {
    (slotmap::Key::data(&peer).as_ffi(), offer)
}

impl Labelled for Arrival {
    fn tag(&self) -> u64 {
        self.tag
    }

    fn origin(&self) -> Origin {
        self.origin.into()
    }

    fn name(&self) -> Option<Name> {
        self.offer().map(|offer| name(self.origin, offer))
    }
}
