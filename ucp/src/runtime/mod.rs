//! Who runs a worker's core, and how the others wait.
//!
//! The core is single-threaded. It sits in a [`SharedCore`](shared::SharedCore), behind a `lock`
//! with a `bias` for the thread that uses it most. While anything waits, one thread is responsible
//! for progress:
//!
//! 1. a blocked thread that spins, which is the one that came last (`wait`);
//! 2. or else a blocked thread that sleeps on the core's descriptor. The rest are followers, each on
//!    a `parker` that only its own operation wakes (`waiters`);
//! 3. or else, for futures, a `driver` task on tokio, if the worker has been attached to it;
//! 4. or else the context's `service` thread, for futures, for transfers that the application has
//!    left unfinished, and for a worker that is not being called (`duty`, `takeover`).
//!
//! One rule keeps wake-ups from being lost: whoever lets go of the lock leaves one of those in
//! charge, and leaves the transports armed if that one sleeps on the descriptor (`shared`).
//!
//! Arming costs each message a system call. So while other threads call at a high rate (`traffic`),
//! the sleeper *stands by* instead: it leaves the descriptor, looks at a counter every
//! [`STANDBY_PERIOD`](traffic::STANDBY_PERIOD) without taking the lock, and takes over when the
//! calls stop.

mod bias;
#[cfg(feature = "tokio")]
mod driver;
mod duty;
mod handle;
mod lock;
mod parker;
mod reactor;
mod reference;
mod service;
mod shared;
mod spinning;
mod takeover;
mod traffic;
mod wait;
mod waiters;

pub(crate) use handle::Handle;
pub(crate) use reference::{RequestRef, WorkerRef};
pub(crate) use service::Service;
pub use shared::Guard;
