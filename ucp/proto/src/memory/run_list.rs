//! A sequence of bytes that lies in scattered runs.

use std::ops::Range;

use smallvec::SmallVec;
use ucs::span::{Piece, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pairing::pair;
use super::scattered::{Entry, Scattered};
use super::{Builder, Pieces};
use crate::{Error, Result};

/// Non-empty runs, each at some position within an owner: an offset in a region, or an address in
/// an allocation.
#[derive(Clone, Debug)]
pub struct RunList(pub(super) Shape);

#[derive(Clone, Debug)]
pub(super) enum Shape {
    /// One run with its owner, or none if it ends at 0.
    One(u64, Entry),
    Many(Scattered),
}

/// One run, or the part of it that a slice covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub owner: u64,
    pub span: Span,
}

/// A run as it is sent to a peer.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
pub struct EncodedRun {
    owner: u64,
    start: usize,
    length: usize,
}

/// Where the runs of one owner go: `length` positions from `from` on become those from `to` on.
#[derive(Clone, Copy)]
pub struct Shift {
    pub owner: u64,
    pub from: usize,
    pub to: usize,
    pub length: usize,
}

impl Shift {
    /// Where `span` goes, if it is within bounds.
    #[inline(always)]
    pub(super) fn apply(&self, span: Span) -> Option<Run> {
        let offset = span.address.wrapping_sub(self.from);
        let moved = Span { address: offset.wrapping_add(self.to), ..span };
        (offset <= self.length && span.length <= self.length - offset)
            .then_some(Run { owner: self.owner, span: moved })
    }
}

impl Default for RunList {
    #[inline]
    fn default() -> Self {
        Self::single(0, Span::default())
    }
}

impl RunList {
    #[inline]
    pub fn single(owner: u64, span: Span) -> Self {
        Self(Shape::One(owner, Entry { start: span.address, end: span.length }))
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        match &self.0 {
            Shape::One(_, entry) => &std::slice::from_ref(entry)[..usize::from(entry.end > 0)],
            Shape::Many(many) => &many.entries.0,
        }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Shape::One(_, entry) => entry.end,
            Shape::Many(many) => many.entries.0.last().map_or(0, |last| last.end),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of runs.
    pub fn count(&self) -> usize {
        self.entries().len()
    }

    /// About how many bytes it takes. A peer that is sent it needs no more.
    #[inline]
    pub fn footprint(&self) -> usize {
        match &self.0 {
            Shape::One(..) => 0,
            Shape::Many(many) => size_of_val(self.entries()) + size_of_val(&many.series[..]),
        }
    }

    /// The run, if there is exactly one.
    #[inline]
    pub fn single_run(&self) -> Option<Run> {
        let Shape::One(owner, Entry { start, end: length @ 1.. }) = self.0 else { return None };
        Some(Run { owner, span: Span { address: start, length } })
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Run> + '_ {
        self.slice(0..self.len())
    }

    /// The runs that hold the bytes in `range`, cut to fit.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Run> + '_ {
        let all = self.entries();
        let first = all.partition_point(|entry| entry.end <= range.start);
        let mut begin = first.checked_sub(1).map_or(0, |previous| all[previous].end);
        let last = all.partition_point(|entry| entry.end < range.end);
        let entries = if range.is_empty() { &[] } else { &all[first..all.len().min(last + 1)] };
        let (mut owner, mut series) = match &self.0 {
            Shape::One(owner, _) => (*owner, [].iter()),
            Shape::Many(Scattered { series, .. }) => {
                (0, series[series.partition_point(|series| series.until <= first)..].iter())
            }
        };
        let (mut until, mut added) = (0, 0);
        entries.iter().enumerate().map(move |(index, entry)| {
            if first + index >= until
                && let Some(next) = series.next()
            {
                (owner, until, added) = (next.owner, next.until, next.added);
            }
            let (from, to) = (begin.max(range.start), entry.end.min(range.end));
            let address = entry.start.wrapping_add(added) + (from - begin);
            begin = entry.end;
            Run { owner, span: Span { address, length: to - from } }
        })
    }

