//! Hosts on the simulated libibverbs, for the tests of this crate.

use std::ops::Deref;
use std::sync::Arc;

use sim_verbs::{Fabric, Kind};
use tempfile::TempDir;

use super::{Host, Placement};
use crate::fabric::Surveyor;
use crate::settings::tests::options;
use crate::verbs::{Api, DeviceList};

/// A host with the ports `mlx5_0` and `mlx5_1`. Its side channels stay on loopback.
pub struct TestHost {
    pub host: Arc<Host>,
    pub simulated: sim_verbs::Host,
    fabric: Arc<(Fabric, TempDir)>,
}

impl TestHost {
    /// One on a fabric of its own, whose libibverbs lacks the functions `absent`.
    pub fn new(settings: &[(&str, &str)], absent: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::on(Arc::new((Fabric::create(folder.path()), folder)), settings, absent)
    }

    /// Another on the same fabric.
    pub fn neighbour(&self, settings: &[(&str, &str)]) -> Self {
        Self::on(Arc::clone(&self.fabric), settings, &[])
    }

    fn on(fabric: Arc<(Fabric, TempDir)>, settings: &[(&str, &str)], absent: &[&str]) -> Self {
        let simulated = fabric.0.add_host(Kind::Plain);
        simulated.enter();
        // SAFETY: the simulated functions behave as their namesakes do.
        let api = unsafe {
            Api::resolve(|name| sim_verbs::symbol(name).filter(|_| !absent.contains(&name)))
        };
        let (sysfs, devices) = (simulated.sysfs(), DeviceList::get(api.unwrap()).unwrap());
        let options = options(&[&[("RC_VERBS_WIREUP_DEVICES", "lo")], settings].concat());
        let ports = Surveyor::new(sysfs, &options).survey().ports;
        let host = Host::new(devices, sysfs.into(), options, ports, Placement::default()).unwrap();
        Self { host: Arc::new(host), simulated, fabric }
    }
}

impl Deref for TestHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
