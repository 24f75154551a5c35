//! Reading a connection: messages through a buffer, and bulk payloads straight to their place.

use std::ptr;

use rustix::io::Errno;
use uct::plugin::Events;
use uct::{ConnectionId, Error, ErrorKind, Flow, Result, Span, Token};

use crate::buffers::{Buffers, IDLE_ENTRIES};
use crate::frame::{self, Frame};
use crate::socket::{MOST_SPANS, Socket};

/// How far to read beyond something long: enough for the next headers, and little of a payload
/// that would then have to be copied to its place.
const GLIMPSE: usize = 512;
const CAPACITY: usize = frame::LONGEST + GLIMPSE;
/// From this size, copying a frame costs more than a system call of its own.
const LONG: usize = 32 << 10;
/// After a long payload, so many reads take only a glimpse, since another is likely to follow.
const WARY_READS: u8 = 4;
/// Reading stops after this many bytes or calls, so that other connections get their turn.
const BYTES_PER_TURN: usize = 4 << 20;
const READS_PER_TURN: usize = 16;

/// Why a turn of reading ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The socket had nothing.
    Dry,
    /// The socket may have more, and its readiness will say.
    Yielded,
    /// The caller had enough, and the buffer holds more.
    Holding,
}

/// A bulk payload that is arriving.
#[derive(Default)]
struct Payload {
    remaining: usize,
    /// `None` if it is discarded.
    token: Option<Token>,
    /// The spans from `next` on are yet to be filled, and none of them is empty.
    spans: Vec<Span>,
    next: usize,
}

#[derive(Default)]
pub struct Inbox {
    /// Empty, or `CAPACITY` bytes of which `start..end` are yet to be delivered.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    payload: Payload,
    wary_reads: u8,
}

