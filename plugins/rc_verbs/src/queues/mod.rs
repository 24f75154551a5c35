//! What is posted on queue pairs, and the room that it takes. Wire-up makes these, and the worker
//! drives them.
//!
//! Queue pairs are connected along a `path`. Each port in use has its `completions`, and a `budget`
//! that keeps them from overflowing. A connection's `messages` take `send_buffers` and `receives`. An
//! `access` is cut into shares, which a `rail` posts, through `bounce` buffers where the memory is
//! not registered. `short_puts` skip most of that, and a `gpu_flush` follows reads into a GPU.

mod access;
mod bounce;
mod budget;
mod completions;
mod counts;
mod gpu_flush;
mod messages;
mod path;
mod rail;
mod receives;
mod requests;
mod send_buffers;
mod short_puts;

pub use access::{Access, Operation, Pending, Run, Share};
pub use bounce::BounceBuffers;
pub use budget::Budget;
pub use completions::{BATCH, Completions};
pub use counts::Counts;
pub use messages::{Arrival, MAX_MESSAGE, MessageQueue, MessageQueuePair};
pub use path::{QueuePairInfo, Unconnected};
pub use rail::{Rail, RailContext, RailQueuePair};
pub use receives::{Receives, Slab};
pub use send_buffers::SendBuffers;
pub use short_puts::ShortPut;

/// What a work request is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Receive,
    Message,
    Access,
    GpuFlush,
}

/// The id of a work request. From its high bits down it holds the serial of its queue pair, the index
/// of its connection, its purpose, and its place in the send queue. A receive has only a place, which
/// is its buffer's index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WorkId(pub u64);

impl WorkId {
    const RECEIVE: Self = Self(0);
    const CONNECTION_BITS: u32 = 22;

    /// The id of a queue pair's requests. A completion may outlive its queue pair, and is then known
    /// by its `serial`.
    pub fn new(serial: u32, connection: usize, purpose: Purpose) -> Self {
        let owner = u64::from(serial) << Self::CONNECTION_BITS | connection as u64;
        Self((owner << 2 | purpose as u64) << u16::BITS)
    }

    #[inline]
    fn at(self, place: u16) -> u64 {
        self.0 | u64::from(place)
    }

    fn for_purpose(self, purpose: Purpose) -> Self {
        Self(self.0 & !(3 << u16::BITS) | (purpose as u64) << u16::BITS)
    }

    /// The same without its place.
    #[inline]
    pub fn queue(self) -> Self {
        Self(self.0 & !u64::from(u16::MAX))
    }

    #[inline]
    pub fn connection(self) -> usize {
        (self.0 >> (u16::BITS + 2)) as usize & ((1 << Self::CONNECTION_BITS) - 1)
    }

    #[inline]
    pub fn purpose(self) -> Purpose {
        [Purpose::Receive, Purpose::Message, Purpose::Access, Purpose::GpuFlush]
            [(self.0 >> u16::BITS) as usize & 3]
    }

    #[inline]
    pub fn place(self) -> u16 {
        self.0 as u16
    }
}
