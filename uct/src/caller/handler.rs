//! Taking an interface's events.

use std::any::Any;
use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::domain::own;
use crate::abi::{self, Array, Status, read_versioned};
use crate::memory::VolatileSlice;
use crate::{ConnectionId, Error, ErrorKind, Flow, Link, Result, Span, Token};

/// Takes the events of [`super::Interface::progress`], as [`crate::plugin::Events`] describes them.
///
/// # Safety
/// The spans that `place` returns total `length`, and stay writable until their token is
/// reported, their connection is disconnected or the interface is dropped.
pub unsafe trait Handler {
    /// A connection is ready.
    fn connected(&mut self, connection: ConnectionId, link: Link);
    /// A connection has ended, or could not be made.
    fn closed(&mut self, connection: ConnectionId, cause: Error);
    /// A message has arrived.
    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow;
    /// The same message where it lies, which may be in memory that a peer can write. A handler that
    /// can do without a copy of it takes this in the place of [`Handler::message`].
    fn volatile_message(&mut self, connection: ConnectionId, message: VolatileSlice<'_>) -> Flow {
        self.message(connection, &message.to_vec())
    }
    /// A descriptor has arrived.
    fn descriptor(&mut self, connection: ConnectionId, descriptor: OwnedFd);
    /// Says where a bulk payload goes, or `None` to discard it.
    fn place(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        length: usize,
    ) -> Option<(&[Span], Token)>;
    /// A pending operation has ended.
    fn completed(&mut self, token: Token, result: Result<()>);
}

/// A handler during one progress call. Its panic waits here until the module has returned.
pub(super) struct Relay<'a, H> {
    handler: &'a mut H,
    panic: Option<Box<dyn Any + Send>>,
}

impl<'a, H: Handler> Relay<'a, H> {
    /// The events, for a context that points to a relay. Each relies on the ABI's rules for its
    /// other arguments.
    const TABLE: abi::Events = abi::Events {
        size: size_of::<abi::Events>(),
        connected: Self::connected,
        closed: Self::closed,
        message: Self::message,
        descriptor: Self::descriptor,
        place: Self::place,
        completed: Self::completed,
    };

    /// Calls `progress` with a table and a context that lead to `handler`.
    #[inline(always)]
    pub(super) fn run<T>(
        handler: &'a mut H,
        progress: impl FnOnce(*const abi::Events, *mut c_void) -> T,
    ) -> T {
        let mut relay = Self { handler, panic: None };
        let result = progress(const { &Self::TABLE }, (&raw mut relay).cast());
        match relay.panic {
            Some(panic) => resume_unwind(panic),
            None => result,
        }
    }

    /// # Safety
    /// `context` is that of a running [`Relay::run`].
    #[inline]
    unsafe fn forward<T>(context: *mut c_void, event: impl FnOnce(&mut H) -> T) -> Option<T> {
        // SAFETY: the caller vouches for `context`, and events do not overlap.
        let relay = unsafe { &mut *context.cast::<Self>() };
        catch_unwind(AssertUnwindSafe(|| event(relay.handler)))
            .map_err(|panic| relay.panic = Some(panic))
            .ok()
    }

    unsafe extern "C" fn connected(
        context: *mut c_void,
        connection: ConnectionId,
        link: *const Link,
    ) {
        // SAFETY: see `TABLE`.
        unsafe {
            Self::forward(context, |handler| {
                handler.connected(connection, read_versioned(link, Link::default()))
            })
        };
    }

    unsafe extern "C" fn closed(
        context: *mut c_void,
        connection: ConnectionId,
        status: Status,
        reason: Array,
    ) {
        // SAFETY: see `TABLE`.
        unsafe {
            Self::forward(context, |handler| handler.closed(connection, error(status, reason)))
        };
    }

    unsafe extern "C" fn message(
        context: *mut c_void,
        connection: ConnectionId,
        message: Array,
    ) -> bool {
        // SAFETY: see `TABLE`.
        unsafe {
            let message = VolatileSlice::new(message.data, message.count);
            Self::forward(context, |handler| handler.volatile_message(connection, message))
                == Some(Flow::More)
        }
    }

    unsafe extern "C" fn descriptor(
        context: *mut c_void,
        connection: ConnectionId,
        descriptor: i32,
    ) {
        // SAFETY: see `TABLE`.
        unsafe {
            Self::forward(context, |handler| {
                own(descriptor).map(|owned| handler.descriptor(connection, owned))
            })
        };
    }

    unsafe extern "C" fn place(
        context: *mut c_void,
        connection: ConnectionId,
        header: Array,
        length: usize,
        spans: *mut Array<Span>,
    ) -> Token {
        // SAFETY: see `TABLE`. The list borrows the handler, which is not used until the next event.
        let placed = unsafe {
            Self::forward(context, |handler| {
                let (list, token) = handler.place(connection, header.get(), length)?;
                *spans = Array::new(list);
                Some(token)
            })
        };
        placed.flatten().unwrap_or(Token::NONE)
    }

    unsafe extern "C" fn completed(
        context: *mut c_void,
        token: Token,
        status: Status,
        reason: Array,
    ) {
        // SAFETY: see `TABLE`.
        unsafe {
            let result = if status == 0 { Ok(()) } else { Err(error(status, reason)) };
            Self::forward(context, |handler| handler.completed(token, result));
        }
    }
}

/// # Safety
/// `reason` is valid during the call.
unsafe fn error(status: Status, reason: Array) -> Error {
    // SAFETY: the caller vouches for `reason`.
    Error::new(ErrorKind::from_status(status), unsafe { reason.text() })
}
