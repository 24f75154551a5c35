//! Runs a test's body in several real processes.
//!
//! ```no_run
//! use ucxide_tests::{Job, pattern};
//!
//! Job::pair().run(|rank| match rank.index() {
//!     0 => rank.endpoint().send(7, &pattern::bytes(1, 100)).unwrap(),
//!     _ => {
//!         let mut bytes = vec![0; 100];
//!         rank.worker().recv(7, &mut bytes).unwrap();
//!         pattern::check(1, &bytes);
//!     }
//! });
//! ```
//!
//! A [`Job`] starts the processes, each of which gets a [`Rank`]. The variables of [`machine`] fit
//! the same binaries to other transports, other GPUs and slow machines.

pub mod chaos;
pub mod crowd;
pub mod cuda;
pub mod fork;
pub mod hosts;
pub mod idling;
mod job;
mod launch;
pub mod leaving;
mod link;
pub mod loss;
pub mod machine;
pub mod model;
pub mod network;
pub mod pattern;
mod rank;
mod report;
#[cfg(doctest)]
mod soundness;
pub mod threads;
pub mod usage;

pub use job::Job;
pub use rank::Rank;
