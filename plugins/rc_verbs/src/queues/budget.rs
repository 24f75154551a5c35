//! How much a worker may have posted on a port, so that its completion queue cannot overflow and most
//! of a small limit on locked memory is left for other workers and for transfers.

use super::MAX_MESSAGE;
use crate::settings::Options;
use crate::verbs::{Adapter, memory_lock_limit};

const LEAST_RECEIVES: usize = 8;
/// The receive buffers that a shared queue starts with.
const FIRST_SHARED_RECEIVES: usize = 512;
/// Where there is no shared queue: the receive buffers of one connection, and of all together.
const OWN_RECEIVES: usize = 32;
const MOST_OWN_RECEIVES: usize = 60 << 10;

/// Each is a total over all connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The most receive buffers, and those of a shared queue at first or else of each connection.
    pub receives: usize,
    pub first_receives: usize,
    pub send_buffers: usize,
    pub messages: usize,
    /// The requests of accesses.
    pub requests: usize,
}

impl Budget {
    pub fn new(adapter: &Adapter, options: &Options) -> Self {
        let affordable =
            memory_lock_limit().map_or(usize::MAX, |limit| limit as usize / 8 / MAX_MESSAGE);
        let wanted = options.receive_buffers.min(affordable);
        let (receives, first) = match adapter.has_shared_receive_queues() {
            true => (wanted.min(adapter.limits.max_srq_wr as usize), FIRST_SHARED_RECEIVES),
            false => {
                (MOST_OWN_RECEIVES.min(affordable.saturating_mul(4)), OWN_RECEIVES.min(wanted))
            }
        };
        let send_buffers = wanted.clamp(LEAST_RECEIVES, FIRST_SHARED_RECEIVES) / 4;
        Self::within(adapter.limits.max_cqe as usize, receives, first, send_buffers)
    }

    fn within(most_completions: usize, receives: usize, first: usize, send_buffers: usize) -> Self {
        let receives = receives.max(LEAST_RECEIVES);
        let mut budget =
            Self { receives, first_receives: 0, send_buffers, messages: 1024, requests: 512 };
        while budget.completions() > most_completions && budget.requests > 2 {
            budget.receives = (budget.receives / 2).max(LEAST_RECEIVES);
            budget.messages /= 2;
            budget.requests /= 2;
        }
        Self { first_receives: first.clamp(LEAST_RECEIVES, budget.receives), ..budget }
    }

    /// The messages that each peer may send ahead of this worker. The other half of the buffers is for
    /// those that wait to be posted again, and for credit.
    pub fn window(self) -> u16 {
        (self.first_receives / 2) as u16
    }

    /// An error completes even unsignalled requests. Twice their limits covers those of ended
    /// connections, whose room is given out again before their last completions are in.
    pub fn completions(self) -> usize {
        self.receives + 2 * (self.messages + self.requests)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_shrinks_only_for_a_device_with_a_short_completion_queue() {
        let whole = Budget {
            receives: 4096,
            first_receives: 512,
            send_buffers: 128,
            messages: 1024,
            requests: 512,
        };
        assert_eq!(Budget::within(7168, 4096, 512, 128), whole);
        for most in [64, 1000, 7167] {
            let budget = Budget::within(most, 4096, 512, 128);
            assert!((most / 2..=most).contains(&budget.completions()), "{budget:?} for {most}");
            assert!(budget.first_receives <= budget.receives);
        }
    }
}
