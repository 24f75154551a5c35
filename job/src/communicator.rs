//! What a group needs of whatever started the job.

use ucp::Result;

/// Introduces the ranks of a job to each other. It is used only while a [`Group`](crate::Group) is
/// made, so it need not be fast.
///
/// [`Launcher`](crate::Launcher) needs nothing but environment variables, and `Mpi` comes with the
/// `mpi` feature. Implement it to meet in another way, such as through a key-value store. Its calls
/// should fail in bounded time, and what it gathers lets whoever reads it connect to the job.
pub trait Communicator {
    /// This process's rank, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Waits until every rank has called it.
    fn barrier(&self) -> Result<()> {
        self.allgather(&[]).map(drop)
    }

    /// The bytes that each rank passes, by rank. Their lengths may differ.
    fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;
}
