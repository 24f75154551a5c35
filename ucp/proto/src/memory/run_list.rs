//! A sequence of bytes that lies in scattered runs.

use std::ops::Range;

use smallvec::SmallVec;
use ucs::span::{Piece, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pairing::pair;
use super::{MAX_BLOCKS, Pieces, spares};
use crate::{Error, Result};

/// Non-empty runs, each at some position within an owner: an offset in a region, or an address in
/// an allocation. Its bytes are also its wire format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunList(SmallVec<[Entry; 1]>);

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub(super) struct Entry {
    owner: u64,
    start: usize,
    /// The length of the list up to and including this run, so that slicing is a binary search.
    end: usize,
}

/// One run, or the part of it that a slice covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub owner: u64,
    pub span: Span,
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
    #[inline(always)]
    fn holds(&self, start: usize, length: usize) -> bool {
        let offset = start.wrapping_sub(self.from);
        (offset <= self.length) & (length <= self.length.wrapping_sub(offset))
    }

    #[inline(always)]
    fn apply(&self, start: usize) -> usize {
        start.wrapping_sub(self.from).wrapping_add(self.to)
    }
}

/// Appends runs to a list. A GPU waits while a long list is built, so the loops here are kept tight.
pub struct Builder {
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

    /// Appends a run of `length` at each of `starts`. It stops at one that starts after `last`, and
    /// gives that start, or `None` at one that would make the list too long.
    #[inline(always)]
    pub fn push_each(
        &mut self,
        owner: u64,
        (length, last): (usize, usize),
        starts: impl Iterator<Item = usize>,
    ) -> Result<(), Option<usize>> {
        // No run starts at the last address, so that stands for none to continue.
        let mut next = self.next.filter(|next| next.0 == owner).map_or(usize::MAX, |next| next.1);
        let (mut entries, mut end) = (std::mem::take(&mut self.entries), self.end);
        let mut outcome = Ok(());
        for start in starts {
            if start > last || length > isize::MAX as usize - end {
                outcome = Err((start > last).then_some(start));
                break;
            }
            end += length;
            match entries.len() {
                _ if length == 0 => continue,
                count if start == next => entries[count - 1].end = end,
                ..MAX_BLOCKS => entries.push(Entry { owner, start, end }),
                _ => {
                    outcome = Err(None);
                    break;
                }
            }
            next = start + length;
        }
        let next = if end == self.end { self.next } else { Some((owner, next)) };
        *self = Self { entries, next, end };
        outcome
    }

    /// The number of runs so far.
    pub fn count(&self) -> usize {
        self.entries.len()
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
    pub fn reopen(mut self, more: usize) -> Builder {
        let end = self.len();
        let next = self
            .slice(end.saturating_sub(1)..end)
            .next()
            .map(|last| (last.owner, last.span.address + 1));
        let mut entries = std::mem::take(&mut self.0).into_vec();
        spares::reserve(&mut entries, more);
        Builder { entries, next, end }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| last.end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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

    /// The list of the bytes in `range`.
    #[inline]
    pub fn part(&self, range: Range<usize>) -> Self {
        if let Some(Run { owner, span }) = self.single_run() {
            let length = range.end.min(span.length).saturating_sub(range.start);
            return Self::single(owner, Span { address: span.address + range.start, length });
        }
        if range.len() == self.len() {
            return Self(SmallVec::from_slice(&self.0));
        }
        let mut end = 0;
        let entry = |Run { owner, span }| {
            end += span.length;
            Entry { owner, start: span.address, end }
        };
        Self(self.slice(range).map(entry).collect())
    }

    /// The bytes in `range`, with each run moved as `lookup` says for its owner. It gives `None` if
    /// `lookup` does, or if a run leaves its owner's bounds.
    #[inline]
    pub fn shifted(
        &self,
        range: Range<usize>,
        mut lookup: impl FnMut(u64) -> Result<Option<Shift>>,
    ) -> Result<Option<Self>> {
        let part = (range.len() != self.len()).then(|| self.part(range));
        let list = part.as_ref().unwrap_or(self);
        if let Some(Run { owner, span }) = list.single_run() {
            let shift = lookup(owner)?.filter(|shift| shift.holds(span.address, span.length));
            let moved = |shift: Shift| Span { address: shift.apply(span.address), ..span };
            return Ok(shift.map(|shift| Self::single(shift.owner, moved(shift))));
        }
        let (mut entries, mut begin) = (Vec::new(), 0);
        spares::reserve(&mut entries, list.count());
        for series in list.0.chunk_by(|first, second| first.owner == second.owner) {
            let Some(shift) = lookup(series[0].owner)? else {
                spares::keep(entries);
                return Ok(None);
            };
            let mut all_fit = true;
            entries.extend(series.iter().map(|&Entry { start, end, .. }| {
                all_fit &= shift.holds(start, end - std::mem::replace(&mut begin, end));
                Entry { owner: shift.owner, start: shift.apply(start), end }
            }));
            if !all_fit {
                return Ok(None);
            }
        }
        Ok(Some(Self(SmallVec::from_vec(entries))))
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
        let are_whole = self.len() == length && source.len() == length;
        let alike = are_whole.then(|| self.pair_alike(source)).flatten();
        alike
            .unwrap_or_else(|| pair(self.spans(to..to + length), source.spans(from..from + length)))
    }

    /// The pieces that copy all of `source` to this list, if the two are cut alike.
    #[inline]
    fn pair_alike(&self, source: &Self) -> Option<Pieces> {
        let (mut begin, mut differences) = (0, self.count() ^ source.count());
        let piece = |(to, from): (&Entry, &Entry)| {
            differences |= to.end ^ from.end;
            let length = (to.end - std::mem::replace(&mut begin, to.end)) as u64;
            Piece { destination: to.start as u64, source: from.start as u64, length }
        };
        let pieces = self.0.iter().zip(source.0.iter()).map(piece).collect();
        (differences == 0).then(|| Pieces::from_vec(pieces))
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
        let mut resolved = Self::default().reopen(self.count());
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

impl Drop for RunList {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() >= spares::SHORTEST {
            spares::keep(std::mem::take(&mut self.0).into_vec());
        }
    }
}

impl FromIterator<Run> for RunList {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut list = Self::default().reopen(0);
        runs.into_iter().for_each(|run| list.push(run.owner, run.span));
        list.finish()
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
            for other in [&first, &second] {
                let pieces = pair(first.spans(0..first.len()), other.spans(0..other.len()));
                prop_assert!(first.pair_alike(other).map_or(first != *other, |alike| alike == pieces));
            }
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
