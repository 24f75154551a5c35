//! Jobs of real processes.
//!
//! The tests of `heap` start four ranks each. With `UCXIDE_TEST_LAUNCHED` set they are themselves a
//! rank, so that a launcher can run them: `mpirun -n 4 jobs heap:: --test-threads=1`.
//! `UCXIDE_TEST_HEAP` names the memory of their heaps.

mod failures;
mod fixture;
mod heap;
mod launchers;
mod mapping;
mod meeting;
#[cfg(feature = "mpi")]
mod over_mpi;
mod scale;
