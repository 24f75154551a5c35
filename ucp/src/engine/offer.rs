//! The sender's side of a rendezvous: it announces an offer, serves fetches, and is done once the
//! receiver has taken every byte.

use std::ops::Range;
use std::sync::Arc;

use slotmap::{Key, KeyData};

use super::arrival::{OfferedRun, weight};
use super::limits::MOST_PIECES;
use super::{Engine, Envelope, OpId, PeerKey, Stage};
use crate::config::SMALLEST_FRAGMENT;
use crate::memory::{Registrations, Runs, Traits};
use crate::protocols::{ProtocolId, stream};
use crate::wire::{Channel, Frame, Header, Kind, Reader, Remote, heads};
use crate::{Error, ErrorKind, Result};

slotmap::new_key_type! {
    pub(crate) struct OfferKey;
}

/// A message that was announced. It holds a part of its operation.
pub(super) struct Offer {
    pub op: OpId,
    source: Arc<Runs>,
    _registrations: Registrations,
    untaken: usize,
    weight: usize,
    /// Whether the peer asked for it, with a get.
    is_reply: bool,
    /// Whether the peer can read the source by itself.
    pub lent: bool,
}

/// A fetch that is being served. It holds a part of its operation.
pub(crate) struct Supply {
    pub peer: PeerKey,
    pub op: OpId,
    pub source: Arc<Runs>,
    pub range: Range<usize>,
    /// The receiver's name for these bytes.
    pub intake: u64,
    /// The most bytes that the receiver takes in one piece.
    pub piece: usize,
    /// The receiver's memory, if it lent it.
    pub sink: Option<Remote>,
}

fn offer_key(word: u64) -> OfferKey {
    KeyData::from_ffi(word).into()
}

fn unknown_offer() -> Error {
    Error::violation("it named bytes that were not offered")
}

impl Engine {
    pub(super) fn offer(&mut self, key: PeerKey, op: OpId, envelope: &Envelope) -> Result<()> {
        let session = self.peers.open(key)?;
        let is_reply = envelope.channel == Channel::Reply;
        if is_reply {
            session.flow.check_serving()?;
        }
        if session.flow.offered >= session.flow.max_offers {
            let message = format!(
                "{} messages await a receive at worker {}, which fill its UCX_MAX_ANNOUNCEMENTS",
                session.offers.len(),
                session.id
            );
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let source = self.ops[op].layout.resolve()?;
        let (mut remote, _registrations) =
            self.expose(key, &source, 0..source.len(), uct::Rights::READ)?;
        remote.class.traits.set(Traits::LENDABLE, self.ops[op].layout.owned);
        let session = self.peers.open(key)?;
        let lent = session.lanes.reaches(remote.class) && source.len() > 0;
        let weight = weight(&envelope.header, &remote);
        if remote.gpu != 0 {
            session.offered_gpu_memory();
        }
        session.flow.offered += weight;
        session.flow.serving += usize::from(is_reply);
        let offer = session.offers.insert(Offer {
            weight,
            is_reply,
            op,
            untaken: source.len(),
            source,
            _registrations,
            lent,
        });
        if let Channel::Tagged | Channel::Synchronous = envelope.channel {
            self.ops[op].stage = Stage::Offered(key, offer, envelope.tag);
        }
        let (offer, Envelope { channel, tag, header }) = (offer.data().as_ffi(), envelope);
        let run = OfferedRun::of(offer, &remote).filter(|_| header.is_empty());
        match run.and_then(|run| run.announcement(*channel, *tag)) {
            Some(frame) => self.post(key, frame),
            None => {
                let head = heads::Announce { offer, header_length: header.len() };
                let frame = Frame::new(Kind::Announce, *tag).detail(*channel as u8).with(&head);
                self.post(key, remote.append_to(frame.with(&header[..])));
            }
        }
        Ok(())
    }

    /// Asks the receiver to drop an offer that it has not matched yet.
    pub(super) fn retract(&mut self, key: PeerKey, offer: OfferKey, tag: u64) {
        if let Some(op) = self
            .peers
            .session(key)
            .and_then(|session| session.offers.get(offer))
            .map(|offer| offer.op)
        {
            self.ops[op].stage = Stage::Moving;
            self.post(key, Frame::new(Kind::Retract, tag).with(&offer.data().as_ffi()));
        }
    }

    pub(super) fn on_fetch(
        &mut self,
        key: PeerKey,
        header: &Header,
        mut body: Reader<'_>,
    ) -> Result<()> {
        let heads::Fetch { intake, offset, length, piece } = body.value()?;
        let sink = if body.0.is_empty() { None } else { Some(Remote::read(body)?) };
        let serve = ProtocolId::from_code(header.detail.into())?
            .protocol()
            .and_then(|protocol| protocol.serve);
        let serve = serve.ok_or_else(|| Error::violation("a fetch by a protocol that has none"))?;
        let offer = self
            .peers
            .open(key)?
            .offers
            .get(offer_key(header.word))
            .filter(|_| length > 0)
            .ok_or_else(unknown_offer)?;
        let range = crate::memory::bounded(offset, length, offer.source.len(), "message")
            .map_err(|_| unknown_offer())?;
        let supply = Supply {
            peer: key,
            op: offer.op,
            source: Arc::clone(&offer.source),
            range,
            intake,
            piece: piece.max(SMALLEST_FRAGMENT),
            sink,
        };
        self.ops.hold(supply.op);
        let session = self.peers.open(key)?;
        let waiting = session.outbox.pieces()
            + session.pipeline.waiting()
            + Arc::strong_count(&session.activity)
            + self.retries.len();
        if waiting > MOST_PIECES + 2 * stream::BATCH * session.offers.len() {
            let message = format!("{waiting} pieces of messages are waiting to go to one peer");
            self.end_supply(&supply, Err(Error::new(ErrorKind::Exhausted, message)));
        } else {
            self.defer(move |engine| serve(engine, supply));
        }
        Ok(())
    }

    /// Ends a supply. After an error the receiver tries another protocol.
    pub fn end_supply(&mut self, supply: &Supply, result: Result<()>) {
        if let Err(error) = result {
            self.report_supply(supply.peer, supply.intake, Some(&error));
        }
        self.release(supply.op);
    }

    /// Tells the receiver that its sink is written, or that its bytes will not come this way.
    pub fn report_supply(&mut self, key: PeerKey, intake: u64, error: Option<&Error>) {
        self.post(key, Frame::new(Kind::Supplied, intake).outcome(error));
    }

    #[inline(always)]
    pub(super) fn on_taken(
        &mut self,
        key: PeerKey,
        header: &Header,
        mut body: Reader<'_>,
    ) -> Result<()> {
        let (length, protocol, session) =
            (body.value()?, ProtocolId::from_code(header.extra)?, self.peers.open(key)?);
        let offer = session.offers.get_mut(offer_key(header.word)).ok_or_else(unknown_offer)?;
        offer.untaken = offer.untaken.checked_sub(length).ok_or_else(unknown_offer)?;
        let (op, done) = (offer.op, offer.untaken == 0);
        match body.outcome(header.detail) {
            Ok(()) if protocol == ProtocolId::EAGER => {}
            Ok(()) => session.tally.sent(protocol, done.into(), length),
            Err(error) => self.ops.blame(op, error),
        }
        if done && let Some(offer) = session.offers.remove(offer_key(header.word)) {
            session.flow.offered -= offer.weight;
            session.flow.serving -= usize::from(offer.is_reply);
            // Its keys die before the caller has the buffer back.
            drop(offer);
            self.release(op);
        }
        Ok(())
    }
}
