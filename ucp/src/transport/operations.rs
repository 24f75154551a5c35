//! The operations that a worker has under way: messages that a transport has yet to finish, puts,
//! gets, atomics and copies.
//!
//! An event arrives while its transport is busy reporting it. So what would call that transport is
//! queued here, and runs before the same call of the worker returns.

use std::collections::VecDeque;
use std::sync::Arc;

use std::time::Duration;

use slab::Slab;
use smallvec::SmallVec;
use ucs::error::{Error, Result};
use uct::{Access, Interface, Posted, Token};

use super::cpu_copies::{Batch, CpuQueue};
use super::{CpuCopy, InterfaceId, Interfaces, Job, Route};
use crate::memory::{Allocation, CopyPool, DeviceCopy};

/// Where a pending operation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Site {
    Connection(Route),
    Copier(InterfaceId),
}

/// What an operation is, with the worker's `N`.
enum Kind<N> {
    /// One call of a transport.
    Single(N),
    /// With the time by which it must end, and the memory on both sides.
    DeviceCopy {
        next: N,
        deadline: Option<Duration>,
        _memory: SmallVec<[Arc<Allocation>; 2]>,
    },
    Job(Box<Posting<N>>),
    Batch(Box<Batch<N>>),
}

struct Posting<N> {
    job: Job,
    next: N,
    /// The posts that were made, and those of them that have not ended.
    made: usize,
    outstanding: usize,
    is_all_made: bool,
    error: Option<Error>,
}

/// Says whether two of a worker's operations are for one peer.
pub(crate) trait Owned {
    fn is_for_same_peer(&self, other: &Self) -> bool;
}

pub(crate) struct Operations<N> {
    /// A token is a key here plus one, with the number of the post in its high half.
    pending: Slab<(Site, Kind<N>)>,
    /// The jobs with posts to make, and those that have found no room for one.
    unposted: VecDeque<usize>,
    refused: Vec<usize>,
    cpu: CpuQueue<N>,
    /// Batches of copies that have found no room.
    refused_batches: Vec<Batch<N>>,
    finished: VecDeque<(N, Result<()>)>,
}

impl<N> Default for Operations<N> {
    fn default() -> Self {
        Self {
            pending: Slab::new(),
            unposted: VecDeque::new(),
            refused: Vec::new(),
            cpu: CpuQueue::default(),
            refused_batches: Vec::new(),
            finished: VecDeque::new(),
        }
    }
}

