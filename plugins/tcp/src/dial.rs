//! Making a connection: a staggered race among a peer's routes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use ucs::event::EventFlags;
use uct::{Error, ErrorKind, Result};

use crate::greeting::{self, Awaited};
use crate::plan::{Path, Plan};
use crate::poller::{Key, Poller};
use crate::settings::Options;
use crate::socket::Socket;

/// How long a silent route keeps the next one waiting.
const STAGGER: Duration = Duration::from_millis(150);
/// After this many silent routes the rest are unlikely, and follow each other closely.
const LIKELY_ROUTES: usize = 4;
const SHORT_STAGGER: Duration = Duration::from_millis(10);
/// The routes that may be faster than a socket which has reached the peer's listener, and go before it.
const AHEAD_OF_HELD: usize = 2;
/// How long a route that was welcomed waits for a better one that is still open. A peer that was
/// busy answers them all at once, in no particular order.
const GRACE: Duration = Duration::from_millis(50);
/// A crowded listener drops sockets that are slow to greet it, so a route gets further chances.
const RETRIES: u8 = 3;

enum Stage {
    Untried,
    Connecting(Socket),
    Greeted(Socket, Awaited<12>),
    Welcomed(Socket, Instant),
    Failed(Error),
}

struct Attempt {
    path: Path,
    stage: Stage,
    retries: u8,
    /// A socket that is connected already, for the first try.
    held: Option<Socket>,
    /// What a listener says on a new socket ahead of the answer, and how much of that is still to come.
    preamble: usize,
    unread: usize,
}

/// A socket that has reached the peer's listener, which has said `preamble` bytes on it.
pub struct Held {
    pub socket: Socket,
    pub remote: SocketAddr,
    pub preamble: usize,
}

/// A connection in the making. It has no time limit: the caller ends it by dropping it.
pub struct Dial {
    key: Key,
    peer: u64,
    /// The best first.
    attempts: Vec<Attempt>,
    skipped: Vec<(SocketAddr, &'static str)>,
    next_launch: Instant,
}

impl Dial {
    /// Starts on the first route that does not fail at once.
    pub fn start(
        key: Key,
        peer: u64,
        (plan, held): (Plan, Option<Held>),
        options: &Options,
        poller: &mut Poller,
    ) -> Result<Self> {
        let mut attempts: Vec<_> = plan.paths.into_iter().map(Attempt::new).collect();
        if let Some(Held { socket, remote, preamble }) = held {
            let is_as_good = |it: &Attempt| it.path.remote.ip() == remote.ip().to_canonical();
            let place = attempts.iter().position(is_as_good).unwrap_or(attempts.len());
            let attempt = Attempt::new(Path { remote, source: None });
            attempts.insert(
                place.min(AHEAD_OF_HELD),
                Attempt { held: Some(socket), preamble, ..attempt },
            );
        }
        let mut dial =
            Self { key, peer, attempts, skipped: plan.skipped, next_launch: Instant::now() };
        dial.launch(options, poller).map(|()| dial)
    }

    /// Says which routes have been tried, and what became of each.
    pub fn describe(&self) -> String {
        let tried = self.attempts.iter().map(|Attempt { path, stage, .. }| match stage {
            Stage::Failed(error) => format!("{}: {error}", path.remote),
            Stage::Untried => format!("{}: not tried yet", path.remote),
            Stage::Connecting(_) => format!("{}: no answer, as behind a firewall", path.remote),
            Stage::Greeted(..) | Stage::Welcomed(..) => {
                format!("{}: the host answers, and the worker does not", path.remote)
            }
        });
        let skipped =
            self.skipped.iter().map(|(route, why)| format!("{route}: not tried, as {why}"));
        tried.chain(skipped).collect::<Vec<_>>().join("; ")
    }

    /// Moves every attempt on, and gives the socket once a route has won.
    pub fn advance(&mut self, options: &Options, poller: &mut Poller) -> Result<Option<Socket>> {
        for attempt in &mut self.attempts {
            if attempt.is_open() {
                attempt.advance(self.key, self.peer);
                if !attempt.is_open() {
                    self.next_launch = Instant::now();
                }
            }
        }
        let mut better_is_greeted = false;
        for attempt in &mut self.attempts {
            match std::mem::replace(&mut attempt.stage, Stage::Untried) {
                Stage::Welcomed(socket, since) if better_is_greeted && since.elapsed() < GRACE => {
                    attempt.stage = Stage::Welcomed(socket, since);
                    poller.wake_by(since + GRACE);
                    return Ok(None);
                }
                Stage::Welcomed(socket, _) => match greeting::say(&socket, &greeting::CONFIRMATION)
                {
                    Ok(()) => {
                        log::debug!("tcp connected to {}", attempt.path.remote);
                        return Ok(Some(socket));
                    }
                    Err(cause) => attempt.stage = failed(cause),
                },
                stage => {
                    better_is_greeted |= matches!(stage, Stage::Greeted(..));
                    attempt.stage = stage;
                }
            }
        }
        self.launch(options, poller).map(|()| None)
    }

