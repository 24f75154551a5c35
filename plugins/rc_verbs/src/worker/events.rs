//! Where an interface's events go.

use uct::plugin::Events;
use uct::{ConnectionId, Error, Link, Result, Token};

pub trait EventSink {
    fn connected(&mut self, _connection: usize) {}
    fn closed(&mut self, _connection: usize, _cause: &Error) {}
    fn message(&mut self, _connection: usize, _message: &[u8]) {}
    fn completed(&mut self, _token: Token, _outcome: Result<()>) {}
}

/// For an interface that is being dropped.
pub struct Discard;

impl EventSink for Discard {}

impl EventSink for Events<'_> {
    fn connected(&mut self, connection: usize) {
        Events::connected(self, ConnectionId(connection as u32), &Link::default());
    }

    fn closed(&mut self, connection: usize, cause: &Error) {
        Events::closed(self, ConnectionId(connection as u32), cause);
    }

    #[inline]
    fn message(&mut self, connection: usize, message: &[u8]) {
        // Connections share one queue, so none can be left for later. The batch bounds the work.
        let _ = Events::message(self, ConnectionId(connection as u32), message);
    }

    #[inline]
    fn completed(&mut self, token: Token, outcome: Result<()>) {
        Events::completed(self, token, outcome);
    }
}
