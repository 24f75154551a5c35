//! A set of made-up hosts that can reach one another.

use std::path::Path;
use std::sync::Arc;

use super::sysfs::Sysfs;
use super::{Host, Kind};
use crate::shared::fabric::{MAX_HOSTS, SharedFabric};

/// Hosts and the networks between them. It lives in a folder, and outlasts this value.
///
/// Its methods, and those of [`Host`], panic if the folder cannot be used.
#[derive(Clone)]
pub struct Fabric(Arc<SharedFabric>);

impl Fabric {
    /// Makes a fabric without hosts in `folder`, which exists and which the caller removes.
    pub fn create(folder: &Path) -> Self {
        let shared = SharedFabric::create(folder).unwrap_or_else(|cause| {
            panic!("cannot create a fabric in {}: {cause}", folder.display())
        });
        Self(Arc::new(shared))
    }

    /// Adds a host, with all its links up.
    pub fn add_host(&self, kind: Kind) -> Host {
        let index = self.0.state.host_count.add(1) as usize;
        assert!(index < MAX_HOSTS, "a fabric has at most {MAX_HOSTS} hosts");
        self.0.state.hosts[index].kind.set(kind as u64);
        let host = Host::new(Arc::clone(&self.0), index);
        let sysfs = Sysfs(host.sysfs());
        sysfs.add_gpus(kind);
        host.ports().for_each(|port| sysfs.add_device(port));
        host
    }

    /// Sets the longest payload that passes between different ports, which is 4096 at first.
    /// Longer packets are lost, and the ports report what they did before.
    pub fn set_mtu(&self, bytes: u32) {
        self.0.state.mtu.set(bytes);
    }
}
