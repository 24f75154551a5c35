//! The order in which pairs of ports are tried for a connection's messages.
//!
//! The best is tried alone at first, since it nearly always works. If it fails or is slow, the next two
//! join it, and then four at a time. Slower pairs are tried only once those have all failed. Since
//! probes are hasty, the best pair gets a last and patient one before the search gives up.

use std::collections::VecDeque;

use crate::fabric::{Candidate, PortPair};

/// How many pairs join the search at each step. On RoCE, connecting a queue pair to an address that does
/// not answer holds up the wire-up threads for a second.
const WIDTHS: [usize; 3] = [1, 2, 4];

pub struct Search {
    untried: VecDeque<Candidate>,
    running: Vec<Candidate>,
    step: usize,
    last_resort: Option<Candidate>,
    /// Whether the last resort is being tried.
    pub is_patient: bool,
}

impl Search {
    /// `candidates` has the best first. The last resort is the first that `may_be_slow` to answer.
    pub fn new(candidates: Vec<Candidate>, may_be_slow: impl Fn(PortPair) -> bool) -> Self {
        let last_resort = candidates.iter().find(|candidate| may_be_slow(candidate.pair)).copied();
        Self {
            untried: candidates.into(),
            running: Vec::new(),
            step: 0,
            last_resort,
            is_patient: false,
        }
    }

    /// The pairs that are being tried.
    pub fn running(&self) -> impl Iterator<Item = PortPair> {
        self.running.iter().map(|candidate| candidate.pair)
    }

    /// Whether there are pairs to try beside those.
    pub fn can_widen(&self) -> bool {
        self.untried
            .front()
            .is_some_and(|next| self.running.iter().all(|other| other.grade == next.grade))
    }

    /// The pairs to try next. If there are none and none is running, the search has failed.
    pub fn widen(&mut self) -> Vec<PortPair> {
        let earlier = self.running.len();
        while self.running.len() - earlier < WIDTHS[self.step] && self.can_widen() {
            self.running.extend(self.untried.pop_front());
        }
        self.step = (self.step + 1).min(WIDTHS.len() - 1);
        if self.running.is_empty() {
            self.is_patient = true;
            self.running.extend(self.last_resort.take());
        }
        self.running().skip(earlier).collect()
    }

    pub fn fail(&mut self, pair: PortPair) {
        self.running.retain(|candidate| candidate.pair != pair);
    }
}
