//! Making a list of runs.

use std::sync::Arc;

use ucs::span::Span;

use super::run_list::Shape;
use super::scattered::{Entries, Entry, Scattered, Series};
use super::{MAX_BLOCKS, Run, RunList, spares};

/// Where a run must start to continue the last one.
///
/// This is no `Option`: the compiler would compare its unset fields, which valgrind reports.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Next {
    owner: u64,
    position: usize,
}

impl Next {
    /// No run starts at the last address.
    const NOWHERE: Self = Self { owner: 0, position: usize::MAX };

    fn after(owner: u64, span: Span) -> Self {
        Self { owner, position: span.address + span.length }
    }
}

impl Default for Next {
    fn default() -> Self {
        Self::NOWHERE
    }
}

/// Appends runs to a list. A GPU waits while a long list is built, so the loops here are kept tight.
#[derive(Default)]
pub struct Builder {
    entries: Vec<Entry>,
    series: Vec<Series>,
    /// Where the entries came from, so that a list which grows run by run need not allocate each time.
    home: Option<Arc<Entries>>,
    next: Next,
    end: usize,
}

impl Builder {
    /// An empty list that expects about `count` runs.
    #[inline]
    pub fn with_capacity(count: usize) -> Self {
        Self::reopen(RunList::default(), count)
    }

    /// Goes on with `list`, expecting about `more` runs.
    #[inline]
    pub fn reopen(list: RunList, more: usize) -> Self {
        let (mut builder, end) = (Self::default(), list.len());
        let last = list.slice(end.saturating_sub(1)..end).next();
        match (list.single_run(), list.0) {
            (_, Shape::Many(Scattered { entries: mut home, series })) => {
                let entries = std::mem::take(&mut Arc::make_mut(&mut home).0);
                let next = last.filter(|_| series.last().is_some_and(|last| last.added == 0));
                let next = next.map_or(Next::NOWHERE, |last| Next::after(last.owner, last.span));
                builder = Self { entries, series, home: Some(home), next, end };
            }
            (Some(run), _) => builder.push(run.owner, run.span),
            (None, _) => {}
        }
        spares::reserve(&mut builder.entries, more);
        builder
    }

    /// Appends a run, merged with the last one if it continues it.
    #[inline(always)]
    pub fn push(&mut self, owner: u64, span: Span) {
        if span.length == 0 {
            return;
        }
        self.end += span.length;
        match self.entries.last_mut() {
            Some(last) if self.next == Next { owner, position: span.address } => {
                last.end = self.end
            }
            _ => self.entries.push(Entry { start: span.address, end: self.end }),
        }
        self.next = Next::after(owner, span);
        self.add_to_series(owner, span);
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
        let mut next = if self.next.owner == owner { self.next } else { Next::NOWHERE }.position;
        let (mut entries, mut end) = (std::mem::take(&mut self.entries), self.end);
        let (mut outcome, mut lowest, mut highest) = (Ok(()), usize::MAX, 0);
        for start in starts {
            if start > last || length > isize::MAX as usize - end {
                outcome = Err((start > last).then_some(start));
                break;
            }
            match entries.len() {
                _ if length == 0 => continue,
                count if start == next => entries[count - 1].end = end + length,
                ..MAX_BLOCKS => entries.push(Entry { start, end: end + length }),
                _ => {
                    outcome = Err(None);
                    break;
                }
            }
            (end, next) = (end + length, start + length);
            (lowest, highest) = (lowest.min(start), highest.max(start));
        }
        self.entries = entries;
        if end > self.end {
            (self.next, self.end) = (Next { owner, position: next }, end);
            self.add_to_series(owner, (lowest..highest + length).into());
        }
        outcome
    }

    /// Accounts for the latest runs, which lie within `hull`.
    #[inline(always)]
    fn add_to_series(&mut self, owner: u64, hull: Span) {
        let until = self.entries.len();
        match self.series.last_mut() {
            Some(last) if last.owner == owner && last.added == 0 => {
                let (old, new) = (last.hull.range(), hull.range());
                last.hull = (old.start.min(new.start)..old.end.max(new.end)).into();
                last.until = until;
            }
            _ => self.series.push(Series { owner, until, added: 0, hull }),
        }
    }

    /// The number of runs so far.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn finish(self) -> RunList {
        let Self { entries, series, home, .. } = self;
        match series[..] {
            [] => RunList::default(),
            [Series { owner, until: 1, hull, .. }] => RunList::single(owner, hull),
            _ => {
                let mut home = home.unwrap_or_default();
                Arc::make_mut(&mut home).0 = entries;
                RunList(Shape::Many(Scattered { entries: home, series }))
            }
        }
    }
}

impl RunList {
    /// These runs unmerged, in no more memory than their footprint says, or `None` if one is missing.
    pub(super) fn exactly(runs: impl ExactSizeIterator<Item = Option<Run>>) -> Option<Self> {
        let mut list = Builder { entries: Vec::with_capacity(runs.len()), ..Builder::default() };
        for run in runs {
            let Run { owner, span } = run?;
            list.push(owner, span);
            list.next = Next::NOWHERE;
        }
        list.series.shrink_to_fit();
        Some(list.finish())
    }
}

impl FromIterator<Run> for RunList {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let runs = runs.into_iter();
        let mut list = Builder::with_capacity(runs.size_hint().0);
        runs.for_each(|run| list.push(run.owner, run.span));
        list.finish()
    }
}
