//! Hardware queues, which a context's streams share, so that one stream can hold up another.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use super::queue::Mark;
use crate::settings;

/// How streams are given hardware queues.
#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    /// CUDA's way, with this many queues. Work in a queue overlaps, but none passes a wait.
    Connections(usize),
    /// HIP's way, with this many queues for each priority. A queue does one thing at a time.
    ByPriority(usize),
}

/// One hardware queue: the end of the last operation that later ones cannot pass.
#[derive(Clone, Default)]
pub(super) struct Connection(Arc<Mutex<Option<Mark>>>);

impl Connection {
    pub(super) fn obstacle(&self) -> Option<Mark> {
        self.0.lock().unwrap().clone()
    }

    /// Notes an operation that was put in the queue.
    pub(super) fn add(&self, end: &Mark, is_wait: bool) {
        if is_wait || matches!(settings::get().sharing, Some(Sharing::ByPriority(_))) {
            *self.0.lock().unwrap() = Some(end.clone());
        }
    }
}

/// A context's queues. For each pool there is the queue of every stream that was made.
#[derive(Default)]
pub(super) struct Connections(BTreeMap<c_int, Vec<Connection>>);

impl Connections {
    /// The queue of a new stream. They are handed out in turn.
    pub(super) fn assign(&mut self, priority: c_int) -> Connection {
        let (pool, count) = match settings::get().sharing {
            None => return Connection::default(),
            Some(Sharing::Connections(count)) => (0, count),
            Some(Sharing::ByPriority(count)) => (priority.signum(), count),
        };
        let given = self.0.entry(pool).or_default();
        let earlier = given.len().checked_sub(count).map(|index| given[index].clone());
        given.push(earlier.unwrap_or_default());
        given[given.len() - 1].clone()
    }
}
