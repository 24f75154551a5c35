//! Byte streams: messages whose boundaries the reader does not see.
//!
//! A stream belongs to one connection, and has no holes. Once bytes are lost, on either side, reads
//! give what came before them and then the error for ever.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::intake::{Take, taken};
use super::ops::cancelled;
use super::sequence::Sequence;
use super::{Arrival, Engine, OpId, PeerKey, PeerRef, Stage};
use crate::matching::{Line, Ticket};
use crate::memory::{Gate, Layout};
use crate::protocols::ProtocolId;
use crate::wire::{Frame, Kind};
use crate::{Error, ErrorKind, Result};

/// The incoming streams that are in use or have unread bytes.
#[derive(Default)]
pub(super) struct Streams(FxHashMap<PeerKey, Stream>);

struct Stream {
    endpoint: PeerRef,
    arrivals: VecDeque<Arrival>,
    /// The bytes of the first arrival that have been read.
    consumed: usize,
    /// Why nothing follows the arrivals, if the writer has reset the stream.
    reset: Option<Error>,
    /// Each with whether it must fill its buffer. Its report's length counts what it has so far.
    readers: Line<(OpId, bool)>,
}

impl Streams {
    fn of(&mut self, endpoint: &PeerRef) -> &mut Stream {
        self.0.entry(endpoint.key).or_insert_with(|| Stream {
            endpoint: endpoint.clone(),
            arrivals: VecDeque::new(),
            consumed: 0,
            reset: None,
            readers: Line::default(),
        })
    }

    /// Whether a read waits at an endpoint's stream, if it has one.
    pub fn has_readers(&self, key: PeerKey) -> Option<bool> {
        self.0.get(&key).map(|stream| !stream.readers.is_empty())
    }
}

/// Tells the reader that no more of the stream will come, though more was written.
pub(super) fn reset(error: &Error) -> Frame {
    Frame::new(Kind::Reset, 0).outcome(Some(error))
}

impl Engine {
    /// Posts a read from a peer's stream.
    pub fn read_stream(
        &mut self,
        handle: &PeerRef,
        (layout, gate): (Layout, Gate),
        exact: bool,
    ) -> Result<OpId> {
        self.admit_op()?;
        let key = handle.key;
        let op = self.new_op(layout, gate, move |engine, _| engine.feed_readers(key))?;
        self.ops[op].stage = Stage::Reading(key, self.streams.of(handle).readers.push((op, exact)));
        self.feed_readers(key);
        self.finish_call();
        Ok(op)
    }

    pub(super) fn on_stream_data(&mut self, arrival: Arrival) {
        let key = arrival.origin;
        match self.peers.get(key).map(|peer| self.streams.of(&peer.handle)) {
            Some(stream) if arrival.len() > 0 && stream.reset.is_none() => {
                stream.arrivals.push_back(arrival);
                self.feed_readers(key);
            }
            // It gives a reader nothing, so it must not hold credit or its sender until one comes.
            _ => {
                self.left_queue(&arrival);
                self.discard(&arrival, None);
            }
        }
    }

    pub(super) fn on_reset(&mut self, key: PeerKey, outcome: Result<()>) -> Result<()> {
        let cause = outcome.err().ok_or_else(|| Error::violation("a reset with no reason"))?;
        let key = self.peers.twin(key);
        if let Some(peer) = self.peers.get(key) {
            let message = format!("worker {} cut its stream short: {cause}", peer.handle.id);
            let error = Error::new(ErrorKind::PeerLost, message);
            self.streams.of(&peer.handle).reset.get_or_insert(error);
            self.feed_readers(key);
        }
        Ok(())
    }

    /// Ends the outgoing stream at a write that failed when later ones may have been started.
    #[cold]
    pub(super) fn reset_stream(&mut self, key: PeerKey, cause: &Error) {
        if let Some(peer) = self.peers.get(key).filter(|peer| peer.order.write_error.is_none()) {
            let message = format!("the stream ends at an earlier write, which failed: {cause}");
            peer.order.write_error = Some(Error::new(cause.kind(), message));
            // In its turn, since the connection may not be open yet.
            peer.order.hold_frame(reset(cause));
            self.defer(move |engine| engine.advance(key));
        }
    }

    /// Ends the incoming stream at bytes that a read has taken and lost.
    #[cold]
    pub(super) fn break_stream(&mut self, endpoint: &PeerRef, error: &Error) {
        endpoint.set_read_error(error.clone());
        let key = endpoint.key;
        self.defer(move |engine| engine.feed_readers(key));
    }

    /// Gives the readers what has arrived, and ends those for whom nothing more can come.
    pub(super) fn feed_readers(&mut self, key: PeerKey) {
        let Some(mut stream) = self.streams.0.remove(&key) else { return };
        let is_connected = self.peers.get(key).is_some();
        loop {
            if let Some(error) = stream.reset.take_if(|_| stream.arrivals.is_empty()) {
                stream.endpoint.set_read_error(error);
            }
            if let Some(error) = stream.endpoint.read_error().cloned() {
                self.discard_arrivals(&mut stream, &error);
            }
            let is_over = stream.arrivals.is_empty()
                && (!is_connected || stream.endpoint.read_error().is_some());
            if !self.serve_first_reader(&mut stream, is_over) {
                break;
            }
        }
        if is_connected || !stream.arrivals.is_empty() {
            self.streams.0.insert(key, stream);
        }
    }

