//! Remote memory access: puts, gets and atomics.
//!
//! With a grant the initiator reaches a region by itself. Otherwise a put is a message that the target
//! receives into its region, a get asks the target to send one, and an atomic is a question.

pub(crate) mod atomics;
pub(crate) mod grants;
pub(crate) mod initiator;
pub(crate) mod single_run;
pub(super) mod target;