    #[inline]
    pub fn spans(&self, range: Range<usize>) -> impl Iterator<Item = Span> + '_ {
        self.slice(range).map(|run| run.span)
    }

    /// The list of the bytes in `range`.
    #[inline]
    pub fn part(&self, range: Range<usize>) -> Self {
        match self.single_run() {
            Some(Run { owner, span }) => {
                let length = range.end.min(span.length).saturating_sub(range.start);
                Self::single(owner, Span { address: span.address + range.start, length })
            }
            None if range == (0..self.len()) => self.clone(),
            None => self.slice(range).collect(),
        }
    }

    /// The bytes in `range`, with each run moved as `lookup` says for its owner. It gives `None` if
    /// `lookup` does, or if a run leaves its owner's bounds.
    #[inline]
    pub fn shifted(
        &self,
        range: Range<usize>,
        mut lookup: impl FnMut(u64) -> Result<Option<Shift>>,
    ) -> Result<Option<Self>> {
        let mut part = self.part(range);
        if let Some(Run { owner, span }) = part.single_run() {
            let moved = lookup(owner)?.and_then(|shift| shift.apply(span));
            return Ok(moved.map(|run| Self::single(run.owner, run.span)));
        }
        let fits = match &mut part.0 {
            Shape::One(..) => true,
            Shape::Many(many) => many.shift(lookup)?,
        };
        Ok(fits.then_some(part))
    }

    /// The pieces that copy `length` bytes from an offset in `source` to an offset in this list.
    #[inline]
    pub fn pieces_from(&self, to: usize, (source, from): (&Self, usize), length: usize) -> Pieces {
        if let (Some(here), Some(there)) = (self.single_run(), source.single_run())
            && length > 0
            && to + length <= here.span.length
            && from + length <= there.span.length
        {
            let (destination, source) = (here.span.address + to, there.span.address + from);
            let [destination, source, length] = [destination, source, length].map(|it| it as u64);
            return Pieces::from_buf([Piece { destination, source, length }]);
        }
        if let (Shape::Many(here), Shape::Many(there)) = (&self.0, &source.0)
            && (self.len(), source.len()) == (length, length)
            && let Some(pieces) = here.pair_alike(there)
        {
            return Pieces::from_vec(pieces);
        }
        pair(self.spans(to..to + length), source.spans(from..from + length))
    }

    /// Turns offsets in owners into the runs behind them. `lookup` gives an owner's own list.
    pub fn resolve<'a>(&self, mut lookup: impl FnMut(u64) -> Result<&'a Self>) -> Result<Self> {
        let shift =
            |Run { owner, span }| Shift { owner, from: 0, to: span.address, length: span.length };
        let whole = |owner| Ok(lookup(owner)?.single_run().map(shift));
        if let Some(shifted) = self.shifted(0..self.len(), whole)? {
            return Ok(shifted);
        }
        // Some owner lies in several runs, or some run is out of bounds.
        let mut resolved = Builder::with_capacity(self.count());
        let mut last: Option<(u64, &Self)> = None;
        for Run { owner, span } in self.iter() {
            let inner = match last {
                Some((known, inner)) if known == owner => inner,
                _ => last.insert((owner, lookup(owner)?)).1,
            };
            let offsets = super::bounded(span.address, span.length, inner.len(), "region")?;
            inner.slice(offsets).for_each(|run| resolved.push(run.owner, run.span));
        }
        Ok(resolved.finish())
    }

    /// The runs, whose bytes are the list's wire format.
    #[inline]
    pub fn encode(&self) -> SmallVec<[EncodedRun; 1]> {
        let encode =
            |Run { owner, span }| EncodedRun { owner, start: span.address, length: span.length };
        match self.single_run() {
            Some(run) => SmallVec::from_buf([encode(run)]),
            None => SmallVec::from_vec(self.iter().map(encode).collect()),
        }
    }

    /// Reads a peer's list. Its runs are then non-empty and no sum overflows; whether they lie
    /// within their owners is still to be checked.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut total = 0_usize;
        let mut read = |chunk| {
            let EncodedRun { owner, start, length } = EncodedRun::read_from_bytes(chunk).ok()?;
            total = total.checked_add(length).filter(|_| length > 0)?;
            start.checked_add(length).map(|_| Run { owner, span: Span { address: start, length } })
        };
        let list = match bytes.len() == size_of::<EncodedRun>() {
            true => read(bytes).map(|run| Self::single(run.owner, run.span)),
            false => Self::exactly(bytes.chunks(size_of::<EncodedRun>()).map(read)),
        };
        list.ok_or_else(|| Error::violation("a malformed list of blocks"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn addresses(spans: impl Iterator<Item = Span>) -> Vec<usize> {
        spans.flat_map(Span::range).collect()
    }

    fn list(runs: &[(u64, usize, usize)]) -> RunList {
        runs.iter()
            .map(|&(owner, address, length)| Run { owner, span: Span { address, length } })
            .collect()
    }

    #[test]
    fn neighbours_merge_only_within_one_owner() {
        assert_eq!(
            list(&[(1, 0, 4), (1, 4, 4), (1, 8, 0), (1, 8, 2), (2, 10, 2), (2, 12, 1), (2, 0, 1)])
                .count(),
            3
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn slices_and_pairs_agree_with_a_list_of_addresses(
            first in prop::collection::vec((0..2u64, 0..20usize, 0..6usize), 0..12),
            second in prop::collection::vec((0..2u64, 0..20usize, 0..6usize), 0..12),
            cut in (0..40usize, 0..40usize),
        ) {
            let model: Vec<usize> = first.iter().flat_map(|&(_, address, length)| address..address + length).collect();
            let (first, second) = (list(&first), list(&second));
            let range = cut.0.min(cut.1).min(model.len())..cut.0.max(cut.1).min(model.len());
            prop_assert_eq!(addresses(first.spans(range.clone())), &model[range.clone()]);
            prop_assert_eq!(addresses(first.part(range.clone()).iter().map(|run| run.span)), &model[range.clone()]);
            let shift = |owner| Ok(Some(Shift { owner, from: 2, to: 102, length: 20 }));
            let shifted = first.shifted(range.clone(), shift).unwrap().map(|list| addresses(list.spans(0..list.len())));
            prop_assert_eq!(shifted, model[range].iter().map(|at| (2..22).contains(at).then_some(at + 100)).collect());
            prop_assert!(RunList::from_bytes(first.encode().as_bytes()).unwrap().iter().eq(first.iter()));

            let moved: Vec<(usize, usize)> = pair(first.spans(0..first.len()), second.spans(0..second.len()))
                .iter()
                .flat_map(|piece| (0..piece.length).map(|at| ((piece.destination + at) as usize, (piece.source + at) as usize)))
                .collect();
            prop_assert_eq!(moved, model.into_iter().zip(addresses(second.spans(0..second.len()))).collect::<Vec<_>>());
        }

        #[test]
        fn a_list_that_is_shifted_twice_pairs_and_grows_as_one_that_was_built_there(
            blocks in prop::collection::vec((0..3u64, 0..20usize, 0..2u64, 0..20usize, 1..4usize), 0..12),
            more in prop::collection::vec((0..3u64, 0..30usize, 0..6usize), 0..4),
        ) {
            let first = list(&blocks.iter().map(|it| (it.0, it.1, it.4)).collect::<Vec<_>>());
            let second = list(&blocks.iter().map(|it| (it.2, it.3, it.4)).collect::<Vec<_>>());
            let up = |owner| Ok(Some(Shift { owner: owner + 5, from: 0, to: 1000 * owner as usize, length: 23 }));
            let down = |owner| Ok(Some(Shift { owner: owner - 5, from: 1000 * (owner as usize - 5), to: 7, length: 23 }));
            let (all, before) = (0..first.len(), addresses(first.spans(0..first.len())));
            let moved = first.shifted(all.clone(), up).unwrap().unwrap().shifted(all.clone(), down).unwrap().unwrap();
            let built: RunList = first.iter().map(|run| Run { span: Span { address: run.span.address + 7, ..run.span }, ..run }).collect();
            prop_assert!(moved.iter().eq(built.iter()));
            for other in [&first, &second, &moved] {
                prop_assert_eq!(moved.pieces_from(0, (other, 0), all.end), pair(built.spans(all.clone()), other.spans(all.clone())));
            }

            let (mut grown, more) = (Builder::reopen(moved, 0), list(&more));
            more.iter().for_each(|run| grown.push(run.owner, run.span));
            let bytes = |run: Run| run.span.range().map(move |address| (run.owner, address));
            prop_assert!(grown.finish().iter().flat_map(bytes).eq(built.iter().chain(more.iter()).flat_map(bytes)));
            prop_assert_eq!(addresses(first.spans(all)), before);
        }

        #[test]
        fn pages_are_refused_by_a_shift_exactly_if_one_leaves_its_bounds(
            pushes in prop::collection::vec((0..2u64, 1..4usize, prop::collection::vec(0..12usize, 0..5)), 0..5),
            (from, length) in (0..3usize, 10..15usize),
        ) {
            let mut pages = RunList::default();
            for (owner, size, starts) in &pushes {
                let mut builder = Builder::reopen(pages, starts.len());
                builder.push_each(*owner, (*size, 11), starts.iter().copied()).unwrap();
                pages = builder.finish();
            }
            let runs: Vec<_> = pushes.iter().flat_map(|(owner, size, starts)| starts.iter().map(|&start| (*owner, start, *size))).collect();
            prop_assert!(pages.iter().eq(list(&runs).iter()));
            let shifted = pages.shifted(0..pages.len(), |owner| Ok(Some(Shift { owner, from, to: 50, length }))).unwrap();
            prop_assert_eq!(shifted.is_some(), runs.iter().all(|&(_, start, size)| start >= from && start + size <= from + length));
        }

        #[test]
        fn any_list_that_is_accepted_adds_up(words in prop::collection::vec(prop_oneof![0..9u64, any::<u64>()], 0..10)) {
            if let Ok(list) = RunList::from_bytes(words.as_bytes()) {
                prop_assert_eq!(list.iter().map(|run| run.span.range().len()).sum::<usize>(), list.len());
            }
        }
    }
}
