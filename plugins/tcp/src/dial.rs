//! Making a connection: a staggered race among a peer's routes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use uct::{Error, ErrorKind, Result};

use crate::greeting::{self, Awaited};
use crate::plan::{Path, Plan};
use crate::poller::{Key, Poller};
use crate::settings::Options;
use crate::socket::Socket;

/// How long a silent route keeps the next one waiting.
const STAGGER: Duration = Duration::from_millis(150);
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
        plan: Plan,
        options: &Options,
        poller: &mut Poller,
    ) -> Result<Self> {
        let attempt = |path| Attempt { path, stage: Stage::Untried, retries: RETRIES };
        let attempts = plan.paths.into_iter().map(attempt).collect();
        let mut dial =
            Self { key, peer, attempts, skipped: plan.skipped, next_launch: Instant::now() };
        dial.launch(options, poller).map(|()| dial)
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
        for attempt in
            self.attempts.iter_mut().filter(|attempt| matches!(attempt.stage, Stage::Untried))
        {
            if now < self.next_launch {
                poller.wake_by(self.next_launch);
                break;
            }
            attempt.stage = match Socket::connect(attempt.path, options, poller) {
                Ok(socket) => greet(socket, self.key, self.peer).unwrap_or_else(failed),
                Err(cause) => failed(cause),
            };
            if attempt.is_open() {
                self.next_launch = now + STAGGER;
            }
        }
        if self.attempts.iter().any(Attempt::is_open) { Ok(()) } else { Err(self.failure()) }
    }

    fn failure(&self) -> Error {
        let (mut kind, mut reasons) = (ErrorKind::Unreachable, Vec::new());
        for Attempt { path, stage, .. } in &self.attempts {
            if let Stage::Failed(error) = stage {
                reasons.push(format!("{}: {error}", path.remote));
                if error.kind() == ErrorKind::Exhausted {
                    kind = ErrorKind::Exhausted;
                }
            }
        }
        reasons.extend(
            self.skipped.iter().map(|(route, why)| format!("{route}: not tried, as {why}")),
        );
        Error::new(kind, format!("no route leads to the peer ({})", reasons.join("; ")))
    }
}

impl Attempt {
    fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Untried | Stage::Failed(_))
    }

    fn advance(&mut self, key: Key, peer: u64) {
        let stage = match std::mem::replace(&mut self.stage, Stage::Untried) {
            Stage::Connecting(socket) => greet(socket, key, peer),
            Stage::Greeted(socket, answer) => hear(socket, answer, key, peer),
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
