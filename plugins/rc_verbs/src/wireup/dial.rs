//! A connection that this side is making.
//!
//! The peer's routes are tried in order. One that stays silent for a moment is kept while the next
//! is tried, and the first on which the right interface accepts wins.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use uct::{Error, ErrorKind, Result};

use super::frame::{End, Frame};
use super::handshake::Handshake;
use super::line::{Line, nonsense};
use super::mac::Secret;
use super::session::Session;
use super::stock::{Half, Stock};
use super::{Address, Card, Notice};
use crate::fabric::Pairing;
use crate::queues::Messenger;

const HEAD_START: Duration = Duration::from_millis(250);

/// How long either side waits for the other to finish setting up a connection.
pub const PATIENCE: Duration = Duration::from_secs(60);

struct Attempt {
    route: SocketAddr,
    line: Line,
    handshake: Handshake,
}

impl Attempt {
    fn advance(&mut self, secret: &Secret, hello: &Frame) -> Result<Option<End>> {
        if !matches!(self.handshake, Handshake::Done) {
            if !self.handshake.advance(&mut self.line, secret)? {
                return Ok(None);
            }
            self.line.send(hello)?;
        }
        match self.line.receive()? {
            None => Ok(None),
            Some(Frame::Accept(end)) => Ok(Some(end)),
            Some(_) => Err(nonsense()),
        }
    }
}

pub struct Dial {
    channel: u64,
    secret: Secret,
    peer: Card,
    pairing: Pairing,
    half: Half,
    hello: Frame,
    untried: std::vec::IntoIter<SocketAddr>,
    attempts: Vec<Attempt>,
    failures: Vec<String>,
    next_attempt: Instant,
    deadline: Instant,
}

impl Dial {
    pub fn new(
        channel: u64,
        address: Address,
        pairing: Pairing,
        stock: &mut Stock,
    ) -> Result<Self> {
        let (half, now) = (stock.for_messages(pairing.local)?, Instant::now());
        Ok(Self {
            channel,
            hello: Frame::Hello { card: Card::of(&stock.host), pairing, end: half.end },
            secret: address.secret,
            peer: address.card,
            pairing,
            half,
            untried: address.routes.into_iter(),
            attempts: Vec::new(),
            failures: Vec::new(),
            next_attempt: now,
            deadline: now + PATIENCE,
        })
    }

    /// When it must be advanced even if no socket is ready.
    pub fn due(&self) -> Instant {
        if self.untried.len() > 0 { self.next_attempt } else { self.deadline }
    }

    /// Gives the line that won and the peer's end, once there is one.
    pub fn advance(&mut self, poller: &OwnedFd) -> Result<Option<(Line, End)>> {
        let now = Instant::now();
        for index in (0..self.attempts.len()).rev() {
            match self.attempts[index].advance(&self.secret, &self.hello) {
                Ok(None) => {}
                Ok(Some(end)) => return Ok(Some((self.attempts.swap_remove(index).line, end))),
                Err(error) => {
                    self.failures
                        .push(format!("{}: {error}", self.attempts.swap_remove(index).route));
                    self.next_attempt = now;
                }
            }
        }
        while now >= self.next_attempt
            && let Some(route) = self.untried.next()
        {
            match Line::dial(route, poller, self.channel) {
                Ok(line) => {
                    let handshake = Handshake::AwaitsChallenge { route };
                    self.attempts.push(Attempt { route, line, handshake });
                    self.next_attempt = now + HEAD_START;
                }
                Err(cause) => self.failures.push(format!("{route}: {cause}")),
            }
        }
        if now < self.deadline && !self.attempts.is_empty() {
            return Ok(None);
        }
        self.failures
            .extend(self.attempts.iter().map(|silent| format!("{}: no answer", silent.route)));
        let reason = format!("no side channel leads to the peer ({})", self.failures.join("; "));
        Err(Error::new(ErrorKind::Unreachable, reason))
    }

    /// Connects the queue pair and hands it to the interface.
    pub fn finish(self, mut line: Line, other: End, stock: &Stock) -> Result<Session> {
        let Self { channel, peer, pairing, half, .. } = self;
        stock.join(&half, pairing, &peer, &other)?;
        let messenger = Messenger::new(half.queue, pairing.local, channel, other.window.get());
        stock.mailbox.notices.put(Notice::Joined {
            channel,
            messenger,
            peer: peer.clone(),
            dialled: true,
        });
        line.send(&Frame::Ready)?;
        Ok(Session::new(channel, line, peer))
    }
}
