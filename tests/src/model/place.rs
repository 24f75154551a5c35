//! Where the bytes of a step lie: lists in every form, none of which overlaps another of its round.

use std::ops::Range;

use super::dice::Dice;

/// Each side has this many regions of each memory. Those of memory `m` are numbered from `m` times it.
pub(super) const REGIONS_OF_A_MEMORY: usize = 2;
const MOST_BLOCKS: usize = 200;
const WIDEST_GAP: usize = 70;

/// One call that adds to a list.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Run { offset: usize, length: usize },
    Strided { offset: usize, length: usize, stride: usize, count: usize },
    Pages { size: usize, pages: Vec<usize> },
}

/// A list: shapes, each with its region.
#[derive(Clone, Debug)]
pub(super) struct Place(pub Vec<(usize, Shape)>);

impl Place {
    /// Its blocks, each with its region.
    pub fn blocks(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.0.iter().flat_map(|(region, shape)| {
            let (starts, length): (Vec<usize>, usize) = match *shape {
                Shape::Run { offset, length } => (vec![offset], length),
                Shape::Strided { offset, length, stride, count } => {
                    ((0..count).map(|index| offset + index * stride).collect(), length)
                }
                Shape::Pages { size, ref pages } => {
                    (pages.iter().map(|page| page * size).collect(), size)
                }
            };
            starts.into_iter().map(move |start| (*region, start..start + length))
        })
    }
}

/// How far into each of one side's regions a round has placed bytes.
pub(super) struct Space(pub Vec<usize>);

impl Space {
    /// The most that one place of `length` bytes takes of a region.
    pub fn footprint(length: usize) -> usize {
        3 * length + 2 * (MOST_BLOCKS + 2) * WIDEST_GAP
    }

    /// Takes `length` bytes at a multiple of `alignment`, often right after the last.
    pub fn take(
        &mut self,
        dice: &mut Dice,
        region: usize,
        length: usize,
        alignment: usize,
    ) -> usize {
        let gap = if dice.one_in(3) { 0 } else { dice.below(WIDEST_GAP) };
        let offset = (self.0[region] + gap).next_multiple_of(alignment);
        self.0[region] = offset + length;
        offset
    }

    fn run(&mut self, dice: &mut Dice, memory: usize, length: usize) -> (usize, Shape) {
        let region = any_region(dice, memory);
        let alignment = dice.pick(&[1, 1, 16]);
        (region, Shape::Run { offset: self.take(dice, region, length, alignment), length })
    }

    pub fn place(&mut self, dice: &mut Dice, memory: usize, length: usize) -> Place {
        let region = any_region(dice, memory);
        let size = dice.length(length).max(length.div_ceil(MOST_BLOCKS)).max(1);
        let (count, rest) = (length / size, length % size);
        Place(match dice.below(5) {
            0 => {
                let stride = size + dice.pick(&[0, 1, 16, 61]);
                let offset = self.take(dice, region, stride * count, 1);
                let strided = Shape::Strided { offset, length: size, stride, count };
                vec![(region, strided), self.run(dice, memory, rest)]
            }
            1 => {
                let spread = count + count / 2;
                let first = self.take(dice, region, spread * size, size) / size;
                let mut pages: Vec<usize> = (first..first + spread).collect();
                dice.shuffle(&mut pages);
                pages.truncate(count);
                vec![self.run(dice, memory, rest), (region, Shape::Pages { size, pages })]
            }
            2 => {
                let mut cuts: Vec<usize> = (0..count).map(|_| dice.below(length)).collect();
                cuts.extend([0, length]);
                cuts.sort_unstable();
                let mut runs: Vec<_> =
                    cuts.windows(2).map(|cut| self.run(dice, memory, cut[1] - cut[0])).collect();
                if dice.one_in(2) {
                    dice.shuffle(&mut runs);
                }
                runs
            }
            _ => vec![self.run(dice, memory, length)],
        })
    }
}

pub(super) fn any_region(dice: &mut Dice, memory: usize) -> usize {
    memory * REGIONS_OF_A_MEMORY + dice.below(REGIONS_OF_A_MEMORY)
}
