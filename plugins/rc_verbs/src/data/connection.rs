//! One connection's state, and the accesses that are pending on it.

use slab::Slab;
use uct::{Error, ErrorKind, Result, Token};

use super::plan::{Request, Verb};
use super::{Messenger, Rail};
use crate::wireup::Card;

pub enum Phase {
    /// The caller asked for it, and the agent is at work.
    Dialling,
    /// A peer asked for it, and the caller does not know yet.
    Called,
    Open,
    /// It has failed or the peer has gone. What has arrived is still to be delivered.
    Ending(Error),
    /// The caller has been told of the end, and has yet to disconnect.
    Closed,
    /// The caller has disconnected, and complete messages are still on their way.
    Draining,
}

/// An access that is not complete.
pub struct Pending {
    pub token: Token,
    /// The rails that have yet to finish their shares.
    pub shares: usize,
    pub outcome: Result<()>,
    /// The address at which an atomic stores what it has fetched.
    pub fetched: usize,
}

pub struct Connection {
    pub channel: u64,
    pub phase: Phase,
    pub peer: Card,
    /// Absent before the agent has joined it, and after the end.
    pub messenger: Option<Messenger>,
    pub rails: Vec<Rail>,
    pub accesses: Slab<Pending>,
}

impl Connection {
    pub fn new(channel: u64, phase: Phase, peer: Card) -> Self {
        Self { channel, phase, peer, messenger: None, rails: Vec::new(), accesses: Slab::new() }
    }

    /// Why an operation cannot start on it, given that it is not open.
    #[cold]
    pub fn refusal(connection: Option<&Self>) -> Error {
        match connection.map(|connection| &connection.phase) {
            Some(Phase::Ending(_) | Phase::Closed) => {
                Error::new(ErrorKind::Closed, "the connection has ended")
            }
            Some(Phase::Dialling) => {
                Error::new(ErrorKind::Invalid, "the connection is not ready yet")
            }
            _ => Error::new(ErrorKind::Invalid, "there is no such connection"),
        }
    }

    /// Notes that `request` was carried out, and returns its access if that is now complete.
    pub fn succeeded(&mut self, request: &Request, word: u64) -> Option<Pending> {
        if let Verb::Atomic(_) = request.verb {
            let fetched =
                std::ptr::with_exposed_provenance_mut::<u64>(self.accesses[request.access].fetched);
            // SAFETY: the caller of the atomic lends the word until it has ended, which is later.
            unsafe { fetched.write_unaligned(word) };
        }
        if request.last { self.finish_share(request.access) } else { None }
    }

    /// Notes that `request` was refused, and gives up the rest of its share, which waits on `rail`.
    /// Returns its access if that has now ended.
    pub fn failed(&mut self, rail: usize, request: &Request, cause: Error) -> Option<Pending> {
        self.rails[rail].waiting.retain(|other| other.access != request.access);
        self.accesses[request.access].outcome = Err(cause);
        self.finish_share(request.access)
    }

    fn finish_share(&mut self, access: usize) -> Option<Pending> {
        self.accesses[access].shares -= 1;
        (self.accesses[access].shares == 0).then(|| self.accesses.remove(access))
    }
}
