//! Puts into host memory that fit inline, and that found their rail with nothing waiting. Most puts are
//! such, so they are only noted here until a flush has followed them. One becomes an [`Access`] if its
//! queue pair stops.

use std::collections::VecDeque;

use uct::Token;

use super::{Access, Operation, Pending, Run, Share};
use crate::memory::PortKey;

#[derive(Clone, Copy)]
pub struct ShortPut {
    pub token: Token,
    pub run: Run,
    pub key: PortKey,
}

impl ShortPut {
    /// Gives its one share. It knows only one of the peer's ports, and fails if no rail leads there.
    fn into_access(self, pending: &mut Pending) -> Share {
        let Self { token, run, key } = self;
        let entry = pending.accesses.vacant_entry();
        let (index, mut whole) = (entry.key(), None);
        let access = Access {
            token,
            operation: Operation::Put,
            runs: vec![run],
            registration: 0,
            remote_keys: [key].into_iter().collect(),
            is_remote_on_gpu: false,
            shares: 0,
            outcome: Ok(()),
        };
        entry.insert(access).cut(index, run.length, 1, |share| whole = Some(share));
        whole.expect("it is not empty")
    }
}

/// Each with its place in the send queue, the oldest first.
#[derive(Default)]
pub struct ShortPuts(VecDeque<(u16, ShortPut)>);

/// The places that matter are never further apart than half their range.
#[inline]
fn is_before(place: u16, other: u16) -> bool {
    (place.wrapping_sub(other) as i16) < 0
}

impl ShortPuts {
    #[inline]
    pub fn push(&mut self, place: u16, put: ShortPut) {
        self.0.push_back((place, put));
    }

    /// Ends those that were posted before a flush at `place`, which has completed.
    #[inline]
    pub fn flushed(&mut self, place: u16, pending: &mut Pending) {
        while let Some((_, put)) = self.0.pop_front_if(|(its, _)| is_before(*its, place)) {
            pending.ended.push((put.token, Ok(())));
        }
    }

    /// Makes an access of each. It gives the shares of those before `place`, and then those of the others
    /// with their places.
    pub fn take(&mut self, place: u16, pending: &mut Pending) -> (Vec<Share>, Vec<(u16, Share)>) {
        let shares = self.0.drain(..).map(|(its, put)| (its, put.into_access(pending)));
        let (earlier, later): (Vec<_>, _) = shares.partition(|&(its, _)| is_before(its, place));
        (earlier.into_iter().map(|(_, share)| share).collect(), later)
    }
}
