//! Plays a random mix of every operation between two ranks, and compares it with a simple model.
//!
//! Both ranks draw the same steps from a seed, and keep a copy of what both sides' regions should
//! hold. The steps of a round touch different bytes, unless a fence orders them, so they may be in
//! flight together. After each round the regions must equal the model, gaps included.

pub mod dice;
mod holder;
mod ledger;
mod place;
mod plan;
mod player;
mod witness;

use ucxide::Memory;

use crate::Rank;

pub use dice::Dice;

/// What to play.
#[derive(Clone, Debug)]
pub struct Game {
    /// The memories to mix. At least one is host memory.
    pub memories: Vec<Memory>,
    /// The most bytes in one operation.
    pub longest: usize,
    /// The rounds for each seed. Each has up to sixteen steps.
    pub rounds: usize,
}

impl Game {
    /// Plays this rank's part. A failure prints the seed and the step.
    pub fn play(&self, rank: &Rank, seed: u64) {
        let mut planner = plan::Planner::new(self, seed);
        let mut player = player::Player::new(self, rank, seed);
        for _ in 0..self.rounds {
            player.play(&planner.round());
        }
        player.compare_all();
    }
}
