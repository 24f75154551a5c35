//! The handler of an interface that only copies.

use std::os::fd::OwnedFd;

use uct::{ConnectionId, Error, Flow, Handler, Link, Result, Span, Token};

/// The tokens that have been reported, with their results.
#[derive(Debug, Default)]
pub struct Outcomes(pub Vec<(u64, Result<()>)>);

// SAFETY: it places nothing.
unsafe impl Handler for Outcomes {
    fn connected(&mut self, _: ConnectionId, _: Link) {}
    fn closed(&mut self, _: ConnectionId, _: Error) {}
    fn message(&mut self, _: ConnectionId, _: &[u8]) -> Flow {
        Flow::More
    }
    fn descriptor(&mut self, _: ConnectionId, _: OwnedFd) {}
    fn place(&mut self, _: ConnectionId, _: &[u8], _: usize) -> Option<(&[Span], Token)> {
        None
    }
    fn completed(&mut self, token: Token, result: Result<()>) {
        self.0.push((token.0, result));
    }
}
