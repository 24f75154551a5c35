//! Making a connection: each side sends one hello, the dialler first.
//!
//! A hello names the bit of its sender's doorbell that belongs to the connection, and carries that
//! doorbell. The dialler's also carries the rings.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use uct::{Error, ErrorKind, Result};

use super::doorbell::Doorbell;
use super::listener::Address;
use super::memfd;
use super::socket::{Packet, Socket};
use crate::mapping::Mapped;
use crate::ring::Ring;

/// Starts each hello. The digit is the version of the packets, the rings and the doorbell.
const MAGIC: [u8; 7] = *b"ucxshm2";

/// What a finished handshake has set up.
pub struct Agreement {
    /// The dialler's ring to the acceptor, and the one back.
    pub rings: Mapped<[Ring; 2]>,
    /// The peer's doorbell.
    pub doorbell: Mapped<Doorbell>,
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
    Connect(Address),
    SendHello,
    AwaitAnswer(Mapped<[Ring; 2]>),
    AwaitHello,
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
    pub fn dial(address: Address) -> Result<Self> {
        let step = Some(Step::Connect(address));
        Ok(Self { socket: Socket::new()?, dialled: true, peer_pid: 0, step })
    }

    /// The acceptor's side.
    pub fn accept(socket: Socket) -> Result<Self> {
        let peer_pid = socket.same_user_pid()?;
        Ok(Self { socket, dialled: false, peer_pid, step: Some(Step::AwaitHello) })
    }

    /// Goes as far as it can without waiting. The connection is to ring `bit` of `doorbell`.
    pub fn advance(&mut self, doorbell: BorrowedFd<'_>, bit: u8) -> Result<Outcome> {
        self.take_steps(doorbell, bit).map_err(|error| match error.kind() {
            ErrorKind::Closed => Error::new(
                ErrorKind::Unreachable,
                "the peer has gone, or has refused the connection: it may be out of descriptors, \
                 or of another version",
            ),
            _ => error,
        })
    }

    fn take_steps(&mut self, doorbell: BorrowedFd<'_>, bit: u8) -> Result<Outcome> {
        let hello = [&MAGIC[..], &[bit]].concat();
        loop {
            let (step, pause) = match self.step.take().ok_or_else(crate::connection_ended)? {
                Step::Connect(address) if address.connect(&self.socket)? => {
                    self.peer_pid = self.socket.same_user_pid()?;
                    (Step::SendHello, None)
                }
                Step::SendHello => {
                    let file = memfd::create(c"ucxide-rings", size_of::<[Ring; 2]>())?;
                    let rings = Mapped::new(memfd::map(file.as_fd())?)?;
                    if self.socket.send(&hello, &[doorbell, file.as_fd()])? {
                        (Step::AwaitAnswer(rings), Some(Outcome::Waiting))
                    } else {
                        (Step::SendHello, Some(Outcome::Stalled))
                    }
                }
                Step::AwaitAnswer(rings) => match self.socket.receive()? {
                    Some(packet) => {
                        let (bit, [doorbell]) = parse(packet)?;
                        let doorbell = Mapped::new(memfd::map(doorbell.as_fd())?)?;
                        return Ok(Outcome::Agreed(Agreement { rings, doorbell, bit }));
                    }
                    None => (Step::AwaitAnswer(rings), Some(Outcome::Waiting)),
                },
                Step::AwaitHello => match self.socket.receive()? {
                    Some(packet) => {
                        let (bit, [doorbell, rings]) = parse(packet)?;
                        let doorbell = Mapped::new(memfd::map(doorbell.as_fd())?)?;
                        let rings = Mapped::new(memfd::map(rings.as_fd())?)?;
                        (Step::Answer(Agreement { rings, doorbell, bit }), None)
                    }
                    None => (Step::AwaitHello, Some(Outcome::Waiting)),
                },
                Step::Answer(agreement) if self.socket.send(&hello, &[doorbell])? => {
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

/// The bit and the descriptors of a hello.
fn parse<const N: usize>(packet: Packet) -> Result<(u8, [OwnedFd; N])> {
    let [magic @ .., bit] = packet.bytes;
    match packet.descriptors?.try_into() {
        Ok(descriptors) if magic == MAGIC => Ok((bit, descriptors)),
        _ => Err(Error::new(ErrorKind::Unreachable, "the peer speaks another version of shm")),
    }
}
