//! An initiator's grants, by which it copies to and from a peer's regions by itself.
//!
//! The first access to a region asks for one, and waits for the answer, unless the region's key holds
//! one.

use rustc_hash::FxHashMap;

use crate::limits::MOST_QUESTIONS;
use crate::wire::{Frame, Kind};
use crate::{Error, Result};

enum Standing<G> {
    Asked,
    /// Accesses go by messages, and the owner says what is wrong with them, if anything.
    Refused,
    Granted(G),
    /// It came with the key, so the owner does not know of it and will not revoke it.
    Adopted(G),
    /// One that came with the key has failed, so the owner is to be asked.
    Doubted,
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
        self.prune(regions.len());
        let mut is_settled = true;
        for &region in regions {
            let standing = self.regions.get(&region);
            is_settled &= matches!(
                standing,
                Some(Standing::Refused | Standing::Granted(_) | Standing::Adopted(_))
            );
            if matches!(standing, None | Some(Standing::Doubted)) && self.asked < MOST_QUESTIONS {
                self.asked += 1;
                self.regions.insert(region, Standing::Asked);
                questions.push(Frame::new(Kind::Resolve, region));
            }
        }
        is_settled
    }

    /// Forgets what nothing ever revokes, when there is many times more than an access to `count` regions
    /// can have.
    #[inline]
    fn prune(&mut self, count: usize) {
        if self.regions.len() >= self.prune_at + count + 1024 {
            self.regions
                .retain(|_, standing| matches!(standing, Standing::Asked | Standing::Granted(_)));
            self.prune_at = 2 * self.regions.len() + count;
        }
    }

    #[inline]
    pub fn knows(&self, region: u64) -> bool {
        self.regions.contains_key(&region)
    }

    /// Takes the grants that the keys of an access to `count` regions hold, where nothing else is known.
    pub fn adopt(&mut self, count: usize, grants: impl FnOnce(&Self) -> Vec<(u64, G)>) {
        self.prune(count);
        let grants = grants(self);
        self.regions
            .extend(grants.into_iter().map(|(region, grant)| (region, Standing::Adopted(grant))));
    }

    /// Notes that an access to `region` has failed.
    pub fn doubt(&mut self, region: u64) {
        if let Some(standing @ Standing::Adopted(_)) = self.regions.get_mut(&region) {
            *standing = Standing::Doubted;
        }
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
        let (Standing::Granted(grant) | Standing::Adopted(grant)) = self.regions.get(&region)?
        else {
            return None;
        };
        Some(grant)
    }
}
