//! The side channel of a connection that has been made.

use rustc_hash::FxHashMap;
use uct::{Error, ErrorKind, Result};

use super::frame::{End, Frame};
use super::line::{Line, nonsense};
use super::stock::{Half, Stock};
use super::{Card, Notice};
use crate::fabric::Pairing;
use crate::queues::{Messenger, Track};
use crate::verbs::QueuePair;

pub struct Session {
    channel: u64,
    // Declared first, so that the peer hears of the end before its accesses go unanswered.
    pub line: Line,
    peer: Card,
    /// Whether the peer has been accepted, and has yet to say `Ready`.
    pub awaits_ready: bool,
    /// The queue pairs that serve the peer's accesses, at most one for each pair of ports.
    targets: FxHashMap<Pairing, QueuePair>,
    /// Those for this side's accesses, until the peer has made their targets.
    asked: FxHashMap<Pairing, Half>,
}

impl Session {
    pub fn new(channel: u64, line: Line, peer: Card) -> Self {
        Self {
            channel,
            line,
            peer,
            awaits_ready: false,
            targets: FxHashMap::default(),
            asked: FxHashMap::default(),
        }
    }

    /// Connects a queue pair as the peer's `Hello` asks, hands it to the interface, and gives its end.
    pub fn accept(&mut self, pairing: Pairing, other: End, stock: &mut Stock) -> Result<End> {
        let half = stock.for_messages(pairing.local)?;
        stock.join(&half, pairing, &self.peer, &other)?;
        let (channel, peer) = (self.channel, self.peer.clone());
        let messenger = Messenger::new(half.queue, pairing.local, channel, other.window.get());
        stock.mailbox.notices.put(Notice::Joined { channel, messenger, peer, dialled: false });
        self.awaits_ready = true;
        Ok(half.end)
    }

    /// An error ends the connection. A rail that cannot be made is none.
    pub fn ask_for_rail(&mut self, pairing: Pairing, stock: &mut Stock) -> Result<()> {
        match stock.for_initiator(pairing.local) {
            Ok(half) => {
                self.line.send(&Frame::WantRail { pairing, end: half.end })?;
                self.asked.insert(pairing, half);
            }
            Err(cause) => self.answer(pairing, Err(cause), stock),
        }
        Ok(())
    }

    /// Deals with all that the peer has said. An error ends the connection.
    pub fn serve(&mut self, stock: &mut Stock) -> Result<()> {
        while let Some(frame) = self.line.receive()? {
            match frame {
                Frame::Ready if self.awaits_ready => {
                    self.awaits_ready = false;
                    stock.mailbox.notices.put(Notice::Ready(self.channel));
                }
                _ if self.awaits_ready => return Err(nonsense()),
                Frame::WantRail { pairing, end } => {
                    let pairing = pairing.reversed();
                    let granted = self.grant(pairing, &end, stock);
                    let denial =
                        |cause: Error| Frame::DenyRail { pairing, reason: cause.to_string() };
                    self.line.send(&granted.unwrap_or_else(denial))?;
                }
                Frame::GrantRail { pairing, end, words } => {
                    let pairing = pairing.reversed();
                    let half = self.asked.remove(&pairing).ok_or_else(nonsense)?;
                    let joined = stock.join(&half, pairing, &self.peer, &end);
                    let track = Track { queue: half.queue, serial: stock.mailbox.serial(), words };
                    self.answer(pairing, joined.map(|()| track), stock);
                }
                Frame::DenyRail { pairing, reason } => {
                    let pairing = pairing.reversed();
                    self.asked.remove(&pairing).ok_or_else(nonsense)?;
                    let cause = Error::new(ErrorKind::Failed, format!("the peer says: {reason}"));
                    self.answer(pairing, Err(cause), stock);
                }
                _ => return Err(nonsense()),
            }
        }
        Ok(())
    }

    /// Makes a target for the peer's accesses, and gives the frame that says so.
    fn grant(&mut self, pairing: Pairing, other: &End, stock: &mut Stock) -> Result<Frame> {
        let (half, words) = stock.for_target(pairing.local)?;
        stock.join(&half, pairing, &self.peer, other)?;
        self.targets.insert(pairing, half.queue);
        Ok(Frame::GrantRail { pairing, end: half.end, words })
    }

    /// Tells the interface what has come of its wish for a rail.
    fn answer(&self, pairing: Pairing, track: Result<Track>, stock: &Stock) {
        let channel = self.channel;
        stock.mailbox.notices.put(match track {
            Ok(track) => Notice::Track { channel, pairing, track },
            Err(cause) => Notice::NoTrack { channel, pairing, cause },
        });
    }
}
