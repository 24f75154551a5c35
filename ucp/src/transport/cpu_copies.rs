//! The copies that this side's CPU makes, by `memcpy` or by a transport's put and get.
//!
//! Long ones go in slices, so that no call takes long. Short ones that are due together share a call
//! of the transport, which for `cma` is a system call that takes as long as copying some 16 KiB.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;
use ucs::error::{Error, Result};
use uct::{Direction, Piece};

use super::{Owned, Route};
use crate::memory::{Allocation, Pieces};

/// The bytes that one core copies in well under a millisecond.
pub(crate) const SLICE: usize = 2 << 20;

/// A slice of a put or get, which is several times slower than `memcpy`.
const TRANSPORT_SLICE: usize = SLICE / 4;
/// However short a piece is, it counts for this many bytes.
const LEAST_WEIGHT: usize = 1 << 10;

/// With this many bytes a batch is full, so that the peer hears of them early.
const FULL_BATCH: usize = 256 << 10;

pub(crate) struct CpuCopy<N> {
    /// The connection and the way of a put or get, or `None` for a `memcpy`.
    via: Option<(Route, Direction)>,
    pieces: Pieces,
    /// The first piece that has bytes left, and the weight of all that is left.
    cursor: usize,
    weight: usize,
    is_sliced: bool,
    /// Whether it has been in a batch that failed, and must learn whether the fault was its own.
    is_suspect: bool,
    /// The length of the longer of the two buffers.
    whole: usize,
    /// The mappings that the pieces lie in.
    _memory: SmallVec<[Arc<Allocation>; 2]>,
    next: N,
}

fn weight(piece: &Piece) -> usize {
    (piece.length as usize).max(LEAST_WEIGHT)
}

impl<N> CpuCopy<N> {
    /// # Safety
    /// Both sides of each piece are host memory that `memory` or `next` keeps alive, and no
    /// reference to a destination exists until `next` comes back.
    #[inline]
    pub unsafe fn local(
        pieces: Pieces,
        whole: usize,
        memory: SmallVec<[Arc<Allocation>; 2]>,
        next: N,
    ) -> Self {
        let weight = pieces.iter().map(weight).sum();
        // A piece that overlaps itself must be moved in one go.
        let overlaps = |piece: &Piece| piece.destination.abs_diff(piece.source) < piece.length;
        let is_sliced = weight > SLICE && !pieces.iter().any(overlaps);
        let (via, cursor, is_suspect) = (None, 0, false);
        Self { via, pieces, cursor, weight, is_sliced, is_suspect, whole, _memory: memory, next }
    }

    /// # Safety
    /// `next` keeps the local side of each piece valid, and the peer has offered the other.
    #[inline]
    pub unsafe fn remote(route: Route, direction: Direction, pieces: Pieces, next: N) -> Self {
        // SAFETY: the pieces go to the transport, and not to `memcpy`.
        let copy = unsafe { Self::local(pieces, 0, SmallVec::new(), next) };
        Self { via: Some((route, direction)), is_sliced: copy.weight > SLICE, ..copy }
    }

    /// Cuts off the next pieces, which weigh about `most`.
    fn cut(&mut self, most: usize) -> Pieces {
        let (mut slice, mut room) = (Pieces::new(), most);
        while let Some(piece) = self.pieces.get_mut(self.cursor).filter(|_| room > 0) {
            let part = Piece { length: piece.length.min(room as u64), ..*piece };
            piece.destination += part.length;
            piece.source += part.length;
            piece.length -= part.length;
            self.cursor += usize::from(piece.length == 0);
            room = room.saturating_sub(weight(&part));
            slice.push(part);
        }
        slice
    }
}

/// What one call copies.
pub(super) struct Batch<N> {
    pub via: Option<(Route, Direction)>,
    pub pieces: Pieces,
    pub whole: usize,
    members: SmallVec<[CpuCopy<N>; 1]>,
}

impl<N> Batch<N> {
    /// Gives up on its copies, however far they have got.
    pub fn abandon(self) -> impl Iterator<Item = N> {
        self.members.into_iter().map(|copy| copy.next)
    }
}

