//! The threads that are blocked on a worker, and which of them lead.
//!
//! At most one spins, and at most one, the *sleeper*, is responsible for the descriptor. All others
//! are followers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use ucs::event::Doorbell;

use super::parker::Parker;

pub(super) struct Waiters {
    spinner: Option<Arc<Parker>>,
    sleeper: Option<(Arc<Parker>, Sleep)>,
    /// Those that would spin if they could are at the back.
    followers: VecDeque<Follower>,
    /// Those that wait for something other than an operation, with the count of events that each saw.
    on_any_event: Vec<(Arc<Parker>, u64)>,
    /// Parkers that no thread is using.
    spare: Vec<Arc<Parker>>,
    doorbell: Arc<Doorbell>,
}

/// What the sleeper is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleep {
    OnDescriptor,
    StandingBy,
    /// It has been woken, and will take the lock and decide again.
    Ending,
}

struct Follower {
    parker: Arc<Parker>,
    would_spin: bool,
}

impl Waiters {
    pub fn new(doorbell: Doorbell) -> Self {
        Self {
            spinner: None,
            sleeper: None,
            followers: VecDeque::new(),
            on_any_event: Vec::new(),
            spare: Vec::new(),
            doorbell: Arc::new(doorbell),
        }
    }

    /// Gives a newcomer its parker. It displaces the spinner, which finds out when it next has the
    /// lock: the newcomer is the likeliest to be answered soon, and may be a waker that the spinner runs.
    pub fn join(&mut self) -> Arc<Parker> {
        self.spinner = None;
        self.spare.pop().unwrap_or_else(|| Arc::new(Parker::new(&self.doorbell)))
    }

    pub fn leave(&mut self, parker: Arc<Parker>) {
        self.stop_spinning(&parker);
        self.spare.push(parker);
    }

    pub fn is_empty(&self) -> bool {
        self.spinner.is_none() && self.sleeper.is_none() && self.followers.is_empty()
    }

    /// Whether the sleeper stands by, and no other thread waits for anything but its operation's end.
    pub fn only_stand_by(&self) -> bool {
        self.sleep() == Some(Sleep::StandingBy)
            && self.followers.back().is_none_or(|follower| !follower.would_spin)
            && self.on_any_event.is_empty()
    }

    pub fn has_spinner(&self) -> bool {
        self.spinner.is_some()
    }

    pub fn is_spinner(&self, parker: &Arc<Parker>) -> bool {
        self.spinner.as_ref().is_some_and(|spinner| Arc::ptr_eq(spinner, parker))
    }

    pub fn sleep(&self) -> Option<Sleep> {
        self.sleeper.as_ref().map(|&(_, sleep)| sleep)
    }

    pub fn start_spinning(&mut self, parker: &Arc<Parker>) {
        if !self.is_spinner(parker) {
            self.spinner = Some(Arc::clone(parker));
        }
    }

    pub fn stop_spinning(&mut self, parker: &Arc<Parker>) {
        if self.is_spinner(parker) {
            self.spinner = None;
        }
    }

    pub fn set_sleeper(&mut self, parker: &Arc<Parker>, sleep: Sleep) {
        self.sleeper = Some((Arc::clone(parker), sleep));
    }

    pub fn add_follower(&mut self, parker: &Arc<Parker>, would_spin: bool) {
        let follower = Follower { parker: Arc::clone(parker), would_spin };
        if would_spin {
            self.followers.push_back(follower);
        } else {
            self.followers.push_front(follower);
        }
    }

    /// Has a sleeper or a follower woken once the count of events differs from `events`.
    pub fn wake_on_any_event(&mut self, parker: &Arc<Parker>, events: u64) {
        self.on_any_event.push((Arc::clone(parker), events));
    }

    /// Forgets a sleeper or a follower that has woken up.
    pub fn remove(&mut self, parker: &Arc<Parker>) {
        if self.sleeper.take_if(|(sleeper, _)| Arc::ptr_eq(sleeper, parker)).is_none() {
            self.followers.retain(|follower| !Arc::ptr_eq(&follower.parker, parker));
        }
        self.on_any_event.retain(|(other, _)| !Arc::ptr_eq(other, parker));
    }

    /// Fills the roles that are vacant, and adds to `wakers` the threads that have to act. Those come
    /// first, since the others may be the application's, which can block until a leader acts.
    pub fn hand_over(&mut self, is_busy: bool, events: u64, wakers: &mut Vec<Waker>) {
        let mut wake = |parker: &Arc<Parker>| wakers.insert(0, Arc::clone(parker).into());
        for (parker, _) in self.on_any_event.extract_if(.., |(_, seen)| *seen != events) {
            wake(&parker);
        }
        let unsuitable = if is_busy { Sleep::OnDescriptor } else { Sleep::StandingBy };
        if let Some((parker, sleep)) = &mut self.sleeper
            && *sleep == unsuitable
        {
            *sleep = Sleep::Ending;
            wake(parker);
        }
        let is_leaderless = self.sleeper.is_none();
        if self.spinner.is_none()
            && let Some(next) = self.followers.pop_back_if(|it| is_leaderless || it.would_spin)
        {
            wake(&next.parker);
            self.sleeper.get_or_insert((next.parker, Sleep::Ending));
        }
    }
}
