//! One interface, called no more often than its contract demands.

use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::journal::{Journal, Record};
use super::{Checked, Stop};
use crate::{ConnectionId, Domain, Interface, Link, Posted, Result, Token};

/// How the caller waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// It calls `progress` in a loop while there are connections or pending operations.
    Polling,
    /// It arms the interface and calls nothing until it is woken, so a lost wake-up is a time-out.
    Sleeping,
}

pub(super) struct Side {
    // Declared before the journal, whose memory it may write until it is dropped.
    interface: Interface,
    pub journal: Journal,
    pub pace: Pace,
    /// Whether the caller is busy elsewhere, and makes no calls.
    pub absent: bool,
    /// How often `progress` has been called.
    pub turns: usize,
    armed: bool,
}

impl Side {
    pub fn open(domain: &Arc<Domain>, pace: Pace) -> Checked<Self> {
        let (interface, journal) = (domain.interface()?, Journal::default());
        Ok(Self { interface, journal, pace, absent: false, turns: 0, armed: false })
    }

    /// The interface, for a call that ends the promise of `arm`.
    pub fn interface(&mut self) -> &mut Interface {
        self.armed = false;
        &mut self.interface
    }

    pub fn connect(&mut self, address: &[u8], link: &Link) -> Result<ConnectionId> {
        let connection = self.interface().connect(address, link)?;
        if self.journal.connections.contains_key(&connection) {
            self.journal.violation = Some(format!("id {} was given out twice", connection.0));
        }
        self.journal.connections.entry(connection).or_default();
        Ok(connection)
    }

    /// Disconnects, and returns what was recorded.
    pub fn disconnect(&mut self, connection: ConnectionId) -> Record {
        self.interface().disconnect(connection);
        self.journal.abandon(connection);
        self.journal.connections.remove(&connection).unwrap_or_default()
    }

    /// Starts an operation with a new token, which is then expected if the operation is pending.
    pub fn post(
        &mut self,
        connection: Option<ConnectionId>,
        operation: impl FnOnce(&mut Interface, Token) -> Result<Posted>,
    ) -> Result<Posted> {
        let token = self.journal.token();
        let posted = operation(self.interface(), token)?;
        if posted == Posted::Pending {
            self.journal.pending.insert(token, connection);
        }
        Ok(posted)
    }

    /// Calls `progress` if a caller of this pace would.
    pub fn step(&mut self) -> Checked {
        let idle = match self.pace {
            _ if self.absent => return Ok(()),
            Pace::Polling => self.journal.connections.is_empty() && self.journal.pending.is_empty(),
            Pace::Sleeping => self.arm(),
        };
        if idle && !self.signalled() { Ok(()) } else { self.progress() }
    }

    pub fn progress(&mut self) -> Checked {
        let signalled = self.signalled();
        self.armed = false;
        self.turns += 1;
        self.interface.progress(signalled, &mut self.journal)?;
        self.journal.violation.take().map_or(Ok(()), |rule| Err(Stop::Failed(rule)))
    }

    /// Whether a caller that went to sleep now would stay asleep.
    pub fn rests(&mut self) -> bool {
        self.arm() && !self.signalled()
    }

    fn arm(&mut self) -> bool {
        self.armed = self.armed || self.interface.arm();
        self.armed
    }

    fn signalled(&self) -> bool {
        self.interface.descriptor().is_some_and(|descriptor| {
            let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
            poll(&mut watched, Some(&Timespec::default())) == Ok(1)
        })
    }
}
