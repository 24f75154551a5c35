//! An open connection: when its writes happen, and how it ends.

use std::time::Instant;

use rustix::io::Errno;
use ucs::event::EventFlags;
use uct::plugin::Events;
use uct::{ConnectionId, Error, ErrorKind, Posted, Result, Span, Token};

use crate::batching::{Batching, Burst};
use crate::buffers::Buffers;
use crate::frame::{self, MAX_BULK_HEADER, MAX_MESSAGE};
use crate::inbox::{Inbox, Pause};
use crate::liveness::{Liveness, Sample};
use crate::outbox::Outbox;
use crate::poller::Key;
use crate::socket::Socket;

/// Sends are held back until they add up to this.
const BATCH: u64 = 60 << 10;
/// A message of this length is written from where it lies, not copied into a batch.
const LONG_MESSAGE: usize = 24 << 10;

/// What the connections of an interface share.
#[derive(Default)]
pub struct Shared {
    pub buffers: Buffers,
    pub batching: Batching,
    /// Whether connections are in the epoll set.
    pub watching: bool,
}

pub struct Connection {
    id: ConnectionId,
    socket: Socket,
    inbox: Inbox,
    outbox: Outbox,
    liveness: Liveness,
    burst: Burst,
    /// Whether the last write left a backlog, which then waits for the socket to have room.
    blocked: bool,
    /// Whether the inbox holds bytes that the caller did not want yet.
    holding: bool,
    /// Why nothing more can be sent. The connection ends once what has arrived is delivered.
    failure: Option<Error>,
}

impl Connection {
    pub fn new(id: ConnectionId, socket: Socket) -> Self {
        let (inbox, outbox) = Default::default();
        Self {
            id,
            socket,
            inbox,
            outbox,
            liveness: Liveness::default(),
            burst: Burst::default(),
            blocked: false,
            holding: false,
            failure: None,
        }
    }

    #[inline]
    pub fn send(
        &mut self,
        header: &[u8],
        payload: &[u8],
        token: Token,
        shared: &mut Shared,
    ) -> Result<Posted> {
        let length = header.len() + payload.len();
        if !(1..=MAX_MESSAGE).contains(&length) {
            let reason = format!("a tcp message has 1 to {MAX_MESSAGE} bytes, not {length}");
            return Err(Error::new(ErrorKind::Invalid, reason));
        }
        self.check()?;
        let long = length >= LONG_MESSAGE;
        if self.blocked && (long || self.outbox.is_full()) {
            return Ok(Posted::Busy);
        }
        let parts = [&frame::message_prefix(length), header, payload];
        if long && !self.outbox.has_borrowed() {
            shared.batching.may_hold(&mut self.burst, Instant::now);
            let written = self.outbox.write_through(parts, &self.socket, &mut shared.buffers);
            self.after_write(written, shared);
        } else {
            self.outbox.copy(&parts, &mut shared.buffers);
            self.flush_or_hold(shared);
        }
        self.posted(token)
    }

    /// # Safety
    /// The spans are readable until the token is reported or the connection is dropped.
    pub unsafe fn send_bulk(
        &mut self,
        header: &[u8],
        payload: &[Span],
        token: Token,
        shared: &mut Shared,
    ) -> Result<Posted> {
        let length =
            payload.iter().try_fold(0_isize, |sum, span| sum.checked_add_unsigned(span.length));
        let Some(length) = length.filter(|_| header.len() <= MAX_BULK_HEADER) else {
            let reason =
                format!("a bulk header exceeds {MAX_BULK_HEADER} bytes, or its payload all memory");
            return Err(Error::new(ErrorKind::Invalid, reason));
        };
        self.check()?;
        if self.blocked && self.outbox.is_full() {
            return Ok(Posted::Busy);
        }
        self.outbox.copy(
            &[&frame::bulk_prefix(header.len(), length as usize), header],
            &mut shared.buffers,
        );
        // SAFETY: the caller vouches for the spans, and a failed connection writes no more.
        unsafe { self.outbox.borrow(payload) };
        self.flush_or_hold(shared);
        self.posted(token)
    }

    /// Reads and writes as far as `ready` allows, and reports. An error ends the connection.
    #[inline]
    pub fn serve(
        &mut self,
        ready: EventFlags,
        shared: &mut Shared,
        events: &mut Events<'_>,
    ) -> Result<()> {
        if !self.blocked || ready.intersects(EventFlags::OUT | EventFlags::ERR | EventFlags::HUP) {
            self.flush(shared);
        }
        self.outbox.report_completed(|token| events.completed(token, Ok(())));
        if self.holding || self.failure.is_some() || !ready.difference(EventFlags::OUT).is_empty() {
            let pause = self.inbox.receive(&self.socket, self.id, &mut shared.buffers, events)?;
            self.holding = pause == Pause::Holding;
            if pause == Pause::Dry {
                self.check()?;
            }
        }
        Ok(())
    }

    /// Whether [`Connection::serve`] has work that the socket's readiness does not show.
    #[inline]
    pub fn has_work(&self) -> bool {
        (self.outbox.backlog() > 0 && !self.blocked)
            || self.outbox.has_completed()
            || self.holding
            || self.failure.is_some()
    }

    /// The bytes that have arrived, and those of ours that show the peer to be reading.
    pub fn bytes_moved(&mut self) -> u64 {
        let queued = self.socket.written() + self.outbox.backlog();
        let sample = Sample { queued, acknowledged: self.socket.acknowledged() };
        self.socket.arrived() + self.liveness.sample(sample)
    }

    /// Writes what was held back.
    pub fn release(&mut self, shared: &mut Shared) {
        if !self.blocked {
            self.flush(shared);
        }
    }

    /// Closes the socket in such a way that what the kernel has taken is still delivered.
    pub fn close(mut self, shared: &mut Shared) {
        self.release(shared);
        self.socket.discard_input();
    }

    /// Brings the socket's place in the epoll set up to date.
    #[inline]
    pub fn watch(&mut self, watching: bool) {
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, watching);
        interest.set(EventFlags::OUT, watching && self.blocked);
        if let Err(cause) = self.socket.watch(Key::Connection(self.id.0 as usize), interest) {
            self.fail("watch a socket", cause);
        }
    }

    #[inline]
    fn flush_or_hold(&mut self, shared: &mut Shared) {
        let may_hold = shared.batching.may_hold(&mut self.burst, Instant::now);
        if !self.blocked && (!may_hold || self.outbox.backlog() >= BATCH) {
            self.flush(shared);
        }
    }

    #[inline]
    fn flush(&mut self, shared: &mut Shared) {
        if self.outbox.backlog() > 0 && self.failure.is_none() {
            let written = self.outbox.flush(&self.socket, &mut shared.buffers);
            self.after_write(written, shared);
        }
    }

    fn after_write(&mut self, written: Result<(), Errno>, shared: &Shared) {
        if let Err(cause) = written {
            self.fail("send to the peer", cause);
        }
        self.blocked = self.outbox.backlog() > 0;
        if self.blocked {
            self.liveness.note_full();
        }
        self.watch(shared.watching);
    }

    #[inline]
    fn posted(&mut self, token: Token) -> Result<Posted> {
        self.check()?;
        if self.outbox.backlog() == 0 {
            return Ok(Posted::Done);
        }
        self.outbox.mark(token);
        Ok(Posted::Pending)
    }

    #[cold]
    fn fail(&mut self, action: &str, cause: Errno) {
        let reason = Error::system(action, cause).to_string();
        self.failure.get_or_insert(Error::new(ErrorKind::Closed, reason));
    }

    #[inline]
    fn check(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone()))
    }
}
