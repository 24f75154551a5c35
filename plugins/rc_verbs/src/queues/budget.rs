//! How much a worker may have posted on a port, so that its completion queue cannot overflow.

use crate::settings::Options;
use crate::verbs::Adapter;

pub const LEAST_RECEIVE_BUFFERS: usize = 8;

/// Each is a total over all connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub receives: usize,
    pub messages: usize,
    /// The requests of accesses.
    pub slots: u16,
}

impl Budget {
    pub fn new(adapter: &Adapter, options: &Options) -> Self {
        Self::within(adapter.limits.max_cqe as usize, options.receive_buffers)
    }

    fn within(most_completions: usize, receives: usize) -> Self {
        let mut budget = Self { receives, messages: 1024, slots: 512 };
        while budget.completions() > most_completions && budget.slots > 1 {
            budget.receives = (budget.receives / 2).max(LEAST_RECEIVE_BUFFERS);
            budget.messages /= 2;
            budget.slots /= 2;
        }
        budget
    }

    /// An error completes even unsignalled requests. Twice their limits covers those of ended
    /// connections, whose room is given out again before their last completions are in.
    pub fn completions(self) -> usize {
        self.receives + 2 * (self.messages + usize::from(self.slots))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_shrinks_only_for_a_device_with_a_short_completion_queue() {
        assert_eq!(Budget::within(3584, 512), Budget { receives: 512, messages: 1024, slots: 512 });
        for most in [64, 1000, 3583] {
            let budget = Budget::within(most, 512);
            assert!((most / 2..=most).contains(&budget.completions()), "{budget:?} for {most}");
        }
    }
}
