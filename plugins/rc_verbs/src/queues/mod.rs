//! What is posted on queue pairs, and the room that it takes. Wire-up makes these, and the worker
//! drives them.
//!
//! A `station` is a port's completion queue, and its `depot` has the buffers of messages, within a
//! `budget`. A `messenger` sends a connection's messages. An access is cut by a `plan` into requests,
//! which a `rail` posts. Short puts share their `flushes`.

mod budget;
mod counts;
mod depot;
mod flushes;
mod messenger;
pub mod plan;
mod rail;
mod station;

pub use counts::Counts;
pub use depot::{Depot, MAX_MESSAGE};
pub use messenger::Messenger;
pub use rail::{Rail, Track};
pub use station::{BATCH, FlushWords, Station};

/// The id of a work request: the serial of its send queue and its own place in that queue. Serial 0
/// is the shared receive queue, where the place is a buffer's index.
#[derive(Clone, Copy)]
pub struct WorkId(pub u64);

impl WorkId {
    const PLACE_BITS: u32 = 16;

    #[inline]
    fn new(serial: u64, place: u16) -> Self {
        Self(serial << Self::PLACE_BITS | u64::from(place))
    }

    #[inline]
    pub fn serial(self) -> u64 {
        self.0 >> Self::PLACE_BITS
    }

    #[inline]
    pub fn place(self) -> u16 {
        self.0 as u16
    }
}
