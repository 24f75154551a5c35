//! The reading side of a byte stream: messages whose boundaries the reader does not see.
//!
//! A stream belongs to one connection, and has no holes. Once bytes are lost, on either side, reads
//! give what came before them and then the error for ever.

use std::collections::VecDeque;

use crate::endpoint::PeerRef;
use crate::matching::{Line, Ticket};
use crate::message::Unexpected;
use crate::wire::{Frame, Kind};
use crate::{Error, ErrorKind, Result};

/// Tells the reader that no more of the stream will come, though more was written.
pub fn reset(cause: &Error) -> Frame {
    Frame::new(Kind::Reset, 0).outcome(Some(cause))
}

/// Tells the reader that the stream is whole, and ends here.
pub fn shutdown() -> Frame {
    Frame::new(Kind::Reset, 0).outcome(None)
}

/// One incoming stream, with its reads `R`.
pub struct Stream<R> {
    pub endpoint: PeerRef,
    segments: VecDeque<Unexpected>,
    /// The bytes of the first segment that have been read.
    consumed: usize,
    /// Why nothing follows the segments, if the writer has reset the stream.
    reset: Option<Error>,
    /// Whether the writer has ended it with nothing lost.
    is_shut_down: bool,
    /// Each with whether it must fill its buffer.
    reads: Line<(R, bool)>,
}

/// How far a read has got.
pub struct Progress {
    pub filled: usize,
    pub room: usize,
    /// Whether its buffer is not ready for bytes yet.
    pub is_gated: bool,
    pub has_failed: bool,
}

pub enum Action<'a, R> {
    /// Move `length` bytes from `offset` in the segment to the read.
    Move {
        read: &'a R,
        segment: &'a Unexpected,
        offset: usize,
        length: usize,
    },
    /// The segment has been read to its end.
    Consumed(Unexpected),
    /// The segment will never be read. Its sender gets the error for its `unread` bytes.
    Discard {
        segment: Unexpected,
        unread: usize,
        error: Error,
    },
    End(R, Result<()>),
}

impl<R> Stream<R> {
    pub fn new(endpoint: PeerRef) -> Self {
        let (segments, reads) = Default::default();
        Self { endpoint, segments, consumed: 0, reset: None, is_shut_down: false, reads }
    }

    /// Takes a segment. It is given back if no read could get anything from it: it must not hold
    /// credit, or its sender, until one comes.
    pub fn on_segment(&mut self, segment: Unexpected) -> Option<Unexpected> {
        if segment.length() == 0 || self.reset.is_some() || self.is_shut_down {
            return Some(segment);
        }
        self.segments.push_back(segment);
        None
    }

    /// Takes the outcome of a [`Kind::Reset`].
    pub fn on_reset(&mut self, outcome: Result<()>) {
        match outcome {
            _ if self.is_shut_down => {}
            Ok(()) => self.is_shut_down = self.reset.is_none(),
            Err(cause) => {
                let message = format!("{} cut its stream short: {cause}", self.endpoint);
                self.reset.get_or_insert(Error::new(ErrorKind::PeerLost, message));
            }
        }
    }

    pub fn post(&mut self, read: R, exact: bool) -> Ticket {
        self.reads.push((read, exact))
    }

    pub fn withdraw(&mut self, ticket: Ticket) -> Option<R> {
        self.reads.remove(ticket).map(|(read, _)| read)
    }

    pub fn has_reads(&self) -> bool {
        !self.reads.is_empty()
    }

    /// The segments, each with its bytes that no read has taken.
    pub fn unread(&self) -> impl DoubleEndedIterator<Item = (&Unexpected, usize)> {
        let consumed = |index| if index == 0 { self.consumed } else { 0 };
        self.segments
            .iter()
            .enumerate()
            .map(move |(index, segment)| (segment, segment.length() - consumed(index)))
    }

    /// The next thing to do. `progress` describes a read, whose [`Action::Move`]s count as filled.
    pub fn step(
        &mut self,
        is_connected: bool,
        progress: impl FnOnce(&R) -> Progress,
    ) -> Option<Action<'_, R>> {
        if let Some(segment) = self.segments.pop_front_if(|first| first.length() == self.consumed) {
            self.consumed = 0;
            return Some(Action::Consumed(segment));
        }
        if let Some(error) = self.reset.take_if(|_| self.segments.is_empty()) {
            self.endpoint.set_read_error(error);
        }
        if let Some(error) = self.endpoint.read_error()
            && let Some(segment) = self.segments.pop_front()
        {
            let unread = segment.length() - std::mem::take(&mut self.consumed);
            return Some(Action::Discard { segment, unread, error: error.clone() });
        }
        let is_over = self.segments.is_empty()
            && (!is_connected || self.is_shut_down || self.endpoint.read_error().is_some());
        if is_over && self.is_shut_down {
            self.endpoint.set_read_to_end();
        }
        let (read, exact) = self.reads.front().map(|(read, exact)| (read, *exact))?;
        let Progress { filled, room, is_gated, has_failed } = progress(read);
        if is_gated && !is_over {
            return None;
        }
        let takes_more = filled < room && !has_failed;
        let needs_more = takes_more && (exact || filled == 0);
        let result = match self.segments.front() {
            // A read that could end now does not stake what it has on a rendezvous.
            Some(segment) if needs_more || (takes_more && segment.payload().is_some()) => {
                let offset = self.consumed;
                let length = (room - filled).min(segment.length() - offset);
                self.consumed += length;
                return Some(Action::Move {
                    read: &self.reads.front()?.0,
                    segment,
                    offset,
                    length,
                });
            }
            None if needs_more && !is_over => return None,
            None if needs_more => self.endpoint.end_of_stream(exact),
            _ => Ok(()),
        };
        self.reads.pop_front().map(|(_, (read, _))| Action::End(read, result))
    }
}
