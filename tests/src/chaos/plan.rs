//! The steps of a round, which both sides draw from the victim's seed.

use ucxide::Memory;

use super::Chaos;
use crate::model::Dice;

pub(super) const MOST_STEPS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Tagged,
    /// Tagged, with its request dropped at once.
    Abandoned,
    Synchronous,
    Active,
    Stream,
    Put,
    Get,
    /// A get of a list of blocks.
    Gather,
    Atomic,
    /// Tagged, by blocking calls on both sides. Only a round's last step is.
    Blocking,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub kind: Kind,
    /// Its tag, or the id of its active message.
    pub id: u32,
    /// Who sends or accesses.
    pub by_victim: bool,
    pub length: usize,
    /// The memory on the side that acts, and on the other.
    pub near: Memory,
    pub far: Memory,
    /// The seed of its bytes.
    pub seed: u64,
}

impl Step {
    pub fn needs_region(&self) -> bool {
        matches!(self.kind, Kind::Put | Kind::Get | Kind::Gather | Kind::Atomic)
    }
}

pub(super) fn round(chaos: &Chaos, dice: &mut Dice) -> Vec<Step> {
    use Kind::*;
    let count = 1 + dice.below(MOST_STEPS);
    let step = |id| {
        let kind = match id + 1 == count && dice.one_in(2) {
            true => Blocking,
            false => dice.pick(&[
                Tagged,
                Tagged,
                Abandoned,
                Synchronous,
                Active,
                Stream,
                Put,
                Get,
                Gather,
                Atomic,
            ]),
        };
        let length =
            if dice.one_in(2) { dice.length(chaos.longest) } else { dice.below(chaos.longest) };
        let (length, far) = match kind {
            Atomic => (8, dice.pick(&[Memory::HEAP, Memory::HOST])),
            _ => (length.max(1), dice.pick(&chaos.memories)),
        };
        let near = dice.pick(&chaos.memories);
        Step {
            kind,
            id: id as u32,
            by_victim: dice.one_in(2),
            length,
            near,
            far,
            seed: dice.word(),
        }
    };
    (0..count).map(step).collect()
}
