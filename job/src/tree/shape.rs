//! Which ranks are neighbours.

use std::ops::Range;

/// The most children of a rank. 10,000 ranks then make five levels below rank 0.
const FAN_OUT: usize = 8;

/// A rank's place in the tree whose root is rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub rank: usize,
    pub size: usize,
}

impl Seat {
    /// The seat of another rank of the same job.
    pub fn of(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    pub fn parent(self) -> Option<usize> {
        Some(self.rank.checked_sub(1)? / FAN_OUT)
    }

    pub fn children(self) -> Range<usize> {
        let first = self.rank.saturating_mul(FAN_OUT).saturating_add(1).min(self.size);
        first..first.saturating_add(FAN_OUT).min(self.size)
    }

    /// The parent, if there is one, and then the children.
    pub fn neighbours(self) -> impl Iterator<Item = usize> {
        self.parent().into_iter().chain(self.children())
    }

    /// The number of ranks above it.
    pub fn depth(self) -> u32 {
        self.parent().map_or(0, |parent| self.of(parent).depth() + 1)
    }

    /// The depth of the deepest rank.
    pub fn levels(self) -> u32 {
        self.of(self.size - 1).depth()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_but_the_first_is_a_child_of_its_parent_alone() {
        for size in [1, 2, 9, 10, 73, 74, 10_000] {
            let seats = (0..size).map(|rank| Seat { rank, size });
            let children = seats.flat_map(|seat| seat.children().map(move |child| (seat, child)));
            let checked = children
                .inspect(|&(seat, child)| assert_eq!(seat.of(child).parent(), Some(seat.rank)));
            assert!(checked.map(|(_, child)| child).eq(1..size));
        }
        assert_eq!(Seat { rank: 0, size: 10_000 }.levels(), 5);
    }
}