pub(super) struct CpuQueue<N> {
    short: VecDeque<CpuCopy<N>>,
    /// A queue for each peer that has any. Peers take turns, and each one's copies are finished in order.
    long: VecDeque<VecDeque<CpuCopy<N>>>,
}

impl<N> Default for CpuQueue<N> {
    fn default() -> Self {
        Self { short: VecDeque::new(), long: VecDeque::new() }
    }
}

impl<N: Owned> CpuQueue<N> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.short.is_empty() && self.long.is_empty()
    }

    #[inline]
    pub fn push(&mut self, copy: CpuCopy<N>) {
        if copy.is_sliced { self.queue_of(&copy.next) } else { &mut self.short }.push_back(copy);
    }

    /// The long copies for the same peer as `next`. If there are none yet, that peer's turn comes last.
    fn queue_of(&mut self, next: &N) -> &mut VecDeque<CpuCopy<N>> {
        let is_its = |queue: &VecDeque<CpuCopy<N>>| queue[0].next.is_for_same_peer(next);
        let index = self.long.iter().rposition(is_its).unwrap_or_else(|| {
            self.long.push_back(VecDeque::new());
            self.long.len() - 1
        });
        &mut self.long[index]
    }

    /// The oldest short copy, and those after it that can share its call. Their weight is taken from
    /// `budget`.
    #[inline]
    pub fn next_short(&mut self, budget: &mut usize) -> Option<Batch<N>> {
        let first = self.short.pop_front_if(|_| *budget > 0)?;
        let (via, whole, mut weight) = (first.via, first.whole, first.weight);
        let can_share = via.is_some() && !first.is_suspect;
        let mut batch =
            Batch { via, pieces: Pieces::new(), whole, members: SmallVec::from_buf([first]) };
        while let Some(next) = self.short.pop_front_if(|next| {
            can_share && next.via == via && !next.is_suspect && weight + next.weight <= FULL_BATCH
        }) {
            weight += next.weight;
            batch.members.push(next);
        }
        match &mut batch.members[..] {
            [only] => batch.pieces = std::mem::take(&mut only.pieces),
            all => all.iter().for_each(|member| batch.pieces.extend_from_slice(&member.pieces)),
        }
        *budget = budget.saturating_sub(weight);
        Some(batch)
    }

    /// The next slice of the oldest long copy of the peer whose turn it is. A `memcpy` has `threads` to share it.
    pub fn next_slice(&mut self, threads: usize) -> Option<Batch<N>> {
        let mut queue = self.long.pop_front()?;
        let mut copy = queue.pop_front()?;
        self.long.extend(Some(queue).filter(|queue| !queue.is_empty()));
        let pieces = copy.cut(if copy.via.is_none() { SLICE * threads } else { TRANSPORT_SLICE });
        Some(Batch {
            via: copy.via,
            pieces,
            whole: copy.whole,
            members: SmallVec::from_buf([copy]),
        })
    }

    /// Takes back a batch that has been copied, and reports the copies that have thereby ended.
    #[inline]
    pub fn conclude(
        &mut self,
        batch: Batch<N>,
        result: Result<()>,

        mut report: impl FnMut(N, Result<()>),
    ) {
        let is_shared = batch.members.len() > 1;
        for copy in batch.members {
            match &result {
                Err(_) if is_shared => self.short.push_back(CpuCopy { is_suspect: true, ..copy }),
                Ok(()) if copy.is_sliced && copy.cursor < copy.pieces.len() => {
                    self.queue_of(&copy.next).push_front(copy)
                }
                _ => report(copy.next, result.clone()),
            }
        }
    }

    /// Ends the copies that are `unwanted`, however far they have got.
    pub fn cancel(
        &mut self,
        unwanted: impl Fn(&N) -> bool,
        error: &Error,
        mut report: impl FnMut(N, Result<()>),
    ) {
        for queue in self.long.iter_mut().chain([&mut self.short]) {
            for copy in std::mem::take(queue) {
                match unwanted(&copy.next) {
                    true => report(copy.next, Err(error.clone())),
                    false => queue.push_back(copy),
                }
            }
        }
        self.long.retain(|queue| !queue.is_empty());
    }
}
