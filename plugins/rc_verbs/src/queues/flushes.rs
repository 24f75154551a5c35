//! Lets short puts on one rail share the read that flushes them into the peer's host memory.
//!
//! Each put ends with a flush request. While one flush is under way the later ones are held back,
//! and then a single read stands for them all. So a lone put pays no more round trips than its write
//! alone would, and a burst of them takes two reads.

use std::collections::VecDeque;

use super::plan::Request;

/// A flush is not held back behind more bytes than this, which would delay its put noticeably.
const MOST_UNFLUSHED: u64 = 64 << 10;

#[derive(Default)]
pub struct Flushes {
    /// The flush requests that are not posted, the oldest first: those that a posted flush stands
    /// for, and then the `held` ones.
    requests: VecDeque<Request>,
    held: usize,
    /// For each posted flush, how many of `requests` it stands for.
    posted: VecDeque<usize>,
    /// The bytes of the requests that were posted after the latest flush.
    unflushed: u64,
}

impl Flushes {
    /// Takes a flush request whose writes have all been posted.
    pub fn hold(&mut self, flush: Request) {
        self.requests.push_back(flush);
        self.held += 1;
    }

    /// Notes that a request other than a flush is posted.
    pub fn count(&mut self, request: &Request) {
        self.unflushed += u64::from(request.length);
    }

    /// Whether a flush should be posted now, ahead of `next`.
    pub fn is_due(&self, next: Option<&Request>) -> bool {
        let bytes = self.unflushed + next.map_or(0, |next| next.length.into());
        self.held > 0 && (self.posted.is_empty() || bytes > MOST_UNFLUSHED)
    }

    /// Gives the flush to post, which stands for all that are held. One must be due.
    pub fn release(&mut self) -> Request {
        self.posted.push_back(self.held - 1);
        (self.held, self.unflushed) = (0, 0);
        self.requests.pop_back().expect("a flush is held")
    }

    /// Notes that the oldest posted flush has succeeded, and gives those that it stood for.
    pub fn completed(&mut self) -> impl Iterator<Item = Request> {
        self.requests.drain(..self.posted.pop_front().expect("a flush is posted"))
    }

    /// Gives all the requests that are not posted, for a queue pair that has stopped.
    pub fn into_requests(self) -> VecDeque<Request> {
        self.requests
    }
}
