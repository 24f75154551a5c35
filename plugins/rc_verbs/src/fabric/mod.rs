//! This host's RDMA ports, and the choice among them. All of it comes from sysfs, so no device is
//! opened until it is used.

mod address;
mod choice;
mod gid;
mod partition;
mod survey;
mod sysfs;
#[cfg(test)]
mod tests;

use ucs::memory::PciAddress;

pub use address::{HostInfo, Link, PortAddress, PortInfo};
pub use choice::{
    Candidate, PortPair, PortSet, for_accesses, for_gpu, for_host, for_messages, rank,
};

pub use survey::{Survey, Surveyor};

/// No more ports than this are used, or accepted from a peer.
pub const MOST_PORTS: usize = 32;

/// A port that was up and allowed when the context was made. A bond appears once for each of its
/// links, since a queue pair uses only one of them.
#[derive(Clone, Debug)]
pub struct Port {
    pub device: String,
    pub number: u8,
    /// What it was then.
    pub state: PortState,
    /// Gigabits a second.
    pub rate: f64,
    /// A software device has no card.
    pub pci: Option<PciAddress>,
    pub numa_node: Option<u32>,
}

/// What can change while a port is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortState {
    pub address: PortAddress,
    pub gid_index: u8,
    pub pkey_index: u16,
    pub traffic_class: u8,
    pub network_device: Option<String>,
}

impl Port {
    /// Its name in `UCX_NET_DEVICES`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }
}