    /// Starts the next route if its time has come, and fails if no route is left.
    fn launch(&mut self, options: &Options, poller: &mut Poller) -> Result<()> {
        let now = Instant::now();
        if !self.attempts.iter().any(Attempt::is_open) {
            self.next_launch = now;
        }
        let attempts = self.attempts.iter_mut().enumerate();
        for (index, attempt) in attempts.filter(|(_, it)| matches!(it.stage, Stage::Untried)) {
            if now < self.next_launch {
                poller.wake_by(self.next_launch);
                break;
            }
            attempt.launch(self.key, self.peer, options, poller);
            if attempt.is_open() {
                self.next_launch =
                    now + if index < LIKELY_ROUTES { STAGGER } else { SHORT_STAGGER };
            }
        }
        if self.attempts.iter().any(Attempt::is_open) { Ok(()) } else { Err(self.failure()) }
    }

    fn failure(&self) -> Error {
        let is_short = |it: &Attempt| matches!(&it.stage, Stage::Failed(error) if error.kind() == ErrorKind::Exhausted);
        let is_short = self.attempts.iter().any(is_short);
        let kind = if is_short { ErrorKind::Exhausted } else { ErrorKind::Unreachable };
        Error::new(kind, format!("no route leads to the peer ({})", self.describe()))
    }
}

impl Attempt {
    fn new(path: Path) -> Self {
        Self { path, stage: Stage::Untried, retries: RETRIES, held: None, preamble: 0, unread: 0 }
    }

    fn launch(&mut self, key: Key, peer: u64, options: &Options, poller: &Poller) {
        if let Some(stage) = self.held.take().and_then(|socket| greet(socket, key, peer).ok()) {
            return self.stage = stage;
        }
        self.unread = self.preamble;
        let socket = Socket::connect(self.path, options, poller);
        self.stage = socket.and_then(|socket| greet(socket, key, peer)).unwrap_or_else(failed);
    }

    /// Reads past the preamble, as far as it has come.
    fn skip_preamble(&mut self, socket: &Socket) -> Result<(), Errno> {
        while self.unread > 0 {
            match socket.receive(&mut [0; 512][..self.unread.min(512)])? {
                0 => return Err(Errno::CONNRESET),
                count => self.unread -= count,
            }
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Untried | Stage::Failed(_))
    }

    fn advance(&mut self, key: Key, peer: u64) {
        let stage = match std::mem::replace(&mut self.stage, Stage::Untried) {
            Stage::Connecting(socket) => greet(socket, key, peer),
            Stage::Greeted(socket, answer) => match self.skip_preamble(&socket) {
                Err(Errno::AGAIN) => Ok(Stage::Greeted(socket, answer)),
                skipped => skipped.and_then(|()| hear(socket, answer, key, peer)),
            },
            stage => Ok(stage),
        };
        self.stage = match stage {
            Err(Errno::CONNRESET | Errno::PIPE) if self.retries > 0 => {
                self.retries -= 1;
                Stage::Untried
            }
            stage => stage.unwrap_or_else(failed),
        };
    }
}

fn greet(mut socket: Socket, key: Key, peer: u64) -> Result<Stage, Errno> {
    match greeting::say(&socket, &greeting::hello(peer)) {
        Ok(()) => {
            socket.watch(key, EventFlags::IN).map(|()| Stage::Greeted(socket, Awaited::NOTHING_YET))
        }
        Err(Errno::AGAIN) => socket.watch(key, EventFlags::OUT).map(|()| Stage::Connecting(socket)),
        Err(cause) => Err(cause),
    }
}

fn hear(mut socket: Socket, mut answer: Awaited<12>, key: Key, peer: u64) -> Result<Stage, Errno> {
    let stranger = |who| Ok(Stage::Failed(Error::new(ErrorKind::Unreachable, who)));
    match answer.read(&socket) {
        Ok(answer) if answer == greeting::welcome(peer) => {
            socket.watch(key, EventFlags::empty()).map(|()| Stage::Welcomed(socket, Instant::now()))
        }
        Ok(greeting::REFUSAL) => stranger("another worker listens there"),
        Ok(_) => stranger("another program listens there"),
        Err(Errno::AGAIN) => Ok(Stage::Greeted(socket, answer)),
        Err(cause) => Err(cause),
    }
}

fn failed(cause: Errno) -> Stage {
    Stage::Failed(Error::system("connect", cause))
}
