//! The frames that await an answer, by their cookies.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use uct::Direction;

use crate::memory::Targets;
use crate::request::{Hold, RequestId};

pub(crate) enum Question {
    /// Its request ends with the answer.
    Plain(Hold),
    /// A get, whose reply fills its request's buffer. Only a failure is an answer.
    Get(Hold),
    /// A put or get that starts with the answer, which says that the target's queued copies have run.
    Sync(Hold, Box<(Direction, Targets)>),
    /// A ping, sent at this time, which shows that the peer still lends its borrowed memory.
    Confirmation(Duration),
}

impl Question {
    fn into_hold(self) -> Option<Hold> {
        match self {
            Self::Plain(hold) | Self::Get(hold) | Self::Sync(hold, _) => Some(hold),
            Self::Confirmation(_) => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Questions {
    open: FxHashMap<u64, Question>,
    last_cookie: u64,
}

impl Questions {
    /// Gives the question's cookie, which is never 0.
    pub fn ask(&mut self, question: Question) -> u64 {
        self.last_cookie += 1;
        self.open.insert(self.last_cookie, question);
        self.last_cookie
    }

    pub fn get(&self, cookie: u64) -> Option<&Question> {
        self.open.get(&cookie)
    }

    pub fn take(&mut self, cookie: u64) -> Option<Question> {
        self.open.remove(&cookie)
    }

    /// Takes the holds of those `ids` that await only the peer's word. Each question stays open with a
    /// `stand_in`, since flushes count on its answer.
    pub fn withdraw(
        &mut self,
        ids: &FxHashSet<RequestId>,
        mut stand_in: impl FnMut() -> Hold,
    ) -> Vec<Hold> {
        let is_chosen = |question: &&mut Question| match question {
            Question::Plain(hold) | Question::Sync(hold, _) => ids.contains(&hold.id()),
            Question::Get(_) | Question::Confirmation(_) => false,
        };
        let replace = |question| std::mem::replace(question, Question::Plain(stand_in()));
        self.open
            .values_mut()
            .filter(is_chosen)
            .map(replace)
            .filter_map(Question::into_hold)
            .collect()
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn into_holds(self) -> impl Iterator<Item = Hold> {
        self.open.into_values().filter_map(Question::into_hold)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Class, Layout, RunList};
    use crate::request::Requests;

    #[test]
    fn an_access_that_is_withdrawn_before_its_sync_is_answered_never_starts() {
        let (mut requests, mut questions) = (Requests::new(16), Questions::default());
        let mut hold = || requests.internal(Layout::EMPTY, (), None);
        let (put, get) = (hold(), hold());
        let (put_id, ids) = (put.id(), [put.id(), get.id()].into_iter().collect());
        let access = (Direction::Put, Targets::One(RunList::default(), Class::HEAP, None));
        let sync = questions.ask(Question::Sync(put, access.into()));
        let reply = questions.ask(Question::Get(get));

        let withdrawn = questions.withdraw(&ids, hold);
        assert!(withdrawn.iter().map(Hold::id).eq([put_id]));
        assert!(matches!(questions.get(sync), Some(Question::Plain(hold)) if hold.id() != put_id));
        assert!(matches!(questions.get(reply), Some(Question::Get(_))));
    }
}