    /// Gives the first reader some bytes, or ends it. False says that it has to wait.
    fn serve_first_reader(&mut self, stream: &mut Stream, is_over: bool) -> bool {
        let Some(&(op, exact)) = stream.readers.front() else { return false };
        let reader = &self.ops[op];
        if reader.gated && !is_over {
            return false;
        }
        let (filled, room) = (reader.report.length, reader.layout.len());
        let takes_more = filled < room && reader.error.is_none();
        let needs_more = takes_more && (exact || filled == 0);
        let result = match stream.arrivals.front() {
            // A read that could end now does not stake what it has on a rendezvous.
            Some(arrival) if needs_more || (takes_more && arrival.payload().is_some()) => {
                let length = (room - filled).min(arrival.len() - stream.consumed);
                self.read_part(op, stream, length);
                return true;
            }
            None if needs_more && !is_over => return false,
            None if needs_more => stream.endpoint.end_of_stream(exact),
            _ => Ok(()),
        };
        stream.readers.pop_front();
        self.end_read(op, &stream.endpoint, result);
        true
    }

    fn end_read(&mut self, op: OpId, endpoint: &PeerRef, result: Result<()>) {
        let (reader, place) = (&mut self.ops[op], (endpoint.key, Sequence::Stream));
        // A transfer into its buffer may outlive this, and must not be cancelled as a reader.
        reader.stage = Stage::Moving;
        // One that has failed with no bytes leaves no hole, whatever becomes of those before it.
        let has_failed = result.is_err() || reader.error.is_some();
        let loses_bytes = has_failed && reader.report.length > 0;
        if loses_bytes || (!has_failed && self.sequences.is_busy(place.0, place.1)) {
            self.join_sequence(op, place, Some(endpoint));
        }
        self.release_with(op, result);
    }

    /// Moves the stream's next `length` bytes, which lie in its first arrival, to a reader.
    fn read_part(&mut self, op: OpId, stream: &mut Stream, length: usize) {
        let (reader, arrival, offset) = (&mut self.ops[op], &stream.arrivals[0], stream.consumed);
        let sink_offset = reader.report.length;
        reader.report.length += length;
        if arrival.offer().is_some() || self.sequences.is_busy(arrival.origin, Sequence::Stream) {
            self.join_sequence(op, (arrival.origin, Sequence::Stream), Some(&stream.endpoint));
        }
        if let Some((offer, source)) = arrival.source() {
            let peer = self.peers.twin(arrival.origin);
            self.take(op, Take { peer, offer, source, source_offset: offset, sink_offset, length });
        } else if let Some(payload) = arrival.payload()
            && let Err(error) =
                self.write_local(op, sink_offset, payload[offset..][..length].into())
        {
            self.ops.blame(op, error);
        }
        stream.consumed += length;
        if let Some(arrival) = stream.arrivals.pop_front_if(|it| stream.consumed == it.len()) {
            stream.consumed = 0;
            self.left_queue(&arrival);
        }
    }

    /// Cancels a read. One that has bytes already ends with those, so that none is lost.
    pub(super) fn stop_reading(&mut self, key: PeerKey, ticket: Ticket, op: OpId) {
        let Some(stream) = self.streams.0.get_mut(&key) else { return };
        stream.readers.remove(ticket);
        let result = if self.ops[op].report.length == 0 { Err(cancelled()) } else { Ok(()) };
        let endpoint = stream.endpoint.clone();
        self.end_read(op, &endpoint, result);
        self.feed_readers(key);
        self.finish_call();
    }

    /// Drops what nobody has read, and gives its senders `error`.
    pub(super) fn discard_streams(&mut self, error: &Error) {
        for (_, mut stream) in std::mem::take(&mut self.streams).0 {
            self.discard_arrivals(&mut stream, error);
        }
    }

    /// Drops what is unread of the stream of a connection that has ended.
    pub(super) fn discard_stream(&mut self, key: PeerKey) {
        for arrival in self.streams.0.remove(&key).into_iter().flat_map(|stream| stream.arrivals) {
            self.left_queue(&arrival);
        }
    }

    fn discard_arrivals(&mut self, stream: &mut Stream, error: &Error) {
        for arrival in std::mem::take(&mut stream.arrivals) {
            let unread = arrival.len() - std::mem::take(&mut stream.consumed);
            self.left_queue(&arrival);
            if let Some(offer) = arrival.offer() {
                let peer = self.peers.twin(arrival.origin);
                self.post(peer, taken(offer, unread, ProtocolId::EAGER, Some(error)));
            }
        }
    }
}
