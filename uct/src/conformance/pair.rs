//! Two interfaces that talk to each other, or one that talks to itself.

use super::bytes::{compare, pattern};
use super::journal::{Arrival, Record};
use super::side::{Pace, Side};
use super::{Checked, Stop, Subject};
use crate::{
    Capabilities, ConnectionId, Interface, Link, Posted, Reach, Registration, Result, Token,
};

/// One end of a connection.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub side: usize,
    pub connection: ConnectionId,
}

pub(super) struct Pair<'a> {
    subject: &'a Subject<'a>,
    /// The first starts connections, and the last accepts them.
    pub sides: Vec<Side>,
    /// Declared after the sides, whose pending operations use them.
    pub registrations: Vec<Registration>,
}

impl<'a> Pair<'a> {
    pub fn open(subject: &'a Subject<'a>, pace: Pace) -> Checked<Self> {
        let mut sides = vec![Side::open(&subject.open()?, pace)?];
        if subject.attributes.reach != Reach::WORKER {
            sides.push(Side::open(&subject.open_acceptor()?, pace)?);
        }
        Ok(Self { subject, sides, registrations: Vec::new() })
    }

    /// A pair of a messaging transport, with the starting and the accepting end of a connection.
    pub fn connected(subject: &'a Subject<'a>, pace: Pace) -> Checked<(Self, End, End)> {
        subject.needs(Capabilities::MESSAGES)?;
        let mut pair = Self::open(subject, pace)?;
        let (near, far) = pair.connect()?;
        Ok((pair, near, far))
    }

    pub fn acceptor(&self) -> usize {
        self.sides.len() - 1
    }

    /// Starts a connection from the first side to the last.
    pub fn dial(&mut self, link: &Link) -> Checked<End> {
        let acceptor = self.acceptor();
        let address = self.sides[acceptor].interface().address();
        Ok(End { side: 0, connection: self.sides[0].connect(&address, link)? })
    }

    pub fn connect(&mut self) -> Checked<(End, End)> {
        let side = self.acceptor();
        let earlier = self.sides[side].journal.accepted.len();
        let near = self.dial(&Link::default())?;
        self.until("both sides to be connected", |pair| {
            pair.ensure_open(near)?;
            Ok(pair.record(near).connected && pair.sides[side].journal.accepted.len() > earlier)
        })?;
        Ok((near, End { side, connection: self.sides[side].journal.accepted[earlier] }))
    }

    pub fn record(&mut self, end: End) -> &mut Record {
        self.sides[end.side].journal.connections.entry(end.connection).or_default()
    }

    pub fn disconnect(&mut self, end: End) -> Record {
        self.sides[end.side].disconnect(end.connection)
    }

    fn ensure_open(&mut self, end: End) -> Checked {
        match &self.record(end).closed {
            Some(cause) => Err(Stop::Failed(format!("the connection was closed: {cause}"))),
            None => Ok(()),
        }
    }

    /// Steps both sides until `reached` says so.
    pub fn until(
        &mut self,
        awaited: &str,
        mut reached: impl FnMut(&mut Self) -> Checked<bool>,
    ) -> Checked {
        self.subject.wait(awaited, || {
            if reached(self)? {
                return Ok(true);
            }
            self.sides.iter_mut().try_for_each(Side::step)?;
            reached(self)
        })
    }

    pub fn until_closed(&mut self, end: End) -> Checked {
        self.until("the connection to be closed", |pair| Ok(pair.record(end).closed.is_some()))
    }

    pub fn until_complete(&mut self) -> Checked {
        self.until("every pending token to be reported", |pair| {
            Ok(pair.sides.iter().all(|side| side.journal.pending.is_empty()))
        })
    }

    /// Waits for pending operations, then gives events that should not come a chance to.
    pub fn settle(&mut self) -> Checked {
        self.until_complete()?;
        (0..50).try_for_each(|_| self.sides.iter_mut().try_for_each(Side::progress))
    }

    /// Settles, and checks that nothing arrived beyond what the case has taken.
    pub fn finish(&mut self) -> Checked {
        self.settle()?;
        let mut records = self.sides.iter().flat_map(|side| side.journal.connections.values());
        ensure!(records.all(|record| record.arrivals.is_empty()), "more arrived than was sent");
        Ok(())
    }

    /// Starts an operation, and while it is `Busy` tries again after each `progress` of its side.
    pub fn post(
        &mut self,
        end: End,
        mut operation: impl FnMut(&mut Interface, Token) -> Result<Posted>,
    ) -> Checked {
        let mut tried_at = None;
        self.until("room on a busy connection", |pair| {
            let side = &mut pair.sides[end.side];
            Ok(tried_at.replace(side.turns) != Some(side.turns)
                && side.post(Some(end.connection), &mut operation)? != Posted::Busy)
        })
    }

    /// Sends `pattern(seed, length)`, split between header and payload in a way that `seed` picks.
    pub fn send(&mut self, end: End, seed: usize, length: usize) -> Checked {
        let message = pattern(seed, length);
        let (header, payload) = message.split_at([0, 1, 8, 64, length][seed % 5].min(length));
        self.post(end, |interface, token| interface.send(end.connection, header, payload, token))
    }

    pub fn receive(&mut self, end: End) -> Checked<Arrival> {
        let mut arrival = None;
        self.until("what was sent to arrive", |pair| {
            arrival = pair.record(end).arrivals.pop_front();
            if arrival.is_some() { Ok(true) } else { pair.ensure_open(end).map(|()| false) }
        })?;
        arrival.ok_or_else(|| Stop::Failed("nothing arrived".into()))
    }

    /// Checks that the next arrival is the message of [`Pair::send`].
    pub fn expect(&mut self, end: End, seed: usize, length: usize) -> Checked {
        let Arrival::Message(message) = self.receive(end)? else {
            return Err(Stop::Failed(format!("something overtook message {seed}")));
        };
        compare(&format!("message {seed}"), &message, &pattern(seed, length))
    }

    /// Sends a message each way.
    pub fn exchange(&mut self, near: End, far: End) -> Checked {
        self.send(near, 1, 8)?;
        self.expect(far, 1, 8)?;
        self.send(far, 2, 8)?;
        self.expect(near, 2, 8)
    }
}
