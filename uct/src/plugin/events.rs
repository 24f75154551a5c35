//! How an interface reports to its caller.

use std::ffi::c_void;
use std::os::fd::{IntoRawFd, OwnedFd};

use crate::abi::{self, Array};
use crate::memory::VolatileSlice;
use crate::{ConnectionId, Error, Flow, Link, Result, Span, Token};

/// Takes the events of one `progress` call. No event calls back into the interface.
#[derive(Debug)]
pub struct Events<'a> {
    table: &'a abi::Events,
    context: *mut c_void,
}

impl<'a> Events<'a> {
    /// # Safety
    /// The table's functions may be called with `context` for `'a`.
    pub(super) unsafe fn new(table: &'a abi::Events, context: *mut c_void) -> Self {
        Self { table, context }
    }

    /// A connection is ready: one that the caller started, or else one that a peer did.
    pub fn connected(&mut self, connection: ConnectionId, link: &Link) {
        // SAFETY: by the contract of `new`, with arguments that outlive the call.
        unsafe { (self.table.connected)(self.context, connection, link) }
    }

    /// A connection has ended or could not be made. This is its last event, and its pending tokens
    /// are not reported. Its id stays taken until the caller disconnects it.
    pub fn closed(&mut self, connection: ConnectionId, cause: &Error) {
        let reason = cause.to_string();
        // SAFETY: by the contract of `new`, with arguments that outlive the call.
        unsafe {
            (self.table.closed)(
                self.context,
                connection,
                cause.kind() as i32,
                Array::from_text(&reason),
            )
        }
    }

    /// A message has arrived, at any alignment. It is consumed whatever the answer.
    #[inline]
    pub fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        self.volatile_message(connection, message.into())
    }

    /// As [`Events::message`], for one that lies in memory which the peer can still write.
    #[inline]
    pub fn volatile_message(
        &mut self,
        connection: ConnectionId,
        message: VolatileSlice<'_>,
    ) -> Flow {
        let message = Array { data: message.as_ptr(), count: message.len() };
        // SAFETY: by the contract of `new`, with arguments that outlive the call.
        let more = unsafe { (self.table.message)(self.context, connection, message) };
        if more { Flow::More } else { Flow::Enough }
    }

    /// A descriptor has arrived.
    pub fn descriptor(&mut self, connection: ConnectionId, descriptor: OwnedFd) {
        // SAFETY: by the contract of `new`; the caller becomes the descriptor's owner.
        unsafe { (self.table.descriptor)(self.context, connection, descriptor.into_raw_fd()) }
    }

    /// A bulk payload of `length` bytes is arriving. Gives the spans to fill, which total `length`,
    /// and the token to report once they are full; or `None` to have the payload discarded.
    pub fn place(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        length: usize,
    ) -> Option<(&[Span], Token)> {
        let mut spans = Array::new(&[]);
        // SAFETY: by the contract of `new`. The list is valid until the next event, which the
        // borrow of `self` rules out.
        unsafe {
            let token = (self.table.place)(
                self.context,
                connection,
                Array::new(header),
                length,
                &mut spans,
            );
            (token != Token::NONE).then(|| (spans.get(), token))
        }
    }

    /// A pending operation has ended. [`Token::NONE`] is passed over.
    #[inline]
    pub fn completed(&mut self, token: Token, result: Result<()>) {
        let (status, reason) = result
            .map_or_else(|error| (error.kind() as i32, error.to_string()), |()| (0, String::new()));
        if token != Token::NONE {
            // SAFETY: by the contract of `new`, with arguments that outlive the call.
            unsafe {
                (self.table.completed)(self.context, token, status, Array::from_text(&reason))
            }
        }
    }
}
