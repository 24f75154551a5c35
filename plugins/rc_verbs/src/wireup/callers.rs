//! The side channels that others have opened, until they have asked for a connection.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use ucs::event::EpollSet;
use uct::{Error, Result};

use super::dial::TIMEOUT;
use super::frame::Frame;
use super::handshake::Handshake;
use super::mac::Secret;
use super::side_channel::SideChannel;

/// What callers can make an interface hold.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The time from a call to its `Ready`.
    pub timeout: Duration,
    /// The callers that have not asked for a connection yet. Each holds a descriptor.
    pub callers: usize,
    /// The callers that have asked for one and have not said `Ready`.
    pub unready: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self { timeout: TIMEOUT, callers: 1024, unready: 4096 };
}

/// A caller does not make way for another until it has had this long to prove itself. Meanwhile the
/// others wait in the kernel's queue, so a burst of honest callers loses none.
const GRACE: Duration = Duration::from_secs(1);

pub struct Caller {
    pub side_channel: SideChannel,
    pub since: Instant,
    handshake: Handshake,
}

pub struct Callers {
    secret: Secret,
    limits: Limits,
    /// By channel, and so the oldest first.
    waiting: BTreeMap<u64, Caller>,
}

impl Callers {
    pub fn new(secret: Secret, limits: Limits) -> Self {
        Self { secret, limits, waiting: BTreeMap::new() }
    }

    /// Strangers leave the process most of its descriptors.
    fn is_full(&self) -> bool {
        let share = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 4);
        self.waiting.len() as u64 >= share.min(self.limits.callers as u64)
    }

    fn oldest(&self) -> Option<Instant> {
        self.waiting.values().next().map(|caller| caller.since)
    }

    pub fn has_room(&self) -> bool {
        !self.is_full() || self.oldest().is_none_or(|since| since.elapsed() >= GRACE)
    }

    /// Challenges a new caller. At the limit, the oldest makes way.
    pub fn admit(&mut self, stream: TcpStream, poller: &EpollSet, channel: u64) -> Result<()> {
        let failure = |cause| Error::system("set up a side channel", cause);
        let socket = stream.local_addr().map_err(failure)?;
        let mut side_channel = SideChannel::new(stream, poller, channel).map_err(failure)?;
        let handshake = Handshake::challenge(&mut side_channel, socket)?;
        if self.is_full() {
            self.waiting.pop_first();
        }
        self.waiting.insert(channel, Caller { side_channel, since: Instant::now(), handshake });
        Ok(())
    }

    /// Hands over the caller of `channel` with its first frame after its proof, once that has come.
    /// One that fails is turned away.
    pub fn advance(&mut self, channel: u64) -> Option<(Caller, Frame)> {
        let Caller { side_channel, handshake, .. } = self.waiting.get_mut(&channel)?;
        let frame = match handshake.advance(side_channel, &self.secret) {
            Ok(true) => side_channel.receive().transpose()?,
            Ok(false) => return None,
            Err(error) => Err(error),
        };
        let mut caller = self.waiting.remove(&channel)?;
        let frame = frame.inspect_err(|cause| caller.side_channel.refuse(cause)).ok()?;
        Some((caller, frame))
    }

    /// When [`Callers::expire`] next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.oldest().map(|since| since + self.limits.timeout)
    }

    pub fn expire(&mut self, now: Instant) {
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            self.waiting.pop_first();
        }
    }
}
