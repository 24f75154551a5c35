//! What a context's registrations and workers share: the ports, and their open devices.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use ucs::memory::PciAddress;
use uct::{Error, Result};

use crate::fabric::{self, Port};
use crate::settings::Options;
use crate::verbs::{Adapter, Api};

type Distance = dyn Fn(PciAddress, PciAddress) -> u32 + Send + Sync;

pub struct Host {
    /// Random, so that a key of one context is not tried on another.
    pub id: u64,
    pub api: Arc<Api>,
    pub options: Options,
    /// Ranked, and never empty.
    pub ports: Vec<Port>,
    distance: Box<Distance>,
    adapters: Mutex<Vec<Arc<Adapter>>>,
    /// Distances come from sysfs, which is too slow to ask for each registration.
    choices: Mutex<FxHashMap<Option<PciAddress>, Arc<[u8]>>>,
}

impl Host {
    pub fn new(
        api: Api,
        options: Options,
        ports: Vec<Port>,
        distance: Box<Distance>,
    ) -> Result<Self> {
        let (adapters, choices) = Default::default();
        Ok(Self { id: random()?, api: Arc::new(api), options, ports, distance, adapters, choices })
    }

    pub fn port(&self, index: u8) -> &Port {
        &self.ports[usize::from(index)]
    }

    /// The device of a port, opened on first use.
    pub fn adapter(&self, port: u8) -> Result<Arc<Adapter>> {
        let (name, mut adapters) = (&self.port(port).device, self.adapters.lock());
        if let Some(open) = adapters.iter().find(|adapter| adapter.name == *name) {
            return Ok(Arc::clone(open));
        }
        let adapter = Adapter::open(&self.api, name)?;
        adapters.push(Arc::clone(&adapter));
        Ok(adapter)
    }

    /// The ports that carry the memory of `gpu`, or else host memory. There is at least one.
    pub fn rails(&self, gpu: Option<PciAddress>) -> Arc<[u8]> {
        let (ports, rails) = (&self.ports, self.options.rails);
        let choose = || match gpu {
            Some(gpu) => fabric::for_gpu(ports, rails, |nic| (self.distance)(gpu, nic)).into(),
            None => fabric::for_host(ports, rails).into(),
        };
        Arc::clone(self.choices.lock().entry(gpu).or_insert_with(choose))
    }
}

pub fn random() -> Result<u64> {
    random_bytes().map(u64::from_ne_bytes)
}

pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::system("get random bytes", std::io::Error::other(cause.to_string()))
    })?;
    Ok(bytes)
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::fabric::{Link, Locator};
    use crate::settings::tests::options;
    use crate::verbs::stand_in;

    pub fn on_bus(bus: u8) -> PciAddress {
        PciAddress { domain: 0, bus, slot: 0, function: 0 }
    }

    /// A host on the stand-in, as a release that lacks the functions `absent`. `nic0` is on bus 0 and
    /// `nic1` on bus 1. Its side channels stay on loopback.
    pub fn host(settings: &[(&str, &str)], absent: &[&str]) -> Host {
        let port = |bus| Port {
            device: format!("nic{bus}"),
            number: 1,
            locator: Locator { link: Link::INFINIBAND, lid: 1.into(), gid: [1; 16] },
            gid_index: 0,
            rate: 400.0,
            pci: Some(on_bus(bus)),
            numa_node: None,
        };
        let distance =
            Box::new(|one: PciAddress, other: PciAddress| one.bus.abs_diff(other.bus).into());
        let options = options(&[&[("RC_VERBS_WIREUP_DEVICES", "lo")], settings].concat());
        Host::new(stand_in::api(absent), options, vec![port(0), port(1)], distance).unwrap()
    }
}