impl Inbox {
    /// Delivers what has arrived. An error, the end of the stream included, comes only after that.
    #[inline]
    pub fn receive(
        &mut self,
        socket: &Socket,
        id: ConnectionId,
        buffers: &mut Buffers,
        events: &mut Events<'_>,
    ) -> Result<Pause> {
        if self.buffer.is_empty() {
            self.buffer = buffers.input.take();
            self.buffer.resize(CAPACITY, 0);
        }
        let pause = self.take_turn(socket, id, events);
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            buffers.input.give_back(std::mem::take(&mut self.buffer));
        }
        pause
    }

    #[inline]
    fn take_turn(
        &mut self,
        socket: &Socket,
        id: ConnectionId,
        events: &mut Events<'_>,
    ) -> Result<Pause> {
        let (mut reads, mut bytes, mut more) = (0, 0, true);
        loop {
            let Some(size) = self.deliver(id, events)? else {
                return Ok(if self.start < self.end { Pause::Holding } else { Pause::Yielded });
            };
            if !more || reads == READS_PER_TURN || bytes >= BYTES_PER_TURN {
                return Ok(Pause::Yielded);
            }
            let read = match self.payload.token {
                Some(_) => self.read_in_place(socket),
                None => self.read_to_buffer(socket, size),
            };
            match read {
                Ok((0, _)) => {
                    return Err(Error::new(ErrorKind::Closed, "the peer closed the connection"));
                }
                // A short read emptied the socket, so another would only find that out.
                Ok((count, wanted)) => {
                    (reads, bytes, more) = (reads + 1, bytes + count, count == wanted)
                }
                Err(Errno::AGAIN) => return Ok(Pause::Dry),
                Err(cause) => return Err(Error::system("receive from the peer", cause)),
            }
        }
    }

    /// Delivers from the buffer. Gives the size of the partial frame that is left, as far as it is
    /// known, or `None` if the caller has had enough.
    #[inline]
    fn deliver(&mut self, id: ConnectionId, events: &mut Events<'_>) -> Result<Option<usize>> {
        loop {
            if self.payload.remaining > 0 {
                self.start += self.payload.fill(&self.buffer[self.start..self.end]);
                if self.payload.remaining > 0 {
                    return Ok(Some(0));
                }
            }
            if let Some(token) = self.payload.token.take() {
                self.payload.spans.clear();
                self.payload.spans.shrink_to(IDLE_ENTRIES);
                events.completed(token, Ok(()));
            }
            let (frame, size) = frame::parse(&self.buffer[self.start..self.end])?;
            match frame {
                Frame::Partial => return Ok(Some(size)),
                Frame::Message(message) => {
                    self.start += size;
                    if events.message(id, message) == Flow::Enough {
                        return Ok(None);
                    }
                }
                Frame::Bulk { header, length } => {
                    self.start += size;
                    self.wary_reads = if length >= LONG { WARY_READS } else { 0 };
                    self.payload.begin(length, events.place(id, header, length));
                }
            }
        }
    }

    /// Reads after a partial frame of `size`. Gives the numbers of bytes read and asked for.
    #[inline]
    fn read_to_buffer(&mut self, socket: &Socket, size: usize) -> Result<(usize, usize), Errno> {
        let discarding = self.payload.remaining > 0;
        let reach = if size >= LONG || (self.wary_reads > 0 && !discarding) {
            size + GLIMPSE
        } else {
            CAPACITY
        };
        if self.start > 0 && (self.start == self.end || self.start + reach > CAPACITY) {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let room = &mut self.buffer[self.end..self.start + reach];
        let count = socket.receive(room)?;
        self.end += count;
        self.wary_reads = self.wary_reads.saturating_sub(1);
        Ok((count, room.len()))
    }

    /// Reads a payload to its place, and what follows it to the buffer, which is empty. Gives the
    /// numbers of bytes read and asked for.
    fn read_in_place(&mut self, socket: &Socket) -> Result<(usize, usize), Errno> {
        let Payload { spans, next, .. } = &mut self.payload;
        let length = if self.wary_reads > 0 { GLIMPSE } else { CAPACITY };
        spans.push(Span { address: self.buffer.as_mut_ptr().expose_provenance(), length });
        let list = &spans[*next..spans.len().min(*next + MOST_SPANS)];
        let wanted = list.iter().map(|span| span.length).sum();
        // SAFETY: the caller lends the placed spans until their token is reported, and the last
        // span lies in our buffer.
        let count = unsafe { socket.receive_spans(list) };
        spans.pop();
        let count = count?;
        let placed = count.min(self.payload.remaining);
        self.payload.advance(placed, |_| {});
        (self.start, self.end) = (0, count - placed);
        Ok((count, wanted))
    }
}

impl Payload {
    fn begin(&mut self, length: usize, place: Option<(&[Span], Token)>) {
        (self.remaining, self.next, self.token) = (length, 0, place.map(|(_, token)| token));
        for &span in place.iter().flat_map(|(spans, _)| *spans).filter(|span| span.length > 0) {
            match self.spans.last_mut() {
                Some(last) if last.range().end == span.address => last.length += span.length,
                _ => self.spans.push(span),
            }
        }
    }

    /// Takes its part of `bytes`, which were read ahead, and returns how many that was.
    fn fill(&mut self, mut bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.remaining);
        self.advance(count, |span| {
            let (part, rest) = bytes.split_at(span.length);
            let destination = ptr::with_exposed_provenance_mut(span.address);
            // SAFETY: the caller lends the placed spans until their token is reported.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), destination, part.len()) };
            bytes = rest;
        });
        count
    }

    /// Passes over the next `count` bytes, showing `visit` where they belong, if anywhere.
    fn advance(&mut self, mut count: usize, mut visit: impl FnMut(Span)) {
        self.remaining -= count;
        while count > 0
            && let Some(span) = self.spans.get_mut(self.next)
        {
            let length = count.min(span.length);
            visit(Span { address: span.address, length });
            *span = Span { address: span.address + length, length: span.length - length };
            self.next += usize::from(span.length == 0);
            count -= length;
        }
    }
}
