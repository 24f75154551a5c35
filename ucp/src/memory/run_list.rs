//! A sequence of bytes that lies in scattered runs.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;
use uct::{Direction, Piece, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Result};

/// Non-empty runs, each at some position within an owner: an offset in a region, or an address in
/// an allocation. Its bytes are also its wire format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RunList(SmallVec<[Entry; 1]>);

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
struct Entry {
    owner: u64,
    start: usize,
    /// The length of the list up to and including this run, so that slicing is a binary search.
    end: usize,
}

/// One run, or the part of it that a slice covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub owner: u64,
    pub span: Span,
}

pub(crate) type Pieces = Vec<Piece>;

/// Appends runs to a list. A GPU waits while a long list is built, so this keeps the end of the list
/// at hand and the loop around it tight.
pub(crate) struct Builder {
    entries: Vec<Entry>,
    /// The owner and the position that would continue the last run.
    next: Option<(u64, usize)>,
    end: usize,
}

impl Builder {
    /// Appends a run, merged with the last one if it continues it.
    #[inline(always)]
    pub fn push(&mut self, owner: u64, span: Span) {
        if span.length == 0 {
            return;
        }
        self.end += span.length;
        match self.entries.last_mut() {
            Some(last) if self.next == Some((owner, span.address)) => last.end = self.end,
            _ => self.entries.push(Entry { owner, start: span.address, end: self.end }),
        }
        self.next = Some((owner, span.address + span.length));
    }

    /// The number of bytes, and of runs.
    #[inline]
    pub fn extent(&self) -> (usize, usize) {
        (self.end, self.entries.len())
    }

    pub fn finish(self) -> RunList {
        RunList(SmallVec::from_vec(self.entries))
    }
}

impl RunList {
    #[inline]
    pub fn single(owner: u64, span: Span) -> Self {
        let entry = Entry { owner, start: span.address, end: span.length };
        Self(SmallVec::from_buf_and_len([entry], usize::from(span.length > 0)))
    }

    /// Goes on with this list, expecting about `more` runs.
    #[inline]
    pub fn reopen(self, more: usize) -> Builder {
        let end = self.len();
        let next = self
            .slice(end.saturating_sub(1)..end)
            .next()
            .map(|last| (last.owner, last.span.address + 1));
        let mut entries = self.0.into_vec();
        entries.reserve(more);
        Builder { entries, next, end }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| last.end)
    }

    /// The number of runs.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The run, if there is exactly one.
    #[inline]
    pub fn single_run(&self) -> Option<Run> {
        let &[Entry { owner, start, end }] = self.0.as_slice() else { return None };
        Some(Run { owner, span: Span { address: start, length: end } })
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Run> + '_ {
        self.slice(0..self.len())
    }

    /// The runs that hold the bytes in `range`, cut to fit.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> impl ExactSizeIterator<Item = Run> + '_ {
        let first = self.0.partition_point(|entry| entry.end <= range.start);
        let mut begin = first.checked_sub(1).map_or(0, |previous| self.0[previous].end);
        let last = self.0.partition_point(|entry| entry.end < range.end);
        let entries =
            if range.is_empty() { &[] } else { &self.0[first..self.0.len().min(last + 1)] };
        entries.iter().map(move |entry| {
            let (from, to) = (begin.max(range.start), entry.end.min(range.end));
            let address = entry.start + (from - begin);
            begin = entry.end;
            Run { owner: entry.owner, span: Span { address, length: to - from } }
        })
    }

    #[inline]
    pub fn spans(&self, range: Range<usize>) -> impl Iterator<Item = Span> + '_ {
        self.slice(range).map(|run| run.span)
    }

    /// Turns offsets in owners into the runs behind them. `lookup` gives an owner's own list.
    pub fn resolve<'a>(&self, mut lookup: impl FnMut(u64) -> Result<&'a Self>) -> Result<Self> {
        let mut resolved = Self::default().reopen(self.count());
        let mut last: Option<(u64, &Self)> = None;
        for Run { owner, span } in self.iter() {
            let inner = match last {
                Some((known, inner)) if known == owner => inner,
                _ => last.insert((owner, lookup(owner)?)).1,
            };
            let offsets = super::bounded(span.address, span.length, inner.len(), "region")?;
            match inner.single_run() {
                Some(whole) => resolved.push(
                    whole.owner,
                    Span { address: whole.span.address + offsets.start, ..span },
                ),
                None => inner.slice(offsets).for_each(|run| resolved.push(run.owner, run.span)),
            }
        }
        Ok(resolved.finish())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Reads a peer's list. Its runs are then non-empty and no sum overflows; whether they lie
    /// within their owners is still to be checked.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut entries = SmallVec::with_capacity(bytes.len() / size_of::<Entry>());
        let mut begin = 0;
        for chunk in bytes.chunks(size_of::<Entry>()) {
            let entry = Entry::read_from_bytes(chunk)
                .ok()
                .filter(|entry| {
                    entry.end > begin && entry.start.checked_add(entry.end - begin).is_some()
                })
                .ok_or_else(|| Error::violation("a malformed list of blocks"))?;
            begin = entry.end;
            entries.push(entry);
        }
        Ok(Self(entries))
    }
}

impl FromIterator<Run> for RunList {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut list = Self::default().reopen(0);
        runs.into_iter().for_each(|run| list.push(run.owner, run.span));
        list.finish()
    }
}

/// Cuts two sequences of non-empty spans at each other's seams, until either ends.
#[inline]
pub(crate) fn pair(
    mut destinations: impl Iterator<Item = Span>,
    mut sources: impl Iterator<Item = Span>,
) -> Pieces {
    let most = |hint: (usize, Option<usize>)| hint.1.unwrap_or(0);
    let mut pieces =
        Pieces::with_capacity(most(destinations.size_hint()).max(most(sources.size_hint())));
    let (mut destination, mut source) = (destinations.next(), sources.next());
    while let (Some(to), Some(from)) = (destination, source) {
        let length = to.length.min(from.length);
        pieces.push(piece(to, from, length));
        destination = rest(to, length).or_else(|| destinations.next());
        source = rest(from, length).or_else(|| sources.next());
    }
    pieces
}

/// Pairs local with remote runs, for a put or a get, in groups by their two owners.
pub(crate) fn pair_by_owners(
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
            prop_assert_eq!(addresses(first.spans(range.clone())), &model[range]);
            prop_assert_eq!(&RunList::from_bytes(first.as_bytes()).unwrap(), &first);

            let moved: Vec<(usize, usize)> = pair(first.spans(0..first.len()), second.spans(0..second.len()))
                .iter()
                .flat_map(|piece| (0..piece.length).map(|at| ((piece.destination + at) as usize, (piece.source + at) as usize)))
                .collect();
            prop_assert_eq!(moved, model.into_iter().zip(addresses(second.spans(0..second.len()))).collect::<Vec<_>>());
        }

        #[test]
        fn any_list_that_is_accepted_adds_up(words in prop::collection::vec(prop_oneof![0..9u64, any::<u64>()], 0..10)) {
            if let Ok(list) = RunList::from_bytes(words.as_bytes()) {
                prop_assert_eq!(list.iter().map(|run| run.span.range().len()).sum::<usize>(), list.len());
            }
        }
    }
}
