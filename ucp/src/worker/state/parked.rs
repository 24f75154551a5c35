//! Requests that have a peer's announcement or access in hand, and wait for the application's GPU
//! work. That may never end once the peer has died, so they fail with their connection.

use rustc_hash::FxHashMap;
use ucs::error::{Error, ErrorKind, Result};

use crate::request::RequestId;

/// The most bytes that one peer's waiting accesses may hold. Each also counts for [`OVERHEAD`].
const MOST_BYTES: usize = 256 << 20;
const OVERHEAD: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Parked {
    /// What each counts for.
    requests: FxHashMap<RequestId, usize>,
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
    pub fn add_access(&mut self, id: RequestId, length: usize) {
        self.requests.insert(id, length + OVERHEAD);
        self.bytes += length + OVERHEAD;
    }

    /// Adds a receive, unless it is an access and so is here already.
    pub fn add_receive(&mut self, id: RequestId) {
        self.requests.entry(id).or_default();
    }

    pub fn remove(&mut self, id: RequestId) {
        self.bytes -= self.requests.remove(&id).unwrap_or(0);
    }

    pub fn into_requests(self) -> impl Iterator<Item = RequestId> {
        self.requests.into_keys()
    }
}
