//! A rank's connections to its neighbours, and the news of failure that travels along them.

use std::time::{Duration, Instant};

use ucp::{Endpoint, Error, ErrorKind, Incoming, Request, Result};

use super::note::{Note, Step, TREE, garbled};
use crate::about;

/// How long a rank waits on one link before it looks at the others.
const GLANCE: Duration = Duration::from_millis(100);
/// How long an alarm gets to leave. One that takes longer goes on by itself.
const ALARM_PATIENCE: Duration = Duration::from_millis(100);

struct Link {
    rank: usize,
    endpoint: Endpoint,
    /// Always posted, so that it ends when the neighbour dies. `None` once that has happened.
    receive: Option<Request<(), Incoming>>,
    /// The step that has come and has not been used.
    step: Option<Step>,
}

impl Link {
    /// Takes in what has arrived, and gives the first news of failure among that.
    fn poll(&mut self) -> Result<()> {
        while let Some(receive) = self.receive.take_if(|receive| receive.test()) {
            let note = receive.wait().map_err(Error::from).and_then(Note::receive);
            let note = note.map_err(|error| about(self.rank, error))?;
            self.receive = Some(self.endpoint.start_recv_active(TREE));
            match note {
                Note::Alarm(error) => return Err(error),
                Note::Step(step) if self.step.is_none() => self.step = Some(step),
                Note::Step(_) => return Err(about(self.rank, garbled())),
            }
        }
        Ok(())
    }
}

pub struct Links {
    links: Vec<Link>,
    failure: Option<Error>,
    alarm_sent: bool,
}

impl Links {
    pub fn new(neighbours: impl IntoIterator<Item = (usize, Endpoint)>) -> Self {
        let link = |(rank, endpoint): (usize, Endpoint)| Link {
            rank,
            receive: Some(endpoint.start_recv_active(TREE)),
            endpoint,
            step: None,
        };
        Self { links: neighbours.into_iter().map(link).collect(), failure: None, alarm_sent: false }
    }

    fn to(&mut self, rank: usize) -> &mut Link {
        self.links.iter_mut().find(|link| link.rank == rank).expect("the rank is a neighbour")
    }

    /// Fails if the job is known to have failed.
    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Takes in what has arrived. That goes on after a failure, so that no sender is left waiting.
    pub fn poll(&mut self) {
        for link in &mut self.links {
            if let Err(error) = link.poll() {
                self.failure.get_or_insert(error);
            }
        }
    }

    /// Fails the job, unless it has failed already, and tells the neighbours. Gives the first cause.
    pub fn fail(&mut self, error: Error) -> Error {
        let error = self.failure.get_or_insert(error).clone();
        if !std::mem::replace(&mut self.alarm_sent, true) {
            let alarm = Note::Alarm(error.clone());
            for link in &self.links {
                alarm.start_send(TREE, &link.endpoint).wait_for(ALARM_PATIENCE);
            }
        }
        error
    }

    /// Sends a step to each of `ranks`, and waits until it has left. If that cannot be, the receive
    /// from the same rank says why.
    pub fn send(&mut self, step: Step, ranks: impl Iterator<Item = usize>, deadline: Instant) {
        let note = Note::Step(step);
        let sends: Vec<_> =
            ranks.map(|rank| note.start_send(TREE, &self.to(rank).endpoint)).collect();
        for mut send in sends {
            while !send.wait_for(GLANCE) && Instant::now() < deadline {
                self.poll();
            }
        }
    }

    /// The next step from `rank`. One that came ahead of a failure is still given, so a rank that
    /// exits straight after a call does not spoil that call for others.
    pub fn receive(
        &mut self,
        rank: usize,
        deadline: Instant,
        late: impl Fn() -> String,
    ) -> Result<Step> {
        loop {
            let known = self.check();
            let link = self.to(rank);
            if let Some(step) = link.step.take() {
                return Ok(step);
            }
            known?;
            if link.receive.as_mut().is_some_and(|receive| receive.wait_for(GLANCE)) {
                self.failure = link.poll().err();
            } else if Instant::now() < deadline {
                self.poll();
            } else {
                return Err(Error::new(ErrorKind::TimedOut, late()));
            }
        }
    }
}
