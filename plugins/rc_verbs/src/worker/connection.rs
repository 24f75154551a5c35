//! One connection's state, and the accesses that are pending on it.

use slab::Slab;
use smallvec::SmallVec;
use uct::{Error, ErrorKind, Result, Token};

use crate::fabric::Pairing;
use crate::queues::plan::{Mould, Request, Verb};
use crate::queues::{Messenger, Rail};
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
    /// The shares that have yet to be finished.
    pub shares: usize,
    /// Every rail that could carry it, with the keys there.
    pub ways: SmallVec<[(Pairing, Mould); 2]>,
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
    /// The rails that could not be made. One is tried again only by an access that has no other.
    pub barred: Vec<Pairing>,
    pub accesses: Slab<Pending>,
}

impl Connection {
    pub fn new(channel: u64, phase: Phase, peer: Card) -> Self {
        Self {
            channel,
            phase,
            peer,
            messenger: None,
            rails: Vec::new(),
            barred: Vec::new(),
            accesses: Slab::new(),
        }
    }

    /// Why an operation cannot start on it, given that it is not open.
    #[cold]
    pub fn refusal(connection: Option<&Self>) -> Error {
        match connection.map(|connection| &connection.phase) {
            Some(Phase::Ending(cause)) => Error::new(ErrorKind::Closed, cause.to_string()),
            Some(Phase::Closed) => Error::new(ErrorKind::Closed, "the connection has ended"),
            Some(Phase::Dialling) => {
                Error::new(ErrorKind::Invalid, "the connection is not ready yet")
            }
            _ => Error::new(ErrorKind::Invalid, "there is no such connection"),
        }
    }

    /// Notes that `request` was carried out on `rail`, and reports the accesses that are now complete.
    pub fn succeeded(
        &mut self,
        rail: usize,
        request: &Request,
        word: u64,
        mut report: impl FnMut(Pending),
    ) {
        if let Verb::Atomic(_) = request.verb {
            let fetched =
                std::ptr::with_exposed_provenance_mut::<u64>(self.accesses[request.access].fetched);
            // SAFETY: the caller of the atomic lends the word until it has ended, which is later.
            unsafe { fetched.write_unaligned(word) };
        }
        if request.verb == Verb::FlushHost {
            for flush in self.rails[rail].flushed() {
                finish_shares(&mut self.accesses, flush.access, 1)
                    .into_iter()
                    .for_each(&mut report);
            }
        }
        if request.last {
            self.finish_shares(request.access, 1).into_iter().for_each(report);
        }
    }

    /// Notes that `request` has failed, and gives up all of its access that waits on `rail`.
    /// Returns its access if that has now ended.
    pub fn failed(&mut self, rail: usize, request: &Request, cause: Error) -> Option<Pending> {
        let waiting = &mut self.rails[rail].waiting;
        // Beside its own share, the rail may have taken over that of another.
        let own = waiting.iter().filter(|other| other.access == request.access);
        let shares = own.chain([request]).filter(|request| request.last).count();
        waiting.retain(|other| other.access != request.access);
        self.accesses[request.access].outcome = Err(cause);
        self.finish_shares(request.access, shares)
    }

    pub fn finish_shares(&mut self, access: usize, count: usize) -> Option<Pending> {
        finish_shares(&mut self.accesses, access, count)
    }
}

/// Gives the access if these were its last shares.
fn finish_shares(accesses: &mut Slab<Pending>, access: usize, count: usize) -> Option<Pending> {
    accesses[access].shares -= count;
    (accesses[access].shares == 0).then(|| accesses.remove(access))
}
