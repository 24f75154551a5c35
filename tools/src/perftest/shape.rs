//! Where a message's bytes lie in a buffer.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context as _, Result, bail, ensure};
use ucs::settings::{Limit, parse};

/// As many as a list of blocks holds.
const MOST_PARTS: usize = 1 << 20;

/// The value of `-s`: runs of parts, each a size and a count.
#[derive(Clone, Debug)]
pub struct Sizes(Vec<(usize, usize)>);

impl Sizes {
    pub fn total(&self) -> usize {
        self.0.iter().map(|(size, count)| size * count).sum()
    }
}

impl FromStr for Sizes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut runs, mut parts, mut total) = (Vec::new(), 0_usize, 0_usize);
        for run in text.split(',') {
            let (size, count) = run.split_once(':').unwrap_or((run, "1"));
            let (Ok(Limit::Value(size)), Ok(Limit::Value(count @ 1..))) =
                (parse::size(size), parse::count(count))
            else {
                bail!("expected sizes such as 8, 64k, 16,48 or 4096:32");
            };
            parts = parts.saturating_add(count);
            total = total.saturating_add(size.saturating_mul(count));
            runs.push((size, count));
        }
        ensure!(parts <= MOST_PARTS, "a message has at most {MOST_PARTS} parts");
        ensure!(isize::try_from(total).is_ok(), "the message exceeds the address space");
        Ok(Self(runs))
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = |&(size, count): &(usize, usize)| match count {
            1 => size.to_string(),
            _ => format!("{size}:{count}"),
        };
        formatter.write_str(&self.0.iter().map(run).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// The whole of a buffer of this length.
    Whole(usize),
    /// These parts, in rising order.
    Parts(Vec<Range<usize>>),
    /// Every page of the buffer, in this order.
    Pages { size: usize, order: Vec<usize> },
}

impl Shape {
    /// Parts whose starts are `stride` apart or, if that is 0, that lie end to end.
    pub fn parts(sizes: &Sizes, stride: usize) -> Result<Self> {
        let (mut parts, mut start) = (Vec::new(), 0_usize);
        for size in sizes.0.iter().flat_map(|&(size, count)| std::iter::repeat_n(size, count)) {
            ensure!(stride == 0 || size <= stride, "-i {stride} is less than a part of {size}");
            let next = start.checked_add(stride.max(size)).context("-i is too large")?;
            parts.push(start..start + size);
            start = next;
        }
        Ok(Self::Parts(parts))
    }

    /// Pages in an order that depends on `seed` alone.
    pub fn shuffled(sizes: &Sizes, seed: u64) -> Result<Self> {
        let [(size, count)] = sizes.0[..] else {
            bail!("a list test takes -s SIZE:COUNT, such as -s 32768:4096, not -s {sizes}");
        };
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_cached_key(|&page| scramble(scramble(seed) ^ page as u64));
        Ok(Self::Pages { size, order })
    }

    /// The length of a buffer that holds it.
    pub fn extent(&self) -> usize {
        match self {
            Self::Whole(length) => *length,
            Self::Parts(parts) => parts.last().map_or(0, |part| part.end),
            Self::Pages { size, order } => size * order.len(),
        }
    }

    /// The places of the message's bytes, in the message's order.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        match self {
            Self::Whole(length) => std::iter::once(0..*length).collect(),
            Self::Parts(parts) => parts.clone(),
            Self::Pages { size, order } => {
                order.iter().map(|page| page * size..(page + 1) * size).collect()
            }
        }
    }
}

/// The SplitMix64 finaliser: a bijection in which each bit depends on all.
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_lie_end_to_end_or_a_stride_apart() {
        let sizes = "3,4:2".parse().unwrap();
        assert_eq!(Shape::parts(&sizes, 0).unwrap().pieces(), [0..3, 3..7, 7..11]);
        assert_eq!(Shape::parts(&sizes, 10).unwrap().pieces(), [0..3, 10..14, 20..24]);
    }

    #[test]
    fn shuffled_blocks_are_seldom_neighbours() {
        let pieces = Shape::shuffled(&"64:4096".parse().unwrap(), 1).unwrap().pieces();
        assert!(pieces.windows(2).filter(|pair| pair[0].end == pair[1].start).count() < 10);
    }
}
