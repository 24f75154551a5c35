//! What a receive asks for, and what a message is labelled with.

use std::num::NonZeroU64;

/// The tags that a receive accepts: one tag, a masked set, or any.
///
/// A `u64` converts into the filter for exactly that tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tags {
    tag: u64,
    mask: u64,
}

impl Tags {
    /// Every tag.
    pub const ANY: Self = Self::masked(0, 0);

    /// The tags that equal `tag` in the bits that are set in `mask`.
    pub const fn masked(tag: u64, mask: u64) -> Self {
        Self { tag: tag & mask, mask }
    }
}

impl From<u64> for Tags {
    #[inline]
    fn from(tag: u64) -> Self {
        Self { tag, mask: u64::MAX }
    }
}

/// The connection that a message came by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(pub NonZeroU64);

/// The messages that a receive accepts.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    /// Their tags.
    pub tags: Tags,
    /// Their connection, or `None` for any.
    pub origin: Option<Origin>,
}

impl Filter {
    #[inline(always)]
    pub(super) fn accepts(&self, tag: u64, origin: Origin) -> bool {
        tag & self.tags.mask == self.tags.tag && self.origin.is_none_or(|named| named == origin)
    }

    #[inline]
    pub(super) fn mask(&self) -> Mask {
        Mask { tag: self.tags.mask, origin: self.origin.is_some() }
    }

    /// What an index files it under.
    #[inline]
    pub(super) fn key(&self) -> [u64; 3] {
        [self.tags.mask, self.tags.tag, self.origin.map_or(0, |origin| origin.0.get())]
    }
}

/// The parts of a message's label that a filter compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mask {
    tag: u64,
    origin: bool,
}

impl Mask {
    /// The only filter with this mask that accepts a message with this label.
    #[inline]
    pub fn filter_for(self, tag: u64, origin: Origin) -> Filter {
        Filter { tags: Tags::masked(tag, self.tag), origin: self.origin.then_some(origin) }
    }

    /// What an index files it under.
    #[inline]
    pub fn key(self) -> [u64; 2] {
        [self.tag, self.origin.into()]
    }
}

/// A message, as far as matching cares. Its label must not change while it is queued.
pub trait Labelled {
    /// The tag that its sender gave it.
    fn tag(&self) -> u64;
    /// The connection that it came by.
    fn origin(&self) -> Origin;
    /// Its name, if its sender can retract it.
    fn name(&self) -> Option<Name>;
}

/// What tells a message that can be retracted from all others.
pub type Name = (u64, u64);
