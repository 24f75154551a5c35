//! Ucxide's public API between real processes, on host memory.
//!
//! Everything outside `particular` holds on any transport; `--skip particular::` leaves out the
//! tests that name theirs.

mod active;
mod allocations;
mod asynchronous;
mod atomics;
mod blocks;
mod cancelling;
mod closing;
mod connecting;
mod credit;
mod deadlines;
mod empty;
mod fixture;
mod forking;
mod idling;
mod listening;
mod losses;
mod mishaps;
mod one_sided;
mod overlap;
mod own_buffers;
mod particular;
mod peer_loss;
mod protocols;
mod read_only;
mod reconnecting;
mod refusals;
mod settings;
mod statistics;
mod streams;
mod strided;
mod tags;
mod threads;
mod values;
mod waking;
