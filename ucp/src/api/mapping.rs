//! A peer's region at an address of this process.

use std::fmt;

use ucp_proto::endpoint::PeerRef;

use super::{Endpoint, Worker};
use crate::memory::Runs;
use crate::runtime::Handle;
use crate::{RemoteKey, Result};

/// A peer's [`Region`](crate::Region), for this side's own loads and stores or those of its kernels.
///
/// If the peer is another process, its addresses stay mapped until it is dropped, even if that dies. They are the *region's*
/// only while the peer keeps the region and the endpoint stays open: nothing checks the key at an
/// access, and the peer may then reuse the memory. So whoever follows the pointer must know that
/// both hold, keep to the key's rights, and make no reference to bytes that others may write.
pub struct Mapping(Runs);

impl Endpoint {
    /// Maps the peer's region, which waits for the connection and for one answer. GPU memory is
    /// mapped for the primary context of `device`, or with `None` for the GPU that this side uses.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported), with the reason, if the peer is on another
    /// host, the memory cannot be shared, or the peer has no such region.
    pub fn map(&self, key: &RemoteKey, device: Option<u32>) -> Result<Mapping> {
        map(&self.worker, &self.peer, key, device)
    }
}

impl Worker {
    /// [`Endpoint::map`], for another front end than this API.
    #[doc(hidden)]
    pub fn map(&self, peer: &PeerRef, key: &RemoteKey) -> Result<Mapping> {
        map(&self.0, peer, key, None)
    }
}

fn map(worker: &Handle, peer: &PeerRef, key: &RemoteKey, device: Option<u32>) -> Result<Mapping> {
    let mut outcome = None;
    drop(worker.wait_until(worker.lock()?, None, |core| {
        outcome = core.map_region(peer, key, device).transpose();
        outcome.is_some()
    }));
    outcome.expect("a wait with no time limit ends with an outcome").map(Mapping)
}

impl Mapping {
    /// The region's first address.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.list.iter().next().map_or(0, |run| run.span.address) as *mut u8
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Mapping({} bytes at {:p})", self.0.len(), self.as_ptr())
    }
}
