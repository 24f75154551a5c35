//! The `rc_verbs` transport: reliable connected queue pairs on InfiniBand and RoCE.
//!
//! - `fabric` finds this host's ports and chooses among them.
//! - `verbs` owns the objects of libibverbs, which it opens at run time.
//! - `host` is what a context's workers share: the open devices, and the state of their ports.
//! - `memory` registers memory and makes its keys.
//! - `queues` posts messages and accesses, and keeps them within the device's limits.
//! - `wireup` is a thread that connects queue pairs over a TCP side channel, which also reports the
//!   peer's death. It needs no calls from the application, so a passive target stays reachable.
//! - `worker` is the interface: its connections, and the events that it reports.
//!
//! Each uses only those listed before it.
//!
//! Messages have a queue pair of their own, and accesses one for each pair of ports and direction.
//! A refused access ends its queue pair, so it is kept away from everything that cannot be redone.

mod domain;
mod fabric;
mod host;
mod memory;
mod queues;
mod settings;
mod verbs;
mod wireup;
mod worker;

#[cfg(fuzzing)]
pub use wireup::fuzz;

// SAFETY: reliable queue pairs deliver what the peer sent, and a token leaves its connection's table
// as it is reported.
uct::module!(unsafe "rc_verbs": domain::RcVerbs);
