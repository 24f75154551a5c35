//! What joins the mock transports of one thread. Nothing that is sent arrives until it is passed on.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use uct::Token;

use crate::clock::FROZEN;

/// A message, or the header of a bulk payload of some length.
#[derive(Clone)]
pub struct Packet {
    pub bytes: Vec<u8>,
    pub bulk: Option<usize>,
}

#[cfg(test)]
impl Packet {
    pub fn is(&self, kind: ucp_proto::wire::Kind) -> bool {
        self.bytes[0] == kind as u8
    }
}

/// One end of a connection, whose id is its index. Ends `2n` and `2n + 1` belong together.
#[derive(Default)]
pub struct End {
    pub interface: u8,
    pub sent: VecDeque<Packet>,
    pub arrived: VecDeque<Packet>,
    /// The operations that are to complete at the next progress call.
    pub pending: Vec<Token>,
    pub reported: bool,
    /// Whether its interface has had its last event, or wants none.
    pub ended: bool,
    /// Whether its interface is to be told of its end, after what has arrived.
    pub cut: bool,
}

/// How the transports answer the calls that move bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Prompt,
    Late,
    /// As a connection is whose peer does not read.
    Busy,
    /// Messages go, and the rest fails.
    Failing,
}

#[derive(Default)]
pub struct Network {
    pub ends: Vec<End>,
    pub interfaces: u8,
    pub mood: Mood,
}

thread_local! {
    pub static NETWORK: RefCell<Network> = RefCell::default();
    /// Runs in the middle of each send, as another thread could.
    pub static DURING_SEND: RefCell<Option<Box<dyn FnMut()>>> = RefCell::default();
}

/// Moves the clock on.
pub fn pass(milliseconds: u64) {
    FROZEN.set(Some(FROZEN.get().unwrap_or_default() + Duration::from_millis(milliseconds)));
}

impl Network {
    /// Has the oldest packet that `end` has sent arrive, or else its hanging up. Gives the packet.
    pub fn pass_on(&mut self, end: usize) -> Option<Packet> {
        let packet = self.ends[end].sent.pop_front();
        self.ends[end ^ 1].cut |= packet.is_none() && self.ends[end].ended;
        self.ends[end ^ 1].arrived.extend(packet.clone());
        packet
    }

    /// The ends of the connections that are open, with the lower interface's first.
    pub fn open_ends(&self) -> Vec<usize> {
        let is_open = |&end: &usize| !self.ends[end].ended && !self.ends[end ^ 1].ended;
        let mut open: Vec<usize> = (0..self.ends.len()).filter(is_open).collect();
        open.sort_by_key(|&end| self.ends[end].interface);
        open
    }
}
