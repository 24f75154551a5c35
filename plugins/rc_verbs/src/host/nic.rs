//! An open device, with what all its workers and peers share.

use std::sync::Arc;

use ibverbs_sys::ibv_access_flags as Flags;
use parking_lot::Mutex;
use uct::Result;

use crate::verbs::{Adapter, CompletionQueue, DeviceList, Pinned};

/// The length of each of the [`FlushPages`], which is that of the longest packet.
pub const PAGE: usize = 4096;

/// Memory for accesses whose bytes do not matter: flushes, and probes of a path. There are two pages,
/// so that no peer reads what another wrote.
pub struct FlushPages {
    /// Peers and this side may write it, and nobody reads it.
    pub sink: Pinned,
    /// Peers may read it, and nobody writes it. Its ordering is never relaxed.
    pub zeros: Pinned,
    /// For the queue pairs that only serve peers' accesses, and so never complete anything.
    pub idle_completions: Arc<CompletionQueue>,
}

pub struct Nic {
    pub adapter: Arc<Adapter>,
    pages: Mutex<Option<Arc<FlushPages>>>,
}

impl Nic {
    pub(super) fn open(devices: &DeviceList, name: &str) -> Result<Self> {
        Ok(Self { adapter: Adapter::open(devices, name)?, pages: Mutex::default() })
    }

    /// They are made on first use, since a device on which memory is only registered needs none.
    pub fn pages(&self) -> Result<Arc<FlushPages>> {
        let mut pages = self.pages.lock();
        let pages = match &mut *pages {
            Some(pages) => pages,
            place => place.insert(Arc::new(FlushPages {
                sink: Pinned::new(&self.adapter, PAGE, Flags::IBV_ACCESS_REMOTE_WRITE)?,
                zeros: Pinned::new(&self.adapter, PAGE, Flags::IBV_ACCESS_REMOTE_READ)?,
                idle_completions: CompletionQueue::new(&self.adapter, 1)?,
            })),
        };
        Ok(Arc::clone(pages))
    }
}
