//! The sender's side of a rendezvous.

use std::ops::Range;

use slotmap::{Key, KeyData, SlotMap};

use crate::limits::SMALLEST_FRAGMENT;
use crate::memory::bounded;
use crate::message::{Envelope, weight};
use crate::select::Protocol;
use crate::wire::{Channel, Frame, Header, Kind, Reader, Remote, heads};
use crate::{Error, ErrorKind, Result, WorkerId};

slotmap::new_key_type! {
    pub struct SendId;
}

/// A message that was announced.
struct Send<L> {
    local: L,
    length: usize,
    /// The bytes that no ATS has covered.
    needed: usize,
    weight: usize,
    /// Whether the peer asked for it, with a get.
    is_reply: bool,
}

/// The messages that one connection has announced, each with the worker's `L`.
pub struct Sender<L> {
    sends: SlotMap<SendId, Send<L>>,
    /// Their weight, and the most that the peer takes.
    weight: usize,
    max_weight: usize,
    replies: usize,
}

/// A request for some bytes of a message, which has been checked against it.
#[derive(Debug)]
pub struct Rtr {
    pub protocol: Protocol,
    pub range: Range<usize>,
    /// The receiver's name for these bytes.
    pub receive: u64,
    /// The most bytes that the receiver takes in one piece.
    pub piece: usize,
    /// A word to claim first. If the receiver has been quicker, there is nothing to do.
    pub claim: Option<heads::SharedWord>,
    /// The receiver's memory, if it lends it.
    pub sink: Option<Remote>,
}

/// What an ATS says.
#[derive(Debug)]
pub struct Acknowledged {
    pub send: SendId,
    pub length: usize,
    /// What moved those bytes; [`Protocol::Eager`] if they were discarded.
    pub outcome: Result<Protocol>,
    /// Whether no bytes are needed any more, so that the send is to be [finished](Sender::finish).
    pub is_last: bool,
}

/// Tells the receiver that its sink is written, or that its bytes will not come this way.
pub fn atp(receive: u64, error: Option<&Error>) -> Frame {
    Frame::new(Kind::Atp, receive).outcome(error)
}

fn not_offered() -> Error {
    Error::violation("it named bytes that were not offered")
}

impl<L> Sender<L> {
    pub fn new(max_announcements: usize) -> Self {
        Self { sends: SlotMap::default(), weight: 0, max_weight: max_announcements, replies: 0 }
    }

    /// How many messages there are, and how many of them are replies to gets.
    pub fn count(&self) -> usize {
        self.sends.len()
    }

    pub fn replies(&self) -> usize {
        self.replies
    }

    /// Checks that `peer` takes another announcement.
    #[inline]
    pub fn check_room(&self, peer: WorkerId) -> Result<()> {
        if self.weight < self.max_weight {
            return Ok(());
        }
        let message = format!(
            "{} messages await a receive at worker {peer}, which fill its UCX_MAX_ANNOUNCEMENTS",
            self.sends.len()
        );
        Err(Error::new(ErrorKind::Exhausted, message))
    }

    /// Starts a send of the bytes at `source`, and gives its RTS.
    #[inline]
    pub fn announce(
        &mut self,
        envelope: Envelope<'_>,
        source: &Remote,
        local: L,
    ) -> (SendId, Frame) {
        let (length, weight) = (source.list.len(), weight(envelope.header, source));
        let is_reply = envelope.channel == Channel::Reply;
        self.weight += weight;
        self.replies += usize::from(is_reply);
        let id = self.sends.insert(Send { local, length, needed: length, weight, is_reply });
        (id, envelope.rts(id.data().as_ffi(), source))
    }

    #[inline]
    pub fn get(&self, id: SendId) -> Option<&L> {
        self.sends.get(id).map(|send| &send.local)
    }

    /// Asks the receiver to drop a message that it has not matched yet. An ATS says what it did.
    pub fn cancel(&self, id: SendId, tag: u64) -> Option<Frame> {
        self.get(id).map(|_| Frame::new(Kind::Cancel, tag).with(&id.data().as_ffi()))
    }

    pub fn on_rtr(&self, header: &Header, mut body: Reader<'_>) -> Result<(Rtr, &L)> {
        let heads::Rtr { receive, offset, length, piece } = body.value()?;
        let claim = if header.extra == 1 { Some(body.value()?) } else { None };
        let sink = if body.0.is_empty() { None } else { Some(Remote::read(body)?) };
        let protocol = Protocol::from_code(header.detail.into())?;
        if let Protocol::Eager | Protocol::MappedGet | Protocol::ZeroCopyGet | Protocol::Split =
            protocol
        {
            return Err(Error::violation("an RTR for a protocol that has none"));
        }
        let send = self.sends.get(KeyData::from_ffi(header.word).into());
        let send = send.filter(|_| length > 0).ok_or_else(not_offered)?;
        let range = bounded(offset, length, send.length, "message").map_err(|_| not_offered())?;
        let piece = piece.max(SMALLEST_FRAGMENT);
        Ok((Rtr { protocol, range, receive, piece, claim, sink }, &send.local))
    }

    #[inline]
    pub fn on_ats(&mut self, header: &Header, mut body: Reader<'_>) -> Result<Acknowledged> {
        let (length, protocol) = (body.value()?, Protocol::from_code(header.extra)?);
        let id = KeyData::from_ffi(header.word).into();
        let send = self.sends.get_mut(id).ok_or_else(not_offered)?;
        send.needed = send.needed.checked_sub(length).ok_or_else(not_offered)?;
        let outcome = body.outcome(header.detail).map(|()| protocol);
        Ok(Acknowledged { send: id, length, outcome, is_last: send.needed == 0 })
    }

    #[inline]
    pub fn finish(&mut self, id: SendId) -> Option<L> {
        let send = self.sends.remove(id)?;
        self.weight -= send.weight;
        self.replies -= usize::from(send.is_reply);
        Some(send.local)
    }

    pub fn close(self) -> impl Iterator<Item = L> {
        self.sends.into_iter().map(|(_, send)| send.local)
    }
}
