//! How a list of several runs is stored.
//!
//! A GPU waits while a list goes from offsets in regions to a peer's addresses, and on to those of our
//! mappings. Each such step moves all the runs of one owner alike. So the entries are written once and
//! shared, and a step changes only the few [`Series`] that say how to read them.

use std::sync::Arc;

use ucs::span::{Piece, Span};

use super::{Shift, spares};
use crate::Result;

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub start: usize,
    /// The length of the list up to and including this run, so that slicing is a binary search.
    pub end: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entries(pub Vec<Entry>);

impl Drop for Entries {
    fn drop(&mut self) {
        spares::keep(std::mem::take(&mut self.0));
    }
}

/// Successive entries of one owner.
#[derive(Clone, Copy, Debug)]
pub(super) struct Series {
    pub owner: u64,
    /// The index that follows its last entry.
    pub until: usize,
    /// What to add, wrapping, to the start of each.
    pub added: usize,
    /// The least span that holds all its runs, so that one check of bounds serves for them all.
    pub hull: Span,
}

/// At least two runs. No series is empty.
#[derive(Clone, Debug)]
pub(super) struct Scattered {
    pub entries: Arc<Entries>,
    pub series: Vec<Series>,
}

impl Scattered {
    /// Moves each run as `lookup` says for its owner, and says whether all could be.
    pub fn shift(&mut self, mut lookup: impl FnMut(u64) -> Result<Option<Shift>>) -> Result<bool> {
        for series in &mut self.series {
            let Some(moved) = lookup(series.owner)?.and_then(|shift| shift.apply(series.hull))
            else {
                return Ok(false);
            };
            let distance = moved.span.address.wrapping_sub(series.hull.address);
            series.added = series.added.wrapping_add(distance);
            (series.owner, series.hull) = (moved.owner, moved.span);
        }
        Ok(true)
    }

    /// The pieces that copy all of `source` to this list, if the two are cut alike.
    pub fn pair_alike(&self, source: &Self) -> Option<Vec<Piece>> {
        let (here, there) = (&self.entries.0, &source.entries.0);
        if here.len() != there.len() {
            return None;
        }
        let (mut ours, mut theirs) = (&self.series[..], &source.series[..]);
        let (mut pieces, mut begin) = (Vec::with_capacity(here.len()), 0);
        while let (Some(&into), Some(&out_of)) = (ours.first(), theirs.first()) {
            let (stretch, mut differences) = (pieces.len()..into.until.min(out_of.until), 0);
            pieces.extend(here[stretch.clone()].iter().zip(&there[stretch]).map(|(to, from)| {
                differences |= to.end ^ from.end;
                Piece {
                    destination: to.start.wrapping_add(into.added) as u64,
                    source: from.start.wrapping_add(out_of.added) as u64,
                    length: (to.end - std::mem::replace(&mut begin, to.end)) as u64,
                }
            }));
            if differences != 0 {
                return None;
            }
            ours = &ours[usize::from(into.until == pieces.len())..];
            theirs = &theirs[usize::from(out_of.until == pieces.len())..];
        }
        Some(pieces)
    }
}
