//! An initiator's grants, by which it reaches a peer's regions with no further help from their owner.
//!
//! The first access to a region asks for one, and waits for the answer.

use rustc_hash::FxHashMap;

use crate::limits::MOST_QUESTIONS;
use crate::wire::{Frame, Kind};
use crate::{Error, Result};

enum Standing<G> {
    Asked,
    /// Accesses go by messages, and the owner says what is wrong with them, if anything.
    Refused,
    Granted(G),
}

/// One connection's grants `G`, by region.
pub struct Grants<G> {
    regions: FxHashMap<u64, Standing<G>>,
    /// How many of those await their answer.
    asked: usize,
    prune_at: usize,
}

impl<G> Default for Grants<G> {
    fn default() -> Self {
        Self { regions: FxHashMap::default(), asked: 0, prune_at: 0 }
    }
}

impl<G> Grants<G> {
    /// Says whether it is settled how to reach `regions`, and adds the questions to send if not.
    pub fn inquire(&mut self, regions: &[u64], questions: &mut Vec<Frame>) -> bool {
        // Nothing ever revokes a refusal, so they are forgotten when there are many more than this
        // access can have.
        if self.regions.len() >= self.prune_at + regions.len() + 1024 {
            self.regions.retain(|_, standing| !matches!(standing, Standing::Refused));
            self.prune_at = 2 * self.regions.len();
        }
        let mut is_settled = true;
        for &region in regions {
            let standing = self.regions.get(&region);
            is_settled &= matches!(standing, Some(Standing::Refused | Standing::Granted(_)));
            if standing.is_none() && self.asked < MOST_QUESTIONS {
                self.asked += 1;
                self.regions.insert(region, Standing::Asked);
                questions.push(Frame::new(Kind::Resolve, region));
            }
        }
        is_settled
    }

    /// Checks that an answer about `region` is due.
    pub fn check_asked(&self, region: u64) -> Result<()> {
        match self.regions.get(&region) {
            Some(Standing::Asked) => Ok(()),
            _ => Err(Error::violation("a grant that was not asked for")),
        }
    }

    /// Takes an answer that is due, and says whether it was the last. Only then is it worth inquiring
    /// again: going through a long list for each of its regions would take quadratic time.
    pub fn on_answer(&mut self, region: u64, grant: Option<G>) -> bool {
        self.regions.insert(region, grant.map_or(Standing::Refused, Standing::Granted));
        self.asked -= 1;
        self.asked == 0
    }

    pub fn on_revoke(&mut self, region: u64) {
        if self.get(region).is_some() {
            self.regions.remove(&region);
        }
    }

    #[inline]
    pub fn get(&self, region: u64) -> Option<&G> {
        let Standing::Granted(grant) = self.regions.get(&region)? else { return None };
        Some(grant)
    }
}
