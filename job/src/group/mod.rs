//! The ranks of a job.

mod access;
mod members;
mod outstanding;
mod waiting;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ucp::{Context, Endpoint, ErrorKind, Result, Worker};
use ucs::settings::general::JOB_TIMEOUT;

use self::members::Members;
use self::outstanding::Outstanding;
use crate::launcher::Launcher;
use crate::tree::{Seat, Tree};
use crate::{Communicator, about, invalid};

/// The ranks of a job, as one of them sees them: endpoints by rank, collective calls, and access to
/// [`Symmetric`](crate::Symmetric) arrays.
///
/// Clones share it, and any threads may use it. A rank *leaves* the job with the last of its clones,
/// heaps and arrays, which fails what other ranks still wait for. So end with a [`Group::barrier`].
#[derive(Clone)]
pub struct Group(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub tree: Tree,
    pub members: Members,
    pub context: Context,
    pub heaps_made: AtomicU64,
    outstanding: Outstanding,
}

impl Group {
    /// The group of the ranks that torchrun, srun or mpirun started, or a job of one if there is no
    /// launcher. Collective.
    ///
    /// They meet at a listener of rank 0. On one host, torchrun, srun and Open MPI need no settings,
    /// and only the same user is let in. MPICH needs `UCX_JOB_SECRET`, or a port in `UCX_JOB_ADDRESS`.
    /// Across hosts every job needs `UCX_JOB_SECRET`, and one under mpirun `UCX_JOB_ADDRESS` too.
    /// A launcher that gives only a rank, such as one that serves PMIx alone, needs `UCX_JOB_SIZE`.
    ///
    /// # Errors
    /// - [`Setting`](ucp::ErrorKind::Setting), if the job lacks one of those settings, if the
    ///   environment does not show which launcher gave the rank, or if the program is set-user-id
    ///   or the like and its caller's environment names a job.
    /// - [`TimedOut`](ucp::ErrorKind::TimedOut), if a rank does not arrive within `UCX_JOB_TIMEOUT`.
    /// - [`InvalidInput`](ucp::ErrorKind::InvalidInput), if two processes have one rank, or disagree
    ///   about the job's size.
    /// - [`Forbidden`](ucp::ErrorKind::Forbidden), if whoever listens at the job's port has another secret.
    pub fn join(context: &Context) -> Result<Self> {
        Self::new(context, &Launcher::join(context)?)
    }

    /// The group of a communicator's ranks. It has no further use for the communicator. Collective.
    pub fn new(context: &Context, communicator: &(impl Communicator + ?Sized)) -> Result<Self> {
        let seat = Seat { rank: communicator.rank(), size: communicator.size() };
        if seat.rank >= seat.size {
            return Err(invalid(format!("a job of {} has no rank {}", seat.size, seat.rank)));
        }
        let timeout = JOB_TIMEOUT.get(context.settings())?;
        let members = Members::introduce(context, communicator)?;
        let tree = Tree::new(seat, timeout, |rank| {
            members.endpoint(rank).cloned().map_err(|error| about(rank, error))
        })?;
        tree.agree("make a group", Ok(()))?;
        Ok(Self(Arc::new(Shared {
            tree,
            members,
            context: context.clone(),
            heaps_made: AtomicU64::new(0),
            outstanding: Outstanding::default(),
        })))
    }

    /// This process's rank, from 0.
    pub fn rank(&self) -> usize {
        self.0.tree.seat.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.tree.seat.size
    }

    /// The group's own worker. All tags are the program's, and so are active messages with ids
    /// below `0xffff_ff00`.
    pub fn worker(&self) -> &Worker {
        &self.0.members.worker
    }

    /// The endpoint to `rank`, which may be this one. It connects on first use.
    #[inline]
    pub fn endpoint(&self, rank: usize) -> Result<&Endpoint> {
        self.0.members.endpoint(rank).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => error,
            _ => self.0.tree.blame(rank, error),
        })
    }

    /// Waits until every rank has called it, and all their puts and atomics have arrived. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.0.tree.agree("pass a barrier", self.quiet())
    }

    /// The bytes that each rank passes, by rank. Their lengths may differ. Collective.
    pub fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.0.tree.gather("gather", Ok(bytes))
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Group(rank {} of {})", self.rank(), self.size())
    }
}
