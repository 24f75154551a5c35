//! Jobs of many ranks, under torchrun, srun or mpirun. Programs use this as `ucxide::job`.
//!
//! A [`Communicator`] introduces the ranks to each other, which makes them a [`Group`]. A group's
//! [`Heap`] holds [`Symmetric`] arrays, which lie at the same offset on every rank, so a place in
//! one and a rank name remote memory.
//!
//! Every rank makes the *collective* calls, in the same order and with the same arguments. If they
//! differ, or one rank cannot do its part, all get an error and the job goes on. If a rank dies,
//! leaves, or keeps the others waiting for `UCX_JOB_TIMEOUT`, the job has *failed*: from then on
//! whatever waits for other ranks gives an error, on every rank.

mod communicator;
mod group;
mod heap;
mod launcher;
mod loopback;
#[cfg(feature = "mpi")]
mod over_mpi;
mod tree;

pub use communicator::Communicator;
pub use group::Group;
pub use heap::{Element, Heap, Sink, Slice, Source, Symmetric};
use ucp::{Error, ErrorKind};
#[cfg(feature = "mpi")]
pub use {mpi, over_mpi::Mpi};

#[cold]
fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Says which rank an error is about, since a worker's id means nothing to the user of a job.
#[cold]
fn about(rank: usize, error: impl Into<Error>) -> Error {
    let error = error.into();
    Error::new(error.kind(), format!("rank {rank}: {error}"))
}
