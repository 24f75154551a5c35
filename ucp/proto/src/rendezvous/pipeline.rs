//! The sender's half of the protocols that offer a message in pieces. Each is copied into a buffer or
//! registered where it lies, and is handed on while the next are being prepared.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Rtr;
use crate::select::Protocol;
use crate::{Error, Result};

/// The staging buffers that one peer can hold up.
pub const PIPELINE_DEPTH: usize = 8;

/// A shorter piece would cost more to start than it gains in overlap.
const SHORTEST_PIECE: usize = 512 << 10;

/// The same for registering.
pub const SHORTEST_REGISTERED_PIECE: usize = 2 << 20;
const LONGEST_REGISTERED_PIECE: usize = 16 << 20;

/// The length of the pieces in which `length` bytes are best registered.
pub fn registered_piece(length: usize) -> usize {
    length
        .div_ceil(PIPELINE_DEPTH)
        .next_multiple_of(4096)
        .clamp(SHORTEST_REGISTERED_PIECE, LONGEST_REGISTERED_PIECE)
}

/// The next piece to copy into a buffer.
pub struct Fill<'a, L> {
    pub number: u64,
    pub source: &'a L,
    pub range: Range<usize>,
}

/// A piece whose turn it is to be handed on, or whose copy has failed.
#[derive(Debug)]
pub struct Ready {
    pub number: u64,
    pub receive: u64,
    pub protocol: Protocol,
    pub length: usize,
    /// Absent while it is being copied.
    pub outcome: Option<Result<()>>,
}

/// One connection's staged sources `L`, served in order through buffers `B`.
pub struct Pipeline<L, B> {
    sources: VecDeque<(L, Rtr)>,
    /// Oldest first. Copies may end in any order, but the receiver needs the pieces in order.
    filling: VecDeque<Ready>,
    /// The buffers that are filled and not yet free, and whether the peer is to give each back.
    filled: FxHashMap<u64, (B, bool)>,
    in_use: usize,
    next_number: u64,
}

impl<L, B> Default for Pipeline<L, B> {
    fn default() -> Self {
        let (sources, filling, filled) = Default::default();
        Self { sources, filling, filled, in_use: 0, next_number: 0 }
    }
}

impl<L, B> Pipeline<L, B> {
    /// The sources that are not fully staged.
    pub fn waiting(&self) -> usize {
        self.sources.len()
    }

    /// Queues what `rtr` asks of `source`, for buffers of `buffer_size`.
    pub fn push(&mut self, source: L, mut rtr: Rtr, buffer_size: usize) {
        let share = rtr.range.len().div_ceil(PIPELINE_DEPTH).next_multiple_of(4096);
        rtr.piece = share.max(SHORTEST_PIECE).min(rtr.piece).min(buffer_size);
        self.sources.push_back((source, rtr));
    }

    /// Queues what `rtr` asks of `source`, which is to be registered where it lies.
    pub fn push_in_place(&mut self, source: L, mut rtr: Rtr) {
        rtr.piece = rtr.piece.min(registered_piece(rtr.range.len()));
        self.sources.push_back((source, rtr));
    }

    /// The source that is to get a buffer now, if one is allowed.
    pub fn peek(&self) -> Option<&L> {
        self.sources.front().filter(|_| self.in_use < PIPELINE_DEPTH).map(|(source, _)| source)
    }

    /// Starts the next piece of that source. The result goes to [`Pipeline::on_filled`].
    pub fn fill(&mut self) -> Option<Fill<'_, L>> {
        let (source, rtr) = self.sources.front_mut()?;
        let (start, length) = (rtr.range.start, rtr.piece.min(rtr.range.len()));
        let Rtr { receive, protocol, .. } = *rtr;
        let number = self.next_number;
        rtr.range.start += length;
        self.next_number += 1;
        self.in_use += 1;
        self.filling.push_back(Ready { number, receive, protocol, length, outcome: None });
        Some(Fill { number, source, range: start..start + length })
    }

    /// Takes out the first source if all its pieces have been started.
    pub fn pop_finished(&mut self) -> Option<L> {
        self.sources.pop_front_if(|(_, rtr)| rtr.range.is_empty()).map(|(source, _)| source)
    }

    /// Takes out the first source, for which there is no buffer, with the receiver's name for it.
    pub fn pop_failed(&mut self) -> Option<(L, u64)> {
        self.sources.pop_front().map(|(source, rtr)| (source, rtr.receive))
    }

    pub fn on_filled(&mut self, number: u64, buffer: B, result: Result<()>) {
        self.filled.insert(number, (buffer, false));
        if let Some(piece) = self.filling.iter_mut().find(|piece| piece.number == number) {
            piece.outcome = Some(result);
        }
    }

    /// The next piece to hand on, with its buffer. That is in use until it is [freed](Pipeline::free).
    pub fn pop_ready(&mut self) -> Option<(Ready, &B)> {
        let piece = self.filling.pop_front_if(|piece| piece.outcome.is_some())?;
        let (buffer, _) = self.filled.get(&piece.number)?;
        Some((piece, buffer))
    }

    /// Notes that the peer reads a buffer by itself, and will give it back.
    pub fn lend(&mut self, number: u64) {
        self.filled.entry(number).and_modify(|(_, is_lent)| *is_lent = true);
    }

    /// Takes back a buffer that the peer has read.
    pub fn on_unstaged(&mut self, number: u64) -> Result<B> {
        let is_lent = matches!(self.filled.get(&number), Some((_, true)));
        let buffer = if is_lent { self.free(number) } else { None };
        buffer.ok_or_else(|| Error::violation("it freed a staging buffer that it did not hold"))
    }

    pub fn free(&mut self, number: u64) -> Option<B> {
        self.filled.remove(&number).map(|(buffer, _)| buffer).inspect(|_| self.in_use -= 1)
    }

    /// The sources that are not fully staged, and the buffers that may still be read.
    pub fn close(self) -> (impl Iterator<Item = L>, Vec<B>) {
        let buffers = self.filled.into_values().map(|(buffer, _)| buffer).collect();
        (self.sources.into_iter().map(|(source, _)| source), buffers)
    }
}
