//! The side channel of a connection that has been made.

use rustc_hash::FxHashMap;
use uct::Result;

use super::frame::{End, Frame};
use super::line::{Line, nonsense};
use super::stock::{Half, Stock};
use super::{Card, Notice};
use crate::data::{Messenger, Track};
use crate::fabric::Pairing;
use crate::verbs::QueuePair;

pub struct Session {
    channel: u64,
    // Declared first, so that the peer hears of the end before its accesses go unanswered.
    pub line: Line,
    peer: Card,
    /// The queue pairs that serve the peer's accesses.
    targets: FxHashMap<Pairing, QueuePair>,
    /// Those for this side's accesses, until the peer has made their targets.
    asked: FxHashMap<Pairing, Half>,
}

impl Session {
    pub fn new(channel: u64, line: Line, peer: Card) -> Self {
        Self { channel, line, peer, targets: FxHashMap::default(), asked: FxHashMap::default() }
    }

    /// Answers the peer's `Hello`.
    pub fn accept(&self, pairing: Pairing, other: End, stock: &mut Stock) -> Result<()> {
        let half = stock.for_messages(pairing.local)?;
        stock.join(&half, pairing, &self.peer, &other)?;
        let (channel, peer) = (self.channel, self.peer.clone());
        let messenger = Messenger::new(half.queue, pairing.local, channel, other.window.get());
        stock.mailbox.notices.put(Notice::Joined { channel, messenger, peer, dialled: false });
        self.line.send(&Frame::Accept(half.end))
    }

    pub fn ask_for_rail(&mut self, pairing: Pairing, stock: &mut Stock) -> Result<()> {
        let half = stock.for_initiator(pairing.local)?;
        self.line.send(&Frame::WantRail { pairing, end: half.end })?;
        self.asked.insert(pairing, half);
        Ok(())
    }

    /// Deals with all that the peer has said. An error ends the connection.
    pub fn serve(&mut self, stock: &mut Stock) -> Result<()> {
        let channel = self.channel;
        while let Some(frame) = self.line.receive()? {
            match frame {
                Frame::Ready => stock.mailbox.notices.put(Notice::Ready(channel)),
                Frame::WantRail { pairing, end } => {
                    let pairing = pairing.reversed();
                    let (half, sink) = stock.for_target(pairing.local)?;
                    stock.join(&half, pairing, &self.peer, &end)?;
                    self.line.send(&Frame::GrantRail { pairing, end: half.end, sink })?;
                    self.targets.insert(pairing, half.queue);
                }
                Frame::GrantRail { pairing, end, sink } => {
                    let pairing = pairing.reversed();
                    let half = self.asked.remove(&pairing).ok_or_else(nonsense)?;
                    stock.join(&half, pairing, &self.peer, &end)?;
                    let serial = stock.mailbox.serial();
                    let track = Track { queue: half.queue, serial, sink };
                    stock.mailbox.notices.put(Notice::Track { channel, pairing, track });
                }
                _ => return Err(nonsense()),
            }
        }
        Ok(())
    }
}
