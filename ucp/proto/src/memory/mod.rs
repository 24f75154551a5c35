//! Descriptions of memory, as selection and the wire need them. Nothing here touches any.

mod builder;
mod class;
mod pairing;
mod run_list;
mod scattered;
mod spares;

use std::ops::Range;

pub use builder::Builder;
pub use class::{Class, Traits};
pub use pairing::{Pieces, pair_by_owners};
pub use run_list::{EncodedRun, Run, RunList, Shift};

use crate::{Error, ErrorKind, Result};

/// The most blocks in one list, after neighbours are merged.
pub const MAX_BLOCKS: usize = 1 << 20;

/// The range of `length` bytes at `offset`, if that lies within `size` bytes of `what`.
#[inline]
pub fn bounded(offset: usize, length: usize, size: usize, what: &str) -> Result<Range<usize>> {
    match offset.checked_add(length) {
        Some(end) if end <= size => Ok(offset..end),
        _ => Err(Error::new(
            ErrorKind::OutOfBounds,
            format!("{length} bytes at offset {offset} do not fit in a {what} of {size} bytes"),
        )),
    }
}