impl<N: Owned> Operations<N> {
    /// Whether any is under way.
    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty() || self.has_copies()
    }

    pub fn has_copies(&self) -> bool {
        !self.cpu.is_empty()
    }

    /// Whether any waits for room in its transport.
    pub fn has_refused(&self) -> bool {
        !(self.refused.is_empty() && self.refused_batches.is_empty())
    }

    pub fn waiting_jobs(&self) -> usize {
        self.unposted.len() + self.refused.len()
    }

    pub fn any_at(&self, site: Site) -> bool {
        self.pending.iter().any(|(_, (pending_at, _))| *pending_at == site)
    }

    /// An operation that has ended, with its result.
    #[inline]
    pub fn next_finished(&mut self) -> Option<(N, Result<()>)> {
        self.finished.pop_front()
    }

    /// Reports an operation that has ended at once, or could not start.
    #[inline]
    pub fn finish(&mut self, next: N, result: Result<()>) {
        self.finished.push_back((next, result));
    }

    /// The token that the next call of [`Operations::await_token`] stands for.
    #[inline]
    pub fn next_token(&self) -> Token {
        Token(self.pending.vacant_key() as u64 + 1)
    }

    /// Keeps `next` until a transport reports [`Operations::next_token`].
    #[inline]
    pub fn await_token<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, site: Site, next: N) {
        self.keep(interfaces, site, Kind::Single(next));
    }

    #[inline]
    fn keep<O: Copy>(
        &mut self,
        interfaces: &mut Interfaces<O>,
        site: Site,
        kind: Kind<N>,
    ) -> usize {
        interfaces.add_user(site.interface());
        self.pending.insert((site, kind))
    }

    /// Queues a job.
    ///
    /// # Safety
    /// `next` keeps the local side of each piece valid, and the peer has offered the other.
    pub unsafe fn post<O: Copy>(
        &mut self,
        interfaces: &mut Interfaces<O>,
        route: Route,
        job: Job,
        next: N,
    ) {
        let posting =
            Posting { job, next, made: 0, outstanding: 0, is_all_made: false, error: None };
        let key = self.keep(interfaces, Site::Connection(route), Kind::Job(Box::new(posting)));
        self.unposted.push_back(key);
    }

    #[inline]
    pub fn copy_by_cpu(&mut self, copy: CpuCopy<N>) {
        self.cpu.push(copy);
    }

    /// Starts a device's copy, which is to end by `deadline`.
    ///
    /// # Safety
    /// `memory` or `next` keeps both sides alive, and no reference to the destination exists until
    /// `next` comes back.
    pub unsafe fn copy_by_device<O: Copy>(
        &mut self,
        interfaces: &mut Interfaces<O>,
        (copier, copy): (InterfaceId, &DeviceCopy),
        memory: SmallVec<[Arc<Allocation>; 2]>,
        deadline: Duration,
        next: N,
    ) {
        let token = self.next_token();
        // SAFETY: by this function's contract.
        match interfaces[copier].get().and_then(|copier| unsafe { copy.start(copier, token) }) {
            Ok(Posted::Pending) => {
                let kind = Kind::DeviceCopy { next, deadline: Some(deadline), _memory: memory };
                self.keep(interfaces, Site::Copier(copier), kind);
            }
            done => self.finish(next, done.map(drop)),
        }
    }

    /// Reports, once each, the devices' copies that are late, and gives the next deadline.
    pub fn find_late_copies(
        &mut self,
        now: Duration,
        mut report: impl FnMut(&N),
    ) -> Option<Duration> {
        let deadlines = self.pending.iter_mut().filter_map(|(_, (_, kind))| {
            let Kind::DeviceCopy { next, deadline, .. } = kind else { return None };
            deadline.take_if(|deadline| *deadline <= now).inspect(|_| report(next));
            *deadline
        });
        deadlines.min()
    }

    /// Has what found no room tried again.
    pub fn retry<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, pool: &CopyPool) {
        self.unposted.extend(self.refused.drain(..));
        for batch in std::mem::take(&mut self.refused_batches) {
            self.copy(interfaces, pool, batch);
        }
    }

    /// Posts the jobs that are queued, and says whether there were any.
    #[inline]
    pub fn post_jobs<O: Copy>(&mut self, interfaces: &mut Interfaces<O>) -> bool {
        let has_jobs = !self.unposted.is_empty();
        while let Some(key) = self.unposted.pop_front() {
            self.post_job(interfaces, key);
        }
        has_jobs
    }

    fn post_job<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, key: usize) {
        let (Site::Connection(route), Kind::Job(posting)) = &mut self.pending[key] else { return };
        while posting.error.is_none() {
            if posting.job.must_wait(posting.made, posting.outstanding) {
                return self.refused.push(key);
            }
            let token = Token((posting.made as u64) << 32 | (key as u64 + 1));
            let posted = interfaces[route.interface].get().and_then(|interface| {
                // SAFETY: whoever queued the job has vouched for it.
                Ok(unsafe { posting.job.post(posting.made, interface, *route, token) }
                    .transpose()?)
            });
            match posted {
                Ok(None) => break,
                Ok(Some(Posted::Busy)) => return self.refused.push(key),
                Ok(Some(posted)) => posting.outstanding += usize::from(posted == Posted::Pending),
                Err(error) => posting.error = Some(error),
            }
            posting.made += 1;
        }
        posting.is_all_made = true;
        if posting.outstanding == 0 {
            self.end(interfaces, key, Ok(()));
        }
    }

    /// Makes the next batch of short copies, if `budget` has bytes left, and says whether it did.
    #[inline]
    pub fn copy_short<O: Copy>(
        &mut self,
        interfaces: &mut Interfaces<O>,
        pool: &CopyPool,
        budget: &mut usize,
    ) -> bool {
        self.cpu.next_short(budget).map(|batch| self.copy(interfaces, pool, batch)).is_some()
    }

    /// Copies a slice of a long copy, and says whether there was one.
    pub fn copy_slice<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, pool: &CopyPool) -> bool {
        self.cpu
            .next_slice(pool.threads())
            .map(|batch| self.copy(interfaces, pool, batch))
            .is_some()
    }

    #[inline]
    fn copy<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, pool: &CopyPool, batch: Batch<N>) {
        let Some((route, direction)) = batch.via else {
            let length = batch.pieces.iter().map(|piece| piece.length as usize).sum();
            // SAFETY: whoever made the copies has vouched for their pieces.
            unsafe { pool.copy(&batch.pieces, length, batch.whole) };
            return self.conclude(batch, Ok(()));
        };
        let (access, token) = (Access::new(direction, &batch.pieces), self.next_token());
        // SAFETY: as above.
        let start =
            |it: &mut Interface| Ok(unsafe { it.access(route.connection, &access, token) }?);
        match interfaces[route.interface].get().and_then(start) {
            Ok(Posted::Busy) => self.refused_batches.push(batch),
            Ok(Posted::Pending) => {
                self.keep(interfaces, Site::Connection(route), Kind::Batch(Box::new(batch)));
            }
            done => self.conclude(batch, done.map(drop)),
        }
    }

    #[inline]
    fn conclude(&mut self, batch: Batch<N>, result: Result<()>) {
        let report = |next, result| self.finished.push_back((next, result));
        self.cpu.conclude(batch, result, report);
    }

    /// Takes a transport's report.
    pub fn on_completed<O: Copy>(
        &mut self,
        interfaces: &mut Interfaces<O>,
        token: Token,
        result: Result<()>,
    ) {
        let key = (token.0 as u32 as usize).wrapping_sub(1);
        match self.pending.get_mut(key) {
            Some((_, Kind::Job(posting))) => {
                posting.outstanding -= 1;
                posting.job.on_post_ended((token.0 >> 32) as usize);
                posting.error = posting.error.take().or(result.err());
                if posting.outstanding == 0 && posting.is_all_made {
                    self.end(interfaces, key, Ok(()));
                }
            }
            Some(_) => self.end(interfaces, key, result),
            None => {}
        }
    }

    fn end<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, key: usize, result: Result<()>) {
        let (site, kind) = self.pending.remove(key);
        interfaces[site.interface()].users -= 1;
        match kind {
            Kind::Single(next) | Kind::DeviceCopy { next, .. } => self.finish(next, result),
            Kind::Job(posting) => self.finish(posting.next, posting.error.map_or(result, Err)),
            Kind::Batch(batch) => self.conclude(*batch, result),
        }
    }

    /// Ends what is pending at a site that has stopped, and so touches no memory any more.
    pub fn fail_at<O: Copy>(&mut self, interfaces: &mut Interfaces<O>, site: Site, error: &Error) {
        let there = self.pending.iter().filter(|(_, (pending_at, _))| *pending_at == site);
        for key in there.map(|(key, _)| key).collect::<Vec<_>>() {
            interfaces[site.interface()].users -= 1;
            match self.pending.remove(key).1 {
                Kind::Single(next) | Kind::DeviceCopy { next, .. } => {
                    self.finish(next, Err(error.clone()))
                }
                Kind::Job(posting) => self.finish(posting.next, Err(error.clone())),
                Kind::Batch(batch) => self.refused_batches.push(*batch),
            }
        }
        self.unposted.retain(|&key| self.pending.contains(key));
        self.refused.retain(|&key| self.pending.contains(key));
        let is_there = |batch: &mut Batch<N>| {
            batch.via.is_some_and(|(route, _)| Site::Connection(route) == site)
        };
        for batch in self.refused_batches.extract_if(.., is_there).collect::<Vec<_>>() {
            batch.abandon().for_each(|next| self.finish(next, Err(error.clone())));
        }
    }

    /// Ends the CPU's copies that are `unwanted`, and has such jobs make no more posts.
    pub fn cancel(&mut self, unwanted: impl Fn(&N) -> bool, error: &Error) {
        self.unposted.extend(self.refused.drain(..));
        for &key in &self.unposted {
            if let (_, Kind::Job(posting)) = &mut self.pending[key]
                && unwanted(&posting.next)
            {
                posting.error.get_or_insert_with(|| error.clone());
            }
        }
        self.cpu.cancel(unwanted, error, |next, result| self.finished.push_back((next, result)));
    }
}

impl Site {
    fn interface(self) -> InterfaceId {
        let (Self::Connection(Route { interface, .. }) | Self::Copier(interface)) = self;
        interface
    }
}
