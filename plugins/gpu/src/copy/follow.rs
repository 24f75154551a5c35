//! One worker's operations that wait for the application's GPU work.

use std::sync::Arc;
use std::task::Poll;

use uct::plugin::Events;
use uct::{Posted, Token};

use super::marker::Marker;
use super::signal::{Signal, Watched};
use crate::runtime::Device;

/// The waiting operations, the oldest first. They end in any order.
#[derive(Default)]
pub(super) struct Followers(Vec<Follower>);

struct Follower {
    token: Token,
    /// It waits for the last of these, and then for the one before.
    waits: Vec<Wait>,
}

struct Wait {
    device: Arc<Device>,
    work: Watched,
    /// As [`Marker::in_order`].
    in_order: bool,
}

impl Wait {
    /// Whether this cannot end before `earlier`, which an older operation waits for. It then needs
    /// neither a query nor a callback, so a thousand transfers behind one kernel cost as one does.
    fn is_behind(&self, earlier: &Self) -> bool {
        self.work.completion.is(&earlier.work.completion)
            || (self.in_order && earlier.in_order && Arc::ptr_eq(&self.device, &earlier.device))
    }
}

impl Followers {
    /// Has `token` reported once all the markers have ended.
    pub fn push(&mut self, token: Token, markers: Vec<Marker>) -> Posted {
        if markers.is_empty() {
            return Posted::Done;
        }
        let wait = |Marker { device, completion, in_order }| Wait {
            device,
            work: Watched::application_work(completion),
            in_order,
        };
        self.0.push(Follower { token, waits: markers.into_iter().map(wait).collect() });
        Posted::Pending
    }

    pub fn progress(&mut self, events: &mut Events<'_>) {
        let mut blocked = None;
        for Follower { token, waits } in &mut self.0 {
            let mut outcome = Ok(());
            while let Some(wait) = waits.last()
                && !blocked.is_some_and(|earlier| wait.is_behind(earlier))
                && let Poll::Ready(ended) = wait.work.completion.poll()
            {
                waits.truncate(if ended.is_ok() { waits.len() - 1 } else { 0 });
                outcome = ended;
            }
            match waits.last() {
                Some(wait) => blocked = Some(wait),
                None => events.completed(*token, outcome),
            }
        }
        self.0.retain(|follower| !follower.waits.is_empty());
    }

    /// Whether `progress` has nothing to do until `signal` is raised.
    pub fn arm(&mut self, signal: &Signal) -> bool {
        let mut previous = None;
        for wait in self.0.iter_mut().filter_map(|follower| follower.waits.last_mut()) {
            let covered = previous.is_some_and(|earlier| wait.is_behind(earlier));
            if !covered && !wait.work.arm(&wait.device, signal) {
                return false;
            }
            previous = Some(wait);
        }
        true
    }
}
