//! Where a transfer's bytes lie in a region.

use std::ops::Range;

use super::case::Case;

/// What lies between blocks, and must still lie there afterwards.
const GAP: [u8; 7] = *b"(a gap)";

/// Blocks of a region, in the order that a transfer takes them.
pub struct Shape {
    pub blocks: Vec<Range<usize>>,
    /// The length of the region.
    pub extent: usize,
}

impl Shape {
    /// The shape of a case's source, or of its sink. The two sides of a list are cut differently.
    pub fn of(case: Case, is_sink: bool) -> Self {
        if !case.operation.is_list() {
            return Self { blocks: std::iter::once(0..case.length).collect(), extent: case.length };
        }
        // From the last slot to the first, at every alignment.
        let size = if is_sink { 4096 } else { 3000 };
        let (count, stride) = (case.length.div_ceil(size), size + GAP.len());
        let block = |index: usize| {
            let start = (count - 1 - index) * stride + GAP.len();
            start..start + size.min(case.length - index * size)
        };
        Self { blocks: (0..count).map(block).collect(), extent: count * stride + GAP.len() }
    }

    /// The whole region, when its blocks hold `data`.
    pub fn image(&self, mut data: &[u8]) -> Vec<u8> {
        let mut image = GAP.repeat(self.extent.div_ceil(GAP.len()));
        image.truncate(self.extent);
        for block in &self.blocks {
            let (bytes, rest) = data.split_at(block.len());
            image[block.clone()].copy_from_slice(bytes);
            data = rest;
        }
        image
    }
}
