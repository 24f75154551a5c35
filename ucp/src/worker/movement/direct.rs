//! One side's copy straight to or from its peer's memory: through a mapping, or with a transport's
//! put and get.

use rustc_hash::FxHashMap;
use ucp_proto::memory::pair_by_owners;
use ucp_proto::select::Way;
use ucp_proto::wire::Remote;
use ucs::error::{Error, ErrorKind, Result};
use uct::{Capabilities, Direction};

use super::local_plan::LocalPlan;
use super::{exports, local};
use crate::memory::{CopyJob, Pieces, Registrations, Runs};
use crate::transport::{CpuCopy, Job, Local, Post, Route, SLICE};
use crate::worker::state::{AccessLane, Connection, Owner, Services, Step};

/// Each side comes with the offset at which its `length` bytes start.
pub(crate) struct Move<'a> {
    pub way: Way,
    pub direction: Direction,
    pub local: (&'a Runs, usize),
    pub remote: (&'a Remote, usize),
    pub length: usize,
}

/// A poll's worth of copies of this length take no longer than a slice of a long one.
const LONGEST_AT_ONCE: usize = SLICE / 32;

impl Move<'_> {
    /// Makes the copy now, if it is a short `memcpy`.
    ///
    /// # Safety
    /// The local side is the memory of a request that is held, and the peer has offered the other.
    #[inline]
    pub unsafe fn make_now(&self, cx: &Services, conn: &mut Connection) -> Option<Result<()>> {
        let is_on_host = self.local.0.class.is_host() && self.remote.0.class.is_host();
        (self.way == Way::Mapping && is_on_host && self.length <= LONGEST_AT_ONCE).then(|| {
            // SAFETY: by this function's contract, and the mapping outlives the copy.
            self.map(cx, conn).map(|mapped| unsafe { self.job(&mapped).on_host() })
        })
    }

    #[inline]
    fn map(&self, cx: &Services, conn: &mut Connection) -> Result<Runs> {
        let (remote, offset) = self.remote;
        exports::map(cx, conn, remote, offset..offset + self.length, self.local.0.device())
    }

    #[inline]
    fn job<'a>(&'a self, mapped: &'a Runs) -> CopyJob<'a> {
        let (destination, source) = match self.direction {
            Direction::Put => ((mapped, 0), self.local),
            Direction::Get => (self.local, (mapped, 0)),
        };
        CopyJob { destination, source, length: self.length }
    }

    /// # Safety
    /// The local side is the memory of the request that `step` holds, and the peer has offered the other.
    #[inline]
    pub unsafe fn start(self, cx: &mut Services, conn: &mut Connection, step: Step) {
        cx.is_unsettled = true;
        // SAFETY: by this function's contract.
        unsafe {
            match self.way {
                Way::Mapping => self.through_mapping(cx, conn, step),
                Way::Access => self.by_transport(cx, conn, step),
            }
        }
    }

    /// # Safety
    /// As for [`Move::start`].
    #[inline]
    unsafe fn through_mapping(self, cx: &mut Services, conn: &mut Connection, step: Step) {
        match self.map(cx, conn) {
            // SAFETY: by this function's contract.
            Ok(mapped) => unsafe { local::copy(cx, self.job(&mapped), count_copy(conn, step)) },
            Err(error) => cx.operations.finish(step, Err(error)),
        }
    }

    /// # Safety
    /// As for [`Move::start`].
    unsafe fn by_transport(self, cx: &mut Services, conn: &mut Connection, step: Step) {
        let route = match access_route(cx, conn) {
            Ok(route) => route,
            Err(error) => return cx.operations.finish(step, Err(error)),
        };
        let lane = &cx.interfaces[route.interface].transport.attributes;
        let (direction, uses_cpu) = (self.direction, lane.can(Capabilities::ACCESS_USES_CPU));
        if lane.can(Capabilities::REGISTER) {
            // It is not counted: disconnecting stops a NIC, and to wait for it could be to wait for ever.
            return match self.keyed_job(cx, route) {
                // SAFETY: by this function's contract.
                Ok(job) => unsafe { cx.operations.post(&mut cx.interfaces, route, job, step) },
                Err(error) => cx.operations.finish(step, Err(error)),
            };
        }
        let Self { local: (local, local_at), remote: (remote, remote_at), length, .. } = self;
        let pieces = match direction {
            Direction::Put => remote.list.pieces_from(remote_at, (&local.list, local_at), length),
            Direction::Get => local.list.pieces_from(local_at, (&remote.list, remote_at), length),
        };
        let step = count_copy(conn, step);
        // SAFETY: by this function's contract.
        unsafe {
            if uses_cpu {
                return cx.operations.copy_by_cpu(CpuCopy::remote(route, direction, pieces, step));
            }
            let posts = vec![Post { pieces, local: Local::Handle(0), key: Vec::new() }];
            let job = Job::Access { direction, posts, _registrations: Registrations::default() };
            cx.operations.post(&mut cx.interfaces, route, job, step);
        }
    }

    /// One post for each pair of a local registration and a remote key.
    fn keyed_job(&self, cx: &Services, route: Route) -> Result<Job> {
        let Self {
            direction, local: (local, local_at), remote: (remote, remote_at), length, ..
        } = *self;
        let (here, there) = (local_at..local_at + length, remote_at..remote_at + length);
        let lane = &cx.interfaces[route.interface].transport;
        let plan = LocalPlan::new(&cx.resources, lane, local, here)?;
        let remote_keys: FxHashMap<u64, &[u8]> = remote.each_key().collect();
        let post = |((own, theirs), pieces)| {
            Some(Post { pieces, local: plan.local(own), key: remote_keys.get(&theirs)?.to_vec() })
        };
        let groups = pair_by_owners(plan.list.iter(), remote.list.slice(there), direction);
        let posts = groups.into_iter().map(post).collect::<Option<_>>();
        let posts = posts
            .ok_or_else(|| Error::new(ErrorKind::Failed, "the peer gave no key for its memory"))?;
        Ok(Job::Access { direction, posts, _registrations: plan.registrations })
    }
}

