//! What a group needs of whatever started the job.

use ucp::{Context, Result};

/// Introduces the ranks of a job to each other. It is used only while a [`Group`](crate::Group) is
/// made, so it need not be fast.
///
/// [`Group::join`](crate::Group::join) needs none, and `Mpi` comes with the `mpi` feature. Implement it
/// to meet in another way, such as through a key-value store. What it gathers lets whoever reads it
/// connect to the job.
pub trait Communicator {
    /// This process's rank, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// The bytes that each rank passes, by rank. Their lengths may differ.
    ///
    /// # Errors
    /// One from [`Error::new`](ucp::Error::new), in bounded time, if a rank does not take part.
    fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Waits until every rank has called it.
    ///
    /// # Errors
    /// As for [`Communicator::allgather`].
    fn barrier(&self) -> Result<()> {
        self.allgather(&[]).map(drop)
    }

    /// Whether the ranks are known to reach each other over loopback, so that they need listen
    /// nowhere else. Collective.
    #[doc(hidden)]
    fn shares_loopback(&self, _: &Context) -> Result<bool> {
        Ok(self.size() == 1)
    }
}
