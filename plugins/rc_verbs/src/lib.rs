//! The `rc_verbs` transport: reliable connected queue pairs on InfiniBand and RoCE.
//!
//! - `fabric` finds this host's ports and chooses among them.
//! - `verbs` owns the objects of libibverbs, which it opens at run time.
//! - `memory` registers memory and makes its keys.
//! - `wireup` is a thread that joins queue pairs over a TCP side channel, which also reports the
//!   peer's death. It needs no calls from the application, so a passive target stays reachable.
//! - `data` is the worker's side: messages, remote accesses and their completions.
//!
//! Messages have a queue pair of their own, and accesses one for each pair of ports and direction.
//! A refused access ends its queue pair, so it is kept away from everything that cannot be redone.

mod data;
mod domain;
mod fabric;
mod host;
mod memory;
mod settings;
mod verbs;
mod wireup;

#[cfg(fuzzing)]
pub use wireup::fuzz;

uct::module!(unsafe "rc_verbs": domain::RcVerbs);
