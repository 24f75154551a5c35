//! A side channel that this side is making.
//!
//! The peer's sockets are tried in order. One that stays silent for a moment is kept while the next
//! is tried, and the first on which the right interface proves itself wins.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ucs::event::EpollSet;
use uct::{Error, ErrorKind, Result};

use super::Address;
use super::handshake::Handshake;
use super::mac::Secret;
use super::peer::Peer;
use super::side_channel::SideChannel;
use crate::fabric::HostInfo;

const HEAD_START: Duration = Duration::from_millis(250);

/// How long either side waits for the other to finish setting up a connection.
pub const TIMEOUT: Duration = Duration::from_secs(60);

struct Attempt {
    socket: SocketAddr,
    side_channel: SideChannel,
    handshake: Handshake,
}

pub struct Dial {
    channel: u64,
    secret: Secret,
    peer: HostInfo,
    untried: std::vec::IntoIter<SocketAddr>,
    attempts: Vec<Attempt>,
    failures: Vec<String>,
    next_attempt: Instant,
    deadline: Instant,
}

impl Dial {
    pub fn new(channel: u64, address: Address) -> Self {
        let now = Instant::now();
        Self {
            channel,
            secret: address.secret,
            peer: address.host,
            untried: address.sockets.into_iter(),
            attempts: Vec::new(),
            failures: Vec::new(),
            next_attempt: now,
            deadline: now + TIMEOUT,
        }
    }

    /// When it must be advanced even if no socket is ready.
    pub fn due(&self) -> Instant {
        if self.untried.len() > 0 { self.next_attempt } else { self.deadline }
    }

    /// Gives the peer, once it has proved itself.
    pub fn advance(&mut self, poller: &EpollSet) -> Result<Option<Peer>> {
        let now = Instant::now();
        for index in (0..self.attempts.len()).rev() {
            let Attempt { handshake, side_channel, .. } = &mut self.attempts[index];
            match handshake.advance(side_channel, &self.secret) {
                Ok(false) => {}
                Ok(true) => {
                    let side_channel = self.attempts.swap_remove(index).side_channel;
                    return Ok(Some(Peer::new(self.channel, side_channel, self.peer.clone())));
                }
                Err(error) => {
                    self.failures
                        .push(format!("{}: {error}", self.attempts.swap_remove(index).socket));
                    self.next_attempt = now;
                }
            }
        }
        while now >= self.next_attempt
            && let Some(socket) = self.untried.next()
        {
            match SideChannel::dial(socket, poller, self.channel) {
                Ok(side_channel) => {
                    let handshake = Handshake::AwaitsChallenge { socket };
                    self.attempts.push(Attempt { socket, side_channel, handshake });
                    self.next_attempt = now + HEAD_START;
                }
                Err(cause) => self.failures.push(format!("{socket}: {cause}")),
            }
        }
        if now < self.deadline && !self.attempts.is_empty() {
            return Ok(None);
        }
        self.failures
            .extend(self.attempts.iter().map(|silent| format!("{}: no answer", silent.socket)));
        let reason = format!("no side channel leads to the peer ({})", self.failures.join("; "));
        Err(Error::new(ErrorKind::Unreachable, reason))
    }
}
