//! Lists of scattered blocks.

use std::fmt;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::{Builder, Layout, MAX_BLOCKS, Region, RemoteKey, RunList, Runs, bounded};
use crate::{Error, ErrorKind, Result};

/// Blocks of local [`Region`]s or of a peer's, by [`RemoteKey`], which one transfer moves as if they
/// lay end to end. The two sides of a transfer need not be cut alike.
///
/// Each block is checked as it is added, and neighbours are merged. All lie in one memory type and
/// on one device. A list can be used any number of times, and cloning it is cheap.
///
/// # Errors
/// An addition leaves the list as it was if a block leaves its region
/// ([`OutOfBounds`](ErrorKind::OutOfBounds)), lies in other memory than the rest
/// ([`InvalidInput`](ErrorKind::InvalidInput)), or is one too many.
pub struct Blocks<R = Region>(Arc<List<R>>);

#[derive(Clone)]
struct List<R> {
    regions: FxHashMap<u64, R>,
    /// Offsets, whose owners are region ids.
    blocks: RunList,
    /// The addresses of local blocks, worked out on first use.
    resolved: OnceLock<Arc<Runs>>,
}

/// What [`Blocks`] can name parts of: a [`Region`] or a [`RemoteKey`]. It is sealed.
pub trait Divisible: sealed::Divide {}

impl Divisible for Region {}
impl Divisible for RemoteKey {}

mod sealed {
    pub trait Divide: Clone {
        fn id(&self) -> u64;
        fn size(&self) -> usize;
        fn same_place(&self, other: &Self) -> bool;
    }
}

impl sealed::Divide for Region {
    fn id(&self) -> u64 {
        self.id()
    }

    fn size(&self) -> usize {
        self.len()
    }

    fn same_place(&self, other: &Self) -> bool {
        self.buffer().place() == other.buffer().place()
    }
}

impl sealed::Divide for RemoteKey {
    fn id(&self) -> u64 {
        self.id
    }

    fn size(&self) -> usize {
        self.len()
    }

    fn same_place(&self, other: &Self) -> bool {
        self.class.memory_type == other.class.memory_type
    }
}

pub(super) fn mixed_memory() -> Error {
    Error::invalid("the blocks of one list must lie in one memory type and on one device")
}

impl<R> Blocks<R> {
    /// An empty list.
    pub fn new() -> Self {
        Self(Arc::new(List {
            regions: FxHashMap::default(),
            blocks: RunList::default(),
            resolved: OnceLock::new(),
        }))
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.0.blocks.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of blocks, after merging. A list holds up to 1,048,576.
    pub fn count(&self) -> usize {
        self.0.blocks.count()
    }

    pub(super) fn list(&self) -> &RunList {
        &self.0.blocks
    }

    pub(super) fn regions(&self) -> impl Iterator<Item = &R> + Clone {
        self.0.regions.values()
    }
}

impl<R: Divisible> Blocks<R> {
    /// Adds the `length` bytes at `offset`.
    pub fn push(&mut self, region: &R, offset: usize, length: usize) -> Result<&mut Self> {
        self.extend(region, length, [offset].into_iter())
    }

    /// Adds `count` blocks of `length` bytes, the first at `offset` and each `stride` bytes after
    /// the one before.
    pub fn push_strided(
        &mut self,
        region: &R,
        offset: usize,
        length: usize,
        stride: usize,
        count: usize,
    ) -> Result<&mut Self> {
        if stride == length || length == 0 {
            return self.push(region, offset, length.saturating_mul(count));
        }
        self.extend(
            region,
            length,
            (0..count).map(|index| index.saturating_mul(stride).saturating_add(offset)),
        )
    }

    /// Adds whole pages of `page_size` bytes, by their indexes in the region.
    pub fn push_pages(
        &mut self,
        region: &R,
        page_size: usize,
        pages: impl IntoIterator<Item = usize>,
    ) -> Result<&mut Self> {
        self.extend(region, page_size, pages.into_iter().map(|page| page.saturating_mul(page_size)))
    }

    /// Adds a block at each offset.
    #[doc(hidden)]
    pub fn extend(
        &mut self,
        region: &R,
        length: usize,
        offsets: impl Iterator<Item = usize>,
    ) -> Result<&mut Self> {
        if self.regions().next().is_some_and(|first| !first.same_place(region)) {
            return Err(mixed_memory());
        }
        let list = Arc::make_mut(&mut self.0);
        list.resolved.take();
        let (id, size, before) = (region.id(), region.size(), list.blocks.len());
        let more = offsets.size_hint().0.min(MAX_BLOCKS);
        let mut blocks = Builder::reopen(std::mem::take(&mut list.blocks), more);
        let added = match size.checked_sub(length) {
            Some(last) => blocks.push_each(id, (length, last), offsets),
            None => offsets.take(1).try_for_each(|offset| Err(Some(offset))),
        };
        list.blocks = blocks.finish();
        if let Err(offset) = added {
            list.blocks = list.blocks.part(0..before);
            offset.map(|offset| bounded(offset, length, size, "region")).transpose()?;
            let limit = format!("a list holds at most {MAX_BLOCKS} blocks");
            return Err(Error::new(ErrorKind::Exhausted, limit));
        }
        if list.blocks.len() > before {
            list.regions.entry(id).or_insert_with(|| region.clone());
        }
        Ok(self)
    }
}

impl Blocks<Region> {
    pub(super) fn check_writable(&self) -> Result<()> {
        self.regions().try_for_each(|region| region.buffer().check_writable())
    }

    pub(super) fn layout(&self) -> Result<Layout> {
        if let Some(region) = self.regions().next() {
            region.layout()?;
        }
        if let Some(runs) = self.0.resolved.get() {
            return Ok(Layout::list(runs));
        }
        let list = self.0.blocks.resolve(|id| Ok(&self.0.regions[&id].runs().list))?;
        Ok(Layout::list(
            self.0
                .resolved
                .get_or_init(|| Arc::new(Runs::across(list, self.regions().map(Region::runs)))),
        ))
    }
}

impl<R> Default for Blocks<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> Clone for Blocks<R> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<R> fmt::Debug for Blocks<R> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Blocks({} bytes in {} blocks)", self.len(), self.count())
    }
}
