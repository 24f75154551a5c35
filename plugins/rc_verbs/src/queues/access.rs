//! A connection's puts, gets and atomics that are not complete, and their shares.

use std::mem;

use slab::Slab;
use smallvec::SmallVec;
use uct::{Error, RemoteAtomic, Result, Token};

use super::BounceBuffers;
use crate::memory::{PortKey, Registration};
use crate::settings::MOST_RAILS;

/// A rail is worth a share of this many bytes.
const LEAST_SHARE: u64 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Put,
    Get,
    /// Its one run has the word that it fetches into as its local side.
    Atomic(RemoteAtomic),
    /// Reads one byte and drops it, which shows that the key lives.
    CheckKey,
}

/// A run of bytes: its address in this process, and the iova by which the peer's NIC knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub local: u64,
    pub remote: u64,
    pub length: u64,
}

pub struct Access {
    pub token: Token,
    pub operation: Operation,
    /// None is empty.
    pub runs: Vec<Run>,
    /// The handle of the local registration, which the caller keeps until the access ends, or 0.
    pub registration: u64,
    pub remote_keys: SmallVec<[PortKey; MOST_RAILS]>,
    pub is_remote_on_gpu: bool,
    /// The shares that have yet to be finished.
    pub shares: usize,
    pub outcome: Result<()>,
}

/// Some consecutive bytes of an access, which one rail carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Its access, among the [`Pending`].
    pub access: usize,
    /// The run that it starts in, and its offset there.
    run: usize,
    offset: u64,
    pub length: u64,
}

impl Share {
    /// The bytes that it starts with, as far as they are one run. It is not empty.
    #[inline]
    pub fn front(&self, runs: &[Run]) -> Run {
        let Run { local, remote, length } = runs[self.run];
        Run {
            local: local + self.offset,
            remote: remote + self.offset,
            length: self.length.min(length - self.offset),
        }
    }

    /// Drops `length` bytes of its [front](Share::front).
    #[inline]
    pub fn advance(&mut self, runs: &[Run], length: u64) {
        (self.offset, self.length) = (self.offset + length, self.length - length);
        if self.offset == runs[self.run].length {
            (self.run, self.offset) = (self.run + 1, 0);
        }
    }

    #[inline]
    pub fn parts(mut self, runs: &[Run]) -> impl Iterator<Item = Run> {
        std::iter::from_fn(move || {
            let part = (self.length > 0).then(|| self.front(runs))?;
            self.advance(runs, part.length);
            Some(part)
        })
    }

    /// Splits off at most `most` bytes from the front.
    #[inline]
    fn split_off(&mut self, runs: &[Run], most: u64) -> Self {
        let front = Self { length: self.length.min(most), ..*self };
        let rest = self.length - front.length;
        while rest > 0 && self.length > rest {
            self.advance(runs, self.front(runs).length.min(self.length - rest));
        }
        self.length = rest;
        front
    }
}

impl Access {
    #[inline]
    pub fn local(&self) -> Option<&Registration> {
        // SAFETY: the caller of the access keeps the registration while the access is pending.
        unsafe { Registration::borrow(self.registration) }
    }

    /// The GPU that holds its local side, if one does.
    #[inline]
    pub fn local_gpu(&self) -> Option<u32> {
        self.local()?.gpu
    }

    #[inline]
    pub fn writes(&self) -> bool {
        matches!(self.operation, Operation::Put | Operation::Atomic(_))
    }

    /// Cuts the access, whose number is `index` and which has `length` bytes, into shares for `rails`
    /// rails. They are equal, or else each fills a bounce buffer.
    #[inline]
    pub fn cut(&mut self, index: usize, length: u64, rails: usize, mut give: impl FnMut(Share)) {
        let each = match self.registration {
            0 => BounceBuffers::LONGEST as u64,
            _ if length < 2 * LEAST_SHARE => length,
            _ => length.div_ceil((length / LEAST_SHARE).min(rails as u64)),
        };
        let mut rest = Share { access: index, run: 0, offset: 0, length };
        while rest.length > 0 {
            self.shares += 1;
            give(rest.split_off(&self.runs, each));
        }
    }
}

