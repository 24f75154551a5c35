//! What a connection has taken and the kernel has not: copied bytes, with borrowed spans among them.

use std::collections::VecDeque;

use rustix::io::{Errno, Result};
use uct::{Span, Token};

use crate::buffers::{Buffers, IDLE_ENTRIES};
use crate::socket::{MOST_SPANS, Socket, span_of};

/// Writing stops after this many bytes or calls, so that other connections get their turn.
const BYTES_PER_TURN: usize = 4 << 20;
const WRITES_PER_TURN: usize = 8;
/// Beyond this many copied bytes or borrowed spans, nothing more is taken.
const MOST_COPIED: usize = 256 << 10;
const MOST_BORROWED: usize = 1 << 18;

#[derive(Default)]
pub struct Outbox {
    /// The bytes from `sent` on are yet to be written.
    copied: Vec<u8>,
    sent: usize,
    /// Each span, which is not empty, with the position in `copied` at which it belongs.
    borrowed: VecDeque<(usize, Span)>,
    /// How many bytes were ever queued, and how many of them were written.
    queued: u64,
    written: u64,
    /// Each token, with the value of `written` that completes it.
    tokens: VecDeque<(u64, Token)>,
}

impl Outbox {
    /// The number of bytes that are yet to be written.
    #[inline]
    pub fn backlog(&self) -> u64 {
        self.queued - self.written
    }

    pub fn is_full(&self) -> bool {
        self.copied.len() - self.sent >= MOST_COPIED || self.borrowed.len() >= MOST_BORROWED
    }

    #[inline]
    pub fn copy(&mut self, parts: &[&[u8]], buffers: &mut Buffers) {
        if self.copied.capacity() == 0 {
            self.copied = buffers.output.take();
        }
        for part in parts {
            self.copied.extend_from_slice(part);
            self.queued += part.len() as u64;
        }
    }

    /// # Safety
    /// The spans stay readable until they are written or the outbox is dropped.
    pub unsafe fn borrow(&mut self, spans: &[Span]) {
        let position = self.copied.len();
        for &span in spans.iter().filter(|span| span.length > 0) {
            self.queued += span.length as u64;
            match self.borrowed.back_mut() {
                Some((at, last)) if *at == position && last.range().end == span.address => {
                    last.length += span.length;
                }
                _ => self.borrowed.push_back((position, span)),
            }
        }
    }

    /// Has `token` complete once all that is queued now has been written.
    #[inline]
    pub fn mark(&mut self, token: Token) {
        if token != Token::NONE {
            self.tokens.push_back((self.queued, token));
        }
    }

    pub fn has_completed(&self) -> bool {
        self.tokens.front().is_some_and(|&(end, _)| end <= self.written)
    }

    #[inline]
    pub fn report_completed(&mut self, mut report: impl FnMut(Token)) {
        while let Some((_, token)) = self.tokens.pop_front_if(|&mut (end, _)| end <= self.written) {
            report(token);
        }
        if self.tokens.is_empty() {
            self.tokens.shrink_to(IDLE_ENTRIES);
        }
    }

    /// Writes as much as the kernel takes in one turn.
    pub fn flush(&mut self, socket: &Socket, buffers: &mut Buffers) -> Result<()> {
        let start = self.written;
        for _ in 0..WRITES_PER_TURN {
            let (offered, result) = if self.borrowed.is_empty() {
                (self.copied.len() - self.sent, socket.send(&self.copied[self.sent..]))
            } else {
                let offered = self.gather(&mut buffers.gathered);
                // SAFETY: the spans are our own bytes, or those that `borrow` was promised.
                (offered, unsafe { socket.send_spans(&buffers.gathered) })
            };
            let count = taken(result)?;
            self.advance(count, buffers);
            if count < offered
                || self.backlog() == 0
                || self.written - start >= BYTES_PER_TURN as u64
            {
                break;
            }
        }
        Ok(())
    }

    /// Writes the backlog, which has no borrowed span, and then `parts` from where they lie. Only
    /// what the kernel does not take is copied.
    pub fn write_through(
        &mut self,
        parts: [&[u8]; 3],
        socket: &Socket,
        buffers: &mut Buffers,
    ) -> Result<()> {
        let held = &self.copied[self.sent..];
        // SAFETY: the spans are those of live slices.
        let count = taken(unsafe {
            socket.send_spans(&[held, parts[0], parts[1], parts[2]].map(span_of))
        })?;
        let mut direct = count.saturating_sub(held.len());
        self.advance(count - direct, buffers);
        for part in parts {
            let rest = &part[direct.min(part.len())..];
            direct -= part.len() - rest.len();
            if !rest.is_empty() {
                self.copy(&[rest], buffers);
            }
        }
        Ok(())
    }

    pub fn has_borrowed(&self) -> bool {
        !self.borrowed.is_empty()
    }

    /// Lists the start of the backlog, and returns the number of bytes listed.
    fn gather(&self, list: &mut Vec<Span>) -> usize {
        list.clear();
        let (mut cursor, mut total) = (self.sent, 0);
        let end = (self.copied.len(), Span::default());
        for &(position, span) in self.borrowed.iter().chain([&end]) {
            for mut span in [span_of(&self.copied[cursor..position]), span] {
                if list.len() == MOST_SPANS || total == BYTES_PER_TURN {
                    return total;
                }
                span.length = span.length.min(BYTES_PER_TURN - total);
                total += span.length;
                list.extend((span.length > 0).then_some(span));
            }
            cursor = position;
        }
        total
    }

    /// Drops the first `count` bytes of the backlog.
    fn advance(&mut self, mut count: usize, buffers: &mut Buffers) {
        self.written += count as u64;
        while let Some((position, span)) = self.borrowed.front_mut() {
            let copied = count.min(*position - self.sent);
            let borrowed = (count - copied).min(span.length);
            self.sent += copied;
            count -= copied + borrowed;
            *span = Span { address: span.address + borrowed, length: span.length - borrowed };
            if span.length > 0 {
                break;
            }
            self.borrowed.pop_front();
        }
        self.sent += count;

        if self.backlog() == 0 {
            self.sent = 0;
            self.copied.clear();
            buffers.output.give_back(std::mem::take(&mut self.copied));
            self.borrowed.shrink_to(IDLE_ENTRIES);
        } else if self.sent >= MOST_COPIED {
            // A backlog that never empties must not grow the buffer for ever.
            self.copied.drain(..self.sent);
            self.borrowed.iter_mut().for_each(|(position, _)| *position -= self.sent);
            self.sent = 0;
        }
    }
}

fn taken(result: Result<usize>) -> Result<usize> {
    if result == Err(Errno::AGAIN) { Ok(0) } else { result }
}
