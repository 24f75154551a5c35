//! The frames that await an answer, by their cookies.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::request::Hold;

pub(crate) enum Question {
    /// Its request ends with the answer.
    Plain(Hold),
    /// A get, whose reply fills its request's buffer. Only a failure is an answer.
    Get(Hold),
    /// A ping, sent at this time, which shows that the peer still lends its borrowed memory.
    Confirmation(Duration),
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

    /// The holds of the plain questions.
    pub fn plain_holds(&mut self) -> impl Iterator<Item = &mut Hold> {
        self.open.values_mut().filter_map(|question| match question {
            Question::Plain(hold) => Some(hold),
            Question::Get(_) | Question::Confirmation(_) => None,
        })
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn into_holds(self) -> impl Iterator<Item = Hold> {
        self.open.into_values().filter_map(|question| match question {
            Question::Plain(hold) | Question::Get(hold) => Some(hold),
            Question::Confirmation(_) => None,
        })
    }
}
