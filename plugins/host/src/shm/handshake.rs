//! Making a connection: each side sends one greeting, the dialler first.
//!
//! A greeting names the bit of its sender's bell that belongs to the connection, and carries that
//! bell. The dialler's also carries the rings.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use uct::{Error, ErrorKind, Result};

use super::bell::Bell;
use super::memfd;
use super::socket::{Name, Packet, Socket};
use crate::mapping::Mapped;
use crate::ring::Ring;

/// Starts each greeting. The digit is the version of the packets, the rings and the bell.
const MAGIC: [u8; 7] = *b"ucxshm1";

/// What a finished handshake has set up.
pub struct Agreement {
    /// The dialler's ring to the acceptor, and the one back.
    pub rings: Mapped<[Ring; 2]>,
    /// The peer's bell.
    pub bell: Mapped<Bell>,
    /// This connection's bit in it.
    pub bit: u8,
}

/// How far [`Handshake::advance`] came.
pub enum Outcome {
    /// It goes on when the socket is readable.
    Waiting,
    /// The kernel is short of something, and will not say when that ends.
    Stalled,
    /// The connection is ready.
    Agreed(Agreement),
}

/// The next thing to do.
enum Step {
    Connect(Name),
    Greet,
    AwaitAnswer(Mapped<[Ring; 2]>),
    AwaitGreeting,
    Answer(Agreement),
}

/// A connection that is not ready yet.
pub struct Handshake {
    /// The connection's socket.
    pub socket: Socket,
    /// Whether this side started it.
    pub dialled: bool,
    /// The peer's pid, once the socket is connected.
    pub peer_pid: u32,
    /// `None` once it has succeeded or failed.
    step: Option<Step>,
}

impl Handshake {
    /// The dialler's side.
    pub fn dial(name: Name) -> Result<Self> {
        let step = Some(Step::Connect(name));
        Ok(Self { socket: Socket::new()?, dialled: true, peer_pid: 0, step })
    }

    /// The acceptor's side.
    pub fn accept(socket: Socket) -> Result<Self> {
        let peer_pid = socket.same_user_pid()?;
        Ok(Self { socket, dialled: false, peer_pid, step: Some(Step::AwaitGreeting) })
    }

    /// Goes as far as it can without waiting. The connection is to ring `bit` of `bell`.
    pub fn advance(&mut self, bell: BorrowedFd<'_>, bit: u8) -> Result<Outcome> {
        self.take_steps(bell, bit).map_err(|error| match error.kind() {
            ErrorKind::Closed => Error::new(
                ErrorKind::Unreachable,
                "the peer has gone, or has refused the connection: it may be out of descriptors, \
                 or of another version",
            ),
            _ => error,
        })
    }

    fn take_steps(&mut self, bell: BorrowedFd<'_>, bit: u8) -> Result<Outcome> {
        let greeting = [&MAGIC[..], &[bit]].concat();
        loop {
            let (step, pause) = match self.step.take().ok_or_else(crate::connection_ended)? {
                Step::Connect(name) if self.socket.connect(name)? => {
                    self.peer_pid = self.socket.same_user_pid()?;
                    (Step::Greet, None)
                }
                Step::Greet => {
                    let file = memfd::create(c"ucxide-rings", size_of::<[Ring; 2]>())?;
                    let rings = Mapped::new(memfd::map(file.as_fd())?)?;
                    if self.socket.send(&greeting, &[bell, file.as_fd()])? {
                        (Step::AwaitAnswer(rings), Some(Outcome::Waiting))
                    } else {
                        (Step::Greet, Some(Outcome::Stalled))
                    }
                }
                Step::AwaitAnswer(rings) => match self.socket.receive()? {
                    Some(packet) => {
                        let (bit, [bell]) = parse(packet)?;
                        let bell = Mapped::new(memfd::map(bell.as_fd())?)?;
                        return Ok(Outcome::Agreed(Agreement { rings, bell, bit }));
                    }
                    None => (Step::AwaitAnswer(rings), Some(Outcome::Waiting)),
                },
                Step::AwaitGreeting => match self.socket.receive()? {
                    Some(packet) => {
                        let (bit, [bell, rings]) = parse(packet)?;
                        let bell = Mapped::new(memfd::map(bell.as_fd())?)?;
                        let rings = Mapped::new(memfd::map(rings.as_fd())?)?;
                        (Step::Answer(Agreement { rings, bell, bit }), None)
                    }
                    None => (Step::AwaitGreeting, Some(Outcome::Waiting)),
                },
                Step::Answer(agreement) if self.socket.send(&greeting, &[bell])? => {
                    return Ok(Outcome::Agreed(agreement));
                }
                step @ (Step::Connect(_) | Step::Answer(_)) => (step, Some(Outcome::Stalled)),
            };
            self.step = Some(step);
            if let Some(outcome) = pause {
                return Ok(outcome);
            }
        }
    }
}

/// The bit and the descriptors of a greeting.
fn parse<const N: usize>(packet: Packet) -> Result<(u8, [OwnedFd; N])> {
    let [magic @ .., bit] = packet.bytes;
    match packet.descriptors?.try_into() {
        Ok(descriptors) if magic == MAGIC => Ok((bit, descriptors)),
        _ => Err(Error::new(ErrorKind::Unreachable, "the peer speaks another version of shm")),
    }
}
