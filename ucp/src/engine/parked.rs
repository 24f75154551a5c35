//! Operations that have a peer's announcement or access in hand, and wait for the application's GPU
//! work. That may never end once the peer has died, so they fail with their connection.

use rustc_hash::FxHashMap;

use super::{Engine, OpId, PeerKey};
use crate::{Error, ErrorKind, Result};

/// The most bytes that one peer's waiting accesses may hold. Each also counts for [`OVERHEAD`].
const MOST_BYTES: usize = 256 << 20;
const OVERHEAD: usize = 4 << 10;

/// One session's.
#[derive(Default)]
pub(super) struct Parked {
    /// The bits of each operation's id, and what it counts for.
    ops: FxHashMap<u64, usize>,
    bytes: usize,
}

impl Parked {
    /// Checks that another of the peer's accesses may wait.
    pub fn check_room(&self) -> Result<()> {
        if self.bytes < MOST_BYTES {
            return Ok(());
        }
        let message = format!("{} MiB of one peer's accesses wait for the GPU", MOST_BYTES >> 20);
        Err(Error::new(ErrorKind::Exhausted, message))
    }

    /// Adds one of the peer's accesses, which keeps a payload of `length` bytes.
    pub fn add_access(&mut self, op: OpId, length: usize) {
        self.ops.insert(op.0, length + OVERHEAD);
        self.bytes += length + OVERHEAD;
    }

    /// Adds a receive, unless it is an access and so is here already.
    pub fn add_receive(&mut self, op: OpId) {
        self.ops.entry(op.0).or_default();
    }

    pub fn into_ops(self) -> impl Iterator<Item = OpId> {
        self.ops.into_keys().map(OpId)
    }
}

impl Engine {
    /// Notes that `op` waits no longer.
    pub(super) fn unpark(&mut self, key: PeerKey, op: OpId) {
        if let Some(session) = self.peers.session(key) {
            session.parked.bytes -= session.parked.ops.remove(&op.0).unwrap_or(0);
        }
    }
}
