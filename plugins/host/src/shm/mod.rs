//! The `shm` transport: rings and buffers in memory that two processes share.
//!
//! All of that memory is sealed memfds, so it has no name, outlives no process and cannot shrink
//! under a peer. Each connection has a Unix socket, which carries descriptors and wake-ups, and
//! whose closing reports the peer's death. Messages never touch it.

mod channel;
mod channels;
mod doorbell;
mod handshake;
mod interface;
mod listener;
mod memfd;
mod memory;
mod poller;
mod socket;

use ucs::memory::MemoryKind;
use ucs::settings::Declaration;
use uct::plugin::{Allocator, Domain, Mapper, Services};
use uct::{Attributes, Capabilities, Cost, Device, Reach, Result};

use self::interface::ShmInterface;
use self::memory::{HUGE_PAGE_LIMIT, Memory};

/// The domain of `shm`.
pub struct Shm(Memory);

impl Domain for Shm {
    const NAME: &str = "shm";
    const SETTINGS: &[Declaration] = &[HUGE_PAGE_LIMIT.declaration()];
    type Interface = ShmInterface;

    fn open(services: &Services<'_>) -> Result<Self> {
        Ok(Self(Memory::new(HUGE_PAGE_LIMIT.get(services)?)))
    }

    fn attributes(&self) -> Attributes {
        let capabilities = Capabilities::MESSAGES
            | Capabilities::DESCRIPTORS
            | Capabilities::ALLOCATE
            | Capabilities::MAP
            | Capabilities::KEEP_MAPPINGS;
        let mut attributes = Attributes::new(capabilities, Reach::HOST);
        attributes.kinds = MemoryKind::PLAIN.bit();
        attributes.max_message = crate::ring::MAX_MESSAGE;
        attributes.max_key = memory::KEY_LENGTH;
        // Two copies, each on its own core.
        attributes.message = Cost::new(0.08, 8.0);
        // One `memcpy` through a mapping.
        attributes.access = Cost::new(0.01, 30.0);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("memory")])
    }

    fn interface(&self) -> Result<ShmInterface> {
        ShmInterface::new()
    }

    fn allocator(&self) -> Option<&dyn Allocator> {
        Some(&self.0)
    }

    fn mapper(&self) -> Option<&dyn Mapper> {
        Some(&self.0)
    }
}
