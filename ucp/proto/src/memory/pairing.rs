//! Cutting the two sides of a transfer into the pieces that are copied.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use ucs::span::{Direction, Piece, Span};

use super::run_list::Run;

/// Long lists are built as vectors, which is faster.
pub type Pieces = SmallVec<[Piece; 1]>;

/// Cuts two sequences of non-empty spans at each other's seams, until either ends.
#[inline]
pub fn pair(
    mut destinations: impl Iterator<Item = Span>,
    mut sources: impl Iterator<Item = Span>,
) -> Pieces {
    let most = |hint: (usize, Option<usize>)| hint.1.unwrap_or(0);
    let mut pieces =
        Vec::with_capacity(most(destinations.size_hint()).max(most(sources.size_hint())));
    let (mut destination, mut source) = (destinations.next(), sources.next());
    while let (Some(to), Some(from)) = (destination, source) {
        let length = to.length.min(from.length);
        pieces.push(piece(to, from, length));
        destination = rest(to, length).or_else(|| destinations.next());
        source = rest(from, length).or_else(|| sources.next());
    }
    Pieces::from_vec(pieces)
}

/// Pairs local with remote runs, for a put or a get, in groups by their two owners.
pub fn pair_by_owners(
    mut local: impl Iterator<Item = Run>,
    mut remote: impl Iterator<Item = Run>,
    direction: Direction,
) -> BTreeMap<(u64, u64), Pieces> {
    let mut groups: BTreeMap<(u64, u64), Pieces> = BTreeMap::new();
    let (mut next_here, mut next_there) = (local.next(), remote.next());
    while let (Some(here), Some(there)) = (next_here, next_there) {
        let (to, from) = if direction == Direction::Put {
            (there.span, here.span)
        } else {
            (here.span, there.span)
        };
        let length = to.length.min(from.length);
        groups.entry((here.owner, there.owner)).or_default().push(piece(to, from, length));
        next_here =
            rest(here.span, length).map(|span| Run { span, ..here }).or_else(|| local.next());
        next_there =
            rest(there.span, length).map(|span| Run { span, ..there }).or_else(|| remote.next());
    }
    groups
}

#[inline]
fn piece(to: Span, from: Span, length: usize) -> Piece {
    Piece { destination: to.address as u64, source: from.address as u64, length: length as u64 }
}

/// What is left of `span` after `length` bytes, if anything is.
#[inline]
fn rest(span: Span, length: usize) -> Option<Span> {
    (span.length > length)
        .then(|| Span { address: span.address + length, length: span.length - length })
}