#[derive(Default)]
pub struct Pending {
    pub accesses: Slab<Access>,
    /// Those that have ended, and are yet to be reported.
    pub ended: Vec<(Token, Result<()>)>,
    /// Emptied lists of runs, so that an access need not allocate one.
    spare_runs: Vec<Vec<Run>>,
}

impl Pending {
    /// A list that has been this long is not kept.
    const LONGEST_SPARE: usize = 1 << 16;

    #[inline]
    pub fn empty_runs(&mut self) -> Vec<Run> {
        self.spare_runs.pop().unwrap_or_default()
    }

    /// Notes that a rail is done with `share`.
    #[inline]
    pub fn finish(&mut self, share: Share) {
        let access = &mut self.accesses[share.access];
        access.shares -= 1;
        if access.shares == 0 {
            let mut runs = mem::take(&mut access.runs);
            self.ended.push((access.token, mem::replace(&mut access.outcome, Ok(()))));
            self.accesses.remove(share.access);
            runs.clear();
            if runs.capacity() <= Self::LONGEST_SPARE {
                self.spare_runs.push(runs);
            }
        }
    }

    #[cold]
    pub fn fail(&mut self, share: Share, cause: Error) {
        self.accesses[share.access].outcome = Err(cause);
        self.finish(share);
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    pub fn shares(runs: &[Run], registration: u64, rails: usize) -> Vec<Share> {
        let mut access = Access {
            token: Token(1),
            operation: Operation::Get,
            runs: runs.to_vec(),
            registration,
            remote_keys: SmallVec::new(),
            is_remote_on_gpu: false,
            shares: 0,
            outcome: Ok(()),
        };
        let mut shares = Vec::new();
        access.cut(0, runs.iter().map(|run| run.length).sum(), rails, |share| shares.push(share));
        shares
    }

    /// Runs with these lengths, each with or without a gap before it on either side.
    pub fn runs(longest: u64) -> impl Strategy<Value = Vec<Run>> {
        vec((0..2u64, 0..2u64, 1..longest), 1..30).prop_map(|steps| {
            let (mut local, mut remote) = (1000, 9000);
            let next = |(local_gap, remote_gap, length)| {
                let run = Run { local: local + local_gap, remote: remote + remote_gap, length };
                (local, remote) = (run.local + length, run.remote + length);
                run
            };
            steps.into_iter().map(next).collect()
        })
    }

    pub fn bytes(runs: impl IntoIterator<Item = Run>) -> Vec<(u64, u64)> {
        runs.into_iter()
            .flat_map(|run| (0..run.length).map(move |at| (run.local + at, run.remote + at)))
            .collect()
    }

    #[test]
    fn only_long_accesses_are_striped_and_their_shares_are_equal() {
        let lengths = |length, registration, rails| -> Vec<u64> {
            shares(&[Run { local: 0, remote: 0, length }], registration, rails)
                .iter()
                .map(|share| share.length)
                .collect()
        };
        assert_eq!(lengths(65_535, 1, 4), [65_535]);
        assert_eq!(lengths(65_537, 1, 4), [32_769, 32_768]);
        assert_eq!(lengths(6 << 30, 1, 3), [2 << 30; 3]);
        assert_eq!(lengths(40_000, 0, 1), [16_384, 16_384, 7232]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn the_shares_hold_exactly_the_runs(runs in runs(9000), registration in 0..2u64, rails in 1..5usize) {
            let parts = shares(&runs, registration, rails).into_iter().flat_map(|share| share.parts(&runs));
            prop_assert!(bytes(parts) == bytes(runs.clone()));
        }
    }
}
