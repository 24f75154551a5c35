//! Byte streams: messages whose boundaries the reader does not see.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::intake::{Take, taken};
use super::ops::cancelled;
use super::{Arrival, Engine, OpId, PeerRef, Stage};
use crate::matching::{Line, Ticket};
use crate::memory::{Gate, Layout};
use crate::protocols::ProtocolId;
use crate::{Error, ErrorKind, Result, WorkerId};

/// The streams that have data or readers, by sender.
#[derive(Default)]
pub(super) struct Streams(FxHashMap<WorkerId, Stream>);

#[derive(Default)]
struct Stream {
    arrivals: VecDeque<Arrival>,
    /// The bytes of the first arrival that have been read.
    consumed: usize,
    /// Each with whether it must fill its buffer. Its report's length counts what it has so far.
    readers: Line<(OpId, bool)>,
    /// The endpoint of the latest reader, which knows how the stream ended.
    endpoint: Option<PeerRef>,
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
        let resumed = handle.clone();
        let op = self.new_op(layout, gate, move |engine, _| engine.feed_readers(&resumed))?;
        let stream = self.streams.0.entry(handle.id).or_default();
        self.ops[op].stage = Stage::Reading(handle.id, stream.readers.push((op, exact)));
        stream.endpoint = Some(handle.clone());
        self.feed_readers(handle);
        self.finish_call();
        Ok(op)
    }

    pub(super) fn on_stream_data(&mut self, arrival: Arrival) {
        if arrival.len() == 0 {
            // It gives a reader nothing, so it must not hold credit or its sender until one comes.
            self.left_queue(&arrival);
            return self.discard(&arrival, None);
        }
        let sender = arrival.sender;
        self.streams.0.entry(sender).or_default().arrivals.push_back(arrival);
        self.pair_with_readers(sender);
    }

    /// Serves the readers, and ends those for whom nothing more can come.
    pub(super) fn feed_readers(&mut self, handle: &PeerRef) {
        self.pair_with_readers(handle.id);
        let Some(stream) =
            self.streams.0.get_mut(&handle.id).filter(|stream| stream.arrivals.is_empty())
        else {
            return;
        };
        if self.peers.find(handle.id).is_some() {
            return;
        }
        let error = handle.error();
        for (op, exact) in stream.readers.drain() {
            // As with a socket, a read that finds the stream closed gives no bytes.
            let at_end = !exact && error.kind() == ErrorKind::Closed;
            // A transfer into its buffer may outlive this, and must not be cancelled as a reader.
            self.ops[op].stage = Stage::Moving;
            self.release_with(op, if at_end { Ok(()) } else { Err(error.clone()) });
        }
        self.streams.0.remove(&handle.id);
    }

    fn pair_with_readers(&mut self, sender: WorkerId) {
        let Some(mut stream) = self.streams.0.remove(&sender) else { return };
        while let Some(&(op, exact)) = stream.readers.front()
            && !self.ops[op].gated
        {
            let (filled, room) = (self.ops[op].report.length, self.ops[op].layout.len());
            match stream.arrivals.front().filter(|_| filled < room && self.ops[op].error.is_none())
            {
                Some(arrival) => {
                    let length = (room - filled).min(arrival.len() - stream.consumed);
                    self.read_part(op, arrival, stream.consumed, length);
                    stream.consumed += length;
                    if let Some(arrival) =
                        stream.arrivals.pop_front_if(|arrival| stream.consumed == arrival.len())
                    {
                        stream.consumed = 0;
                        self.left_queue(&arrival);
                    }
                }
                None if filled < room && self.ops[op].error.is_none() && (exact || filled == 0) => {
                    break;
                }
                None => {
                    stream.readers.pop_front();
                    self.ops[op].stage = Stage::Moving;
                    self.release(op);
                }
            }
        }
        self.streams.0.insert(sender, stream);
    }

    fn read_part(&mut self, op: OpId, arrival: &Arrival, offset: usize, length: usize) {
        let reader = &mut self.ops[op];
        let sink_offset = reader.report.length;
        reader.report.length += length;
        if let Some((offer, source)) = arrival.source() {
            let peer = arrival.peer;
            self.take(op, Take { peer, offer, source, source_offset: offset, sink_offset, length });
        } else if let Some(payload) = arrival.payload()
            && let Err(error) = self.write_local(op, sink_offset, &payload[offset..][..length])
        {
            self.ops.blame(op, error);
        }
    }

    /// Cancels a read. One that has bytes already ends with those, so that none is lost.
    pub(super) fn stop_reading(&mut self, sender: WorkerId, ticket: Ticket, op: OpId) {
        let endpoint = self.streams.0.get_mut(&sender).and_then(|stream| {
            stream.readers.remove(ticket);
            stream.endpoint.clone()
        });
        self.ops[op].stage = Stage::Moving;
        self.release_with(
            op,
            if self.ops[op].report.length == 0 { Err(cancelled()) } else { Ok(()) },
        );
        if let Some(endpoint) = endpoint {
            self.feed_readers(&endpoint);
        }
        self.finish_call();
    }

    /// Drops what nobody has read, and gives its senders `error`.
    pub(super) fn discard_streams(&mut self, error: &Error) {
        for (_, mut stream) in std::mem::take(&mut self.streams.0) {
            for arrival in stream.arrivals {
                if let Some(offer) = arrival.offer() {
                    self.post(
                        arrival.peer,
                        taken(
                            offer,
                            arrival.len() - stream.consumed,
                            ProtocolId::EAGER,
                            Some(error),
                        ),
                    );
                }
                stream.consumed = 0;
            }
        }
    }
}
