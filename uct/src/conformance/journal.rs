//! Records an interface's events, and notes those that break the rules.

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;

use super::bytes::Scattered;
use crate::{ConnectionId, Error, Flow, Handler, Link, Result, Span, Token};

pub(super) enum Arrival {
    Message(Vec<u8>),
    Descriptor(OwnedFd),
    /// `landing` is `None` if the payload was discarded.
    Bulk {
        header: Vec<u8>,
        length: usize,
        landing: Option<Scattered>,
    },
}

/// A connection that the caller has not disconnected.
#[derive(Default)]
pub(super) struct Record {
    pub connected: bool,
    pub closed: Option<Error>,
    pub arrivals: VecDeque<Arrival>,
    /// The bulk payload that is being filled.
    pub filling: Option<(Token, Arrival)>,
}

#[derive(Default)]
pub(super) struct Journal {
    pub connections: HashMap<ConnectionId, Record>,
    /// The connections that peers started, in order.
    pub accepted: Vec<ConnectionId>,
    /// The tokens that are yet to be reported, with their connections.
    pub pending: HashMap<Token, Option<ConnectionId>>,
    /// Whether to answer every message with `Flow::Enough`.
    pub sated: bool,
    /// The errors of operations, if the case expects some. Otherwise an error breaks a rule.
    pub failures: Option<Vec<Error>>,
    /// The first broken rule.
    pub violation: Option<String>,
    tokens: u64,
}

impl Journal {
    /// A bulk payload whose header starts with this byte is discarded.
    pub const DISCARD: u8 = 0xdd;

    pub fn token(&mut self) -> Token {
        self.tokens += 1;
        Token(self.tokens)
    }

    /// Notes that the tokens of `connection` must never be reported.
    pub fn abandon(&mut self, connection: ConnectionId) {
        self.pending.retain(|_, owner| *owner != Some(connection));
    }

    fn violate(&mut self, rule: String) {
        self.violation.get_or_insert(rule);
    }

    /// The record of a connection on which something may arrive now.
    fn receiving(&mut self, connection: ConnectionId) -> Option<&mut Record> {
        let problem = match self.connections.get(&connection) {
            None => "which is unknown or was disconnected",
            Some(Record { connected: false, .. }) => "before it was connected",
            Some(Record { closed: Some(_), .. }) => "after it was closed",
            Some(Record { filling: Some(_), .. }) => "before its bulk payload was reported",
            Some(_) => return self.connections.get_mut(&connection),
        };
        self.violate(format!("something arrived on connection {}, {problem}", connection.0));
        None
    }
}

/// Splits `length` otherwise than any sender does: many short runs, some empty, then the rest.
fn landing_lengths(mut length: usize) -> Vec<usize> {
    let mut lengths = Vec::new();
    while length > 200 && lengths.len() < 2500 {
        let run = lengths.len() * 13 % 200;
        lengths.push(run);
        length -= run;
    }
    lengths.push(length);
    lengths
}

// SAFETY: a landing totals `length`, and its record holds it until its token is reported. `Side`
// removes a record only after it has disconnected, and drops its interface before its journal.
unsafe impl Handler for Journal {
    fn connected(&mut self, connection: ConnectionId, _: Link) {
        let record = self.connections.entry(connection).or_insert_with(|| {
            self.accepted.push(connection);
            Record::default()
        });
        if std::mem::replace(&mut record.connected, true) || record.closed.is_some() {
            self.violate(format!(
                "connection {} was connected while its id was taken",
                connection.0
            ));
        }
    }

    fn closed(&mut self, connection: ConnectionId, cause: Error) {
        match self.connections.get_mut(&connection) {
            Some(Record { closed: closed @ None, .. }) => *closed = Some(cause),
            _ => self.violate(format!("connection {} was closed, but was not open", connection.0)),
        }
        self.abandon(connection);
    }

    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        if let Some(record) = self.receiving(connection) {
            record.arrivals.push_back(Arrival::Message(message.to_vec()));
        }
        if self.sated { Flow::Enough } else { Flow::More }
    }

    fn descriptor(&mut self, connection: ConnectionId, descriptor: OwnedFd) {
        if let Some(record) = self.receiving(connection) {
            record.arrivals.push_back(Arrival::Descriptor(descriptor));
        }
    }

    fn place(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        length: usize,
    ) -> Option<(&[Span], Token)> {
        let (token, header) = (self.token(), header.to_vec());
        let record = self.receiving(connection)?;
        // No case sends as much as a gigabyte, so such a length is reported instead of allocated.
        if header.first() == Some(&Self::DISCARD) || length >= 1 << 30 {
            record.arrivals.push_back(Arrival::Bulk { header, length, landing: None });
            return None;
        }
        let landing = Some(Scattered::blank(&landing_lengths(length)));
        record.filling = Some((token, Arrival::Bulk { header, length, landing }));
        self.pending.insert(token, Some(connection));
        match &self.connections[&connection].filling {
            Some((_, Arrival::Bulk { landing: Some(landing), .. })) => {
                Some((&landing.spans, token))
            }
            _ => None,
        }
    }

    fn completed(&mut self, token: Token, result: Result<()>) {
        match (result, &mut self.failures) {
            (Ok(()), _) => {}
            (Err(error), Some(failures)) => failures.push(error),
            (Err(error), None) => self.violate(format!("an operation failed: {error}")),
        }
        match self.pending.remove(&token) {
            None if token == Token::NONE => {}
            None => self.violate(format!("token {} was reported, but was not pending", token.0)),
            Some(owner) => {
                if let Some(record) = owner.and_then(|owner| self.connections.get_mut(&owner))
                    && let Some((_, bulk)) = record.filling.take_if(|(filled, _)| *filled == token)
                {
                    record.arrivals.push_back(bulk);
                }
            }
        }
    }
}
