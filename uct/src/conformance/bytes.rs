//! Test data, and host memory that shows stray writes.

use super::{Checked, Stop};
use crate::Span;

/// What memory holds where nothing may be written.
pub(super) const GUARD: u8 = 0xa5;

/// Bytes that differ with `seed` and do not repeat, so that misplaced ones show.
pub(super) fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut state = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut bytes = vec![0; length.next_multiple_of(8)];
    for word in bytes.chunks_exact_mut(8) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        word.copy_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

pub(super) fn compare(what: &str, found: &[u8], expected: &[u8]) -> Checked {
    if found == expected {
        return Ok(());
    }
    let (length, wanted) = (found.len(), expected.len());
    ensure!(length == wanted, "{what} has {length} bytes instead of {wanted}");
    let offset = found.iter().zip(expected).take_while(|(one, other)| one == other).count();
    Err(Stop::Failed(format!("{what} is wrong at byte {offset} of {length}")))
}

/// Unaligned runs with guard bytes before, between and after them.
pub(super) struct Layout {
    /// The offset and length of each run.
    pub runs: Vec<(usize, usize)>,
    pub extent: usize,
}

impl Layout {
    pub fn new(lengths: &[usize], gap: usize) -> Self {
        let mut extent = gap;
        let mut place = |&length: &usize| {
            extent += length + gap;
            (extent - length - gap, length)
        };
        Self { runs: lengths.iter().map(&mut place).collect(), extent }
    }

    /// What the memory holds when the runs hold `content`, one after another.
    pub fn image(&self, mut content: &[u8]) -> Vec<u8> {
        let mut image = vec![GUARD; self.extent];
        for &(offset, length) in &self.runs {
            image[offset..][..length].copy_from_slice(&content[..length]);
            content = &content[length..];
        }
        image
    }
}

/// Host memory in a [`Layout`], which a transport may read or write.
pub(super) struct Scattered {
    layout: Layout,
    memory: Vec<u8>,
    pub whole: Span,
    pub spans: Vec<Span>,
}

impl Scattered {
    pub fn holding(lengths: &[usize], content: &[u8]) -> Self {
        let layout = Layout::new(lengths, 3);
        Self::new(layout.image(content), layout)
    }

    pub fn blank(lengths: &[usize]) -> Self {
        let layout = Layout::new(lengths, 5);
        Self::new(vec![GUARD; layout.extent], layout)
    }

    fn new(mut memory: Vec<u8>, layout: Layout) -> Self {
        let base = memory.as_mut_ptr().expose_provenance();
        let span = |&(offset, length): &(usize, usize)| Span { address: base + offset, length };
        let spans = layout.runs.iter().map(span).collect();
        Self { whole: span(&(0, layout.extent)), spans, layout, memory }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Checks that the runs hold `content` and that the guard bytes are untouched.
    pub fn check(&self, what: &str, content: &[u8]) -> Checked {
        compare(what, &self.memory, &self.layout.image(content))
    }
}

/// The lists of lengths that vectored operations are tried with. No length is 0.
pub(super) fn shapes() -> [Vec<usize>; 5] {
    let many = (0..3000).map(|index| 1 + index * 37 % 301).collect();
    [vec![1], vec![4096], vec![7, 65_537, 1, 4095], many, vec![(9 << 20) + 1]]
}
