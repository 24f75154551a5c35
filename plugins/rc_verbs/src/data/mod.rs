//! The worker's side of the transport.
//!
//! The `interface` holds a `station` for each port in use and its `connection`s. A connection sends
//! through its `messenger`, with buffers from the station's `depot`; and it cuts each `access` by a
//! `plan` into requests for its `rail`s. `progress` turns completions and notices into events.

mod access;
mod budget;
mod connection;
mod counts;
mod depot;
mod interface;
mod messenger;
mod plan;
mod progress;
mod rail;
mod station;

pub use depot::{Depot, MAX_MESSAGE};
pub use interface::VerbsInterface;
pub use messenger::Messenger;
pub use plan::Limits;
pub use rail::{Rail, Track};
pub use station::Station;

/// The id of a work request: the serial of its send queue and its own place in that queue. Serial 0
/// is the shared receive queue, where the place is a buffer's index.
#[derive(Clone, Copy)]
struct WorkId(u64);

impl WorkId {
    const PLACE_BITS: u32 = 16;

    #[inline]
    fn new(serial: u64, place: u16) -> Self {
        Self(serial << Self::PLACE_BITS | u64::from(place))
    }

    #[inline]
    fn serial(self) -> u64 {
        self.0 >> Self::PLACE_BITS
    }

    #[inline]
    fn place(self) -> u16 {
        self.0 as u16
    }
}
