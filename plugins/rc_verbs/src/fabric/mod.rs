//! This host's RDMA ports, and the choice among them. All of it comes from sysfs, so no device is
//! opened until it is used.

mod choice;
mod gid;
mod locator;
mod survey;
#[cfg(test)]
mod tests;

use ucs::memory::PciAddress;

pub use choice::{Pairing, for_gpu, for_host, pair, rank};
pub use locator::{Link, Locator};
pub use survey::{Survey, survey};

/// No more ports than this are used, or accepted from a peer.
pub const MOST_PORTS: usize = 32;

/// A port that is up and allowed.
#[derive(Clone, Debug)]
pub struct Port {
    pub device: String,
    pub number: u8,
    pub locator: Locator,
    pub gid_index: u8,
    /// Gigabits a second.
    pub rate: f64,
    /// A software device has no card.
    pub pci: Option<PciAddress>,
    pub numa_node: Option<u32>,
}

impl Port {
    /// Its name in `UCX_NET_DEVICES`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }
}
