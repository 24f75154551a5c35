//! All the deadlines of a worker, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// At most one deadline for each timer `T`. Times are readings of the caller's clock.
pub struct Deadlines<T> {
    queue: BTreeSet<(Duration, T)>,
    times: BTreeMap<T, Duration>,
}

impl<T> Default for Deadlines<T> {
    fn default() -> Self {
        Self { queue: BTreeSet::new(), times: BTreeMap::new() }
    }
}

impl<T: Copy + Ord> Deadlines<T> {
    /// Sets, moves or clears the deadline of `timer`.
    pub fn set(&mut self, timer: T, time: Option<Duration>) {
        if let Some(old) = self.times.remove(&timer) {
            self.queue.remove(&(old, timer));
        }
        if let Some(time) = time {
            self.times.insert(timer, time);
            self.queue.insert((time, timer));
        }
    }

    pub fn is_set(&self, timer: T) -> bool {
        self.times.contains_key(&timer)
    }

    pub fn earliest(&self) -> Option<Duration> {
        self.queue.first().map(|&(time, _)| time)
    }

    /// Clears the timers that are due, and gives them.
    pub fn take_due(&mut self, now: Duration) -> Vec<T> {
        let due = self.queue.iter().take_while(|(time, _)| *time <= now);
        let due: Vec<T> = due.map(|&(_, timer)| timer).collect();
        due.iter().for_each(|&timer| self.set(timer, None));
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_fires_once_at_the_time_that_was_set_last() {
        let (mut deadlines, at) = (Deadlines::default(), Duration::from_secs);
        for (timer, time) in [('a', 1), ('b', 2), ('c', 3), ('a', 4)] {
            deadlines.set(timer, Some(at(time)));
        }
        deadlines.set('b', None);
        assert_eq!(deadlines.earliest(), Some(at(3)));
        assert_eq!(deadlines.take_due(at(2)), []);
        assert_eq!(deadlines.take_due(at(4)), ['c', 'a']);
        assert!(deadlines.earliest().is_none() && !deadlines.is_set('a'));
    }
}