/// Keeps this side from saying its last goodbye until the step has come back.
#[inline]
fn count_copy(conn: &mut Connection, step: Step) -> Step {
    conn.copies += 1;
    Step { is_copy: true, ..step }
}

/// Has the peer's NIC confirm that each key of `remote` lives.
pub(crate) fn check_keys(cx: &mut Services, conn: &mut Connection, remote: &Remote, step: Step) {
    let check = |(_, key): (u64, &[u8])| Post {
        pieces: Pieces::new(),
        local: Local::Handle(0),
        key: key.to_vec(),
    };
    let posts = remote.each_key().map(check).collect();
    let job =
        Job::Access { direction: Direction::Get, posts, _registrations: Registrations::default() };
    // SAFETY: the job has no pieces.
    unsafe { post(cx, conn, job, step) };
}

/// Gives a job to the peer's access lane.
///
/// # Safety
/// As for [`Move::start`], for the job's pieces.
pub(crate) unsafe fn post(cx: &mut Services, conn: &mut Connection, job: Job, step: Step) {
    cx.is_unsettled = true;
    match access_route(cx, conn) {
        // SAFETY: by this function's contract.
        Ok(route) => unsafe { cx.operations.post(&mut cx.interfaces, route, job, step) },
        Err(error) => cx.operations.finish(step, Err(error)),
    }
}

#[inline]
fn access_route(cx: &mut Services, conn: &mut Connection) -> Result<Route> {
    let (address, link) = match &conn.access {
        AccessLane::Tried(route) => return route.clone(),
        AccessLane::Untried(address, link) => (address, link),
    };
    let lane = conn.lanes.access().map_err(|reason| Error::new(ErrorKind::Unsupported, reason));
    let route = lane.and_then(|lane| cx.interfaces.connect(lane, address, link));
    match &route {
        Ok(route) => cx.interfaces.assign(*route, Owner::Access),
        Err(error) => log!(Info, "worker {}'s heap memory will be copied twice: {error}", conn.id),
    }
    conn.access = AccessLane::Tried(route.clone());
    route
}
