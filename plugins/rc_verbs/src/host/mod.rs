//! What a context's registrations and workers share: the ports, their open devices, and what is
//! known of the paths from them.

mod nic;
mod placement;
mod status;
#[cfg(test)]
pub mod tests;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;

use ibverbs_sys::{
    IBV_EVENT_CLIENT_REREGISTER, IBV_EVENT_DEVICE_FATAL, IBV_EVENT_GID_CHANGE,
    IBV_EVENT_LID_CHANGE, IBV_EVENT_PKEY_CHANGE, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR,
    IBV_EVENT_SM_CHANGE,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use ucs::event::{EpollSet, EventFlags};
use ucs::memory::PciAddress;
use ucs::topology::{Distance, Topology};
use uct::{Error, Result};

pub use self::nic::{Nic, PAGE};
pub use self::placement::Placement;
pub use self::status::{PortChange, Status};
use crate::fabric::{self, HostInfo, MOST_PORTS, Port, PortInfo, PortSet, Surveyor};
use crate::settings::Options;
use crate::verbs::{Api, DeviceList};

/// The ports that carry a GPU's memory, and how far they are from it.
#[derive(Clone)]
pub struct GpuRails {
    pub ports: Arc<[u8]>,
    pub distance: Distance,
}

pub struct Host {
    /// Its id is random, so that a key of one context is not tried on another.
    pub info: HostInfo,
    pub options: Options,
    /// Ranked, and never empty.
    pub ports: Vec<Port>,
    /// The ports that carry host memory. There is at least one, and the first is preferred for messages.
    pub rails: Arc<[u8]>,
    pub rail_set: PortSet,
    pub status: Status,
    pub topology: Topology,
    sysfs: PathBuf,
    devices: DeviceList,
    nics: Mutex<Vec<Arc<Nic>>>,
    /// An epoll set of the open devices' asynchronous events.
    events: EpollSet,
    /// Distances come from sysfs, which is too slow to ask for each registration.
    gpus: Mutex<FxHashMap<PciAddress, GpuRails>>,
}

impl Host {
    /// `ports` is not empty.
    pub fn new(
        devices: DeviceList,
        sysfs: PathBuf,
        options: Options,
        mut ports: Vec<Port>,
        placement: Placement,
    ) -> Result<Self> {
        fabric::rank(&mut ports);
        ports.truncate(MOST_PORTS);
        let rails =
            fabric::for_host(&ports, options.rails, placement.numa_node, placement.local_rank);
        let describe =
            |port: &Port| PortInfo { address: port.state.address, rate: (port.rate as u16).into() };
        let events =
            EpollSet::new().map_err(|cause| Error::system("create an epoll set", cause))?;
        Ok(Self {
            info: HostInfo {
                id: random()?,
                ports: ports.iter().map(describe).collect(),
                preferred: rails[0],
            },
            status: Status::new(&ports),
            topology: Topology::at(&sysfs),
            rail_set: rails.iter().copied().collect(),
            rails: rails.into(),
            nics: Mutex::default(),
            gpus: Mutex::default(),
            options,
            ports,
            sysfs,
            devices,
            events,
        })
    }

    pub fn api(&self) -> &Api {
        &self.devices.api
    }

    pub fn port(&self, index: u8) -> &Port {
        &self.ports[usize::from(index)]
    }

    /// The device of a port, opened on first use.
    pub fn nic(&self, port: u8) -> Result<Arc<Nic>> {
        let (name, mut nics) = (&self.port(port).device, self.nics.lock());
        if let Some(open) = nics.iter().find(|nic| nic.adapter.name == *name) {
            return Ok(Arc::clone(open));
        }
        let nic = Arc::new(Nic::open(&self.devices, name)?);
        self.events
            .add(nic.adapter.event_descriptor(), 0, EventFlags::IN)
            .map_err(|cause| Error::system("watch a device's events", cause))?;
        nics.push(Arc::clone(&nic));
        // While it was closed, it could tell of no change.
        self.examine(name);
        Ok(nic)
    }

    pub fn gpu_rails(&self, gpu: PciAddress) -> GpuRails {
        let choose = || {
            let distance = |nic| self.topology.distance(gpu, nic);
            let turn = self.topology.gpus().iter().position(|known| known.pci == gpu).unwrap_or(0);
            let ports = fabric::for_gpu(&self.ports, self.options.rails, distance, turn);
            GpuRails {
                distance: self.port(ports[0]).pci.map_or(Distance::Unknown, distance),
                ports: ports.into(),
            }
        };
        self.gpus.lock().entry(gpu).or_insert_with(choose).clone()
    }

    /// Readable while [`Host::read_events`] has work.
    pub fn event_descriptor(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    /// Reads the asynchronous events of the open devices, and tells the subscribers of
    /// [`Host::status`] what has changed.
    pub fn read_events(&self) {
        for nic in self.nics.lock().iter() {
            let name = &nic.adapter.name;
            while let Some(event) = nic.adapter.next_event() {
                log::debug!("{name} reports the event {event}");
                match event {
                    IBV_EVENT_PORT_ACTIVE
                    | IBV_EVENT_PORT_ERR
                    | IBV_EVENT_LID_CHANGE
                    | IBV_EVENT_PKEY_CHANGE
                    | IBV_EVENT_GID_CHANGE
                    | IBV_EVENT_SM_CHANGE
                    | IBV_EVENT_CLIENT_REREGISTER => self.examine(name),
                    IBV_EVENT_DEVICE_FATAL => {
                        // A device that has gone leaves its descriptor readable for ever.
                        self.events.remove(nic.adapter.event_descriptor());
                        self.ports_of(name).for_each(|(index, _)| {
                            self.status.set(index, Err("has failed".into()))
                        });
                    }
                    // What befalls a queue shows in its completions too.
                    _ => {}
                }
            }
        }
    }

    fn ports_of<'a>(&'a self, device: &'a str) -> impl Iterator<Item = (u8, &'a Port)> {
        (0..).zip(&self.ports).filter(move |(_, port)| port.device == device)
    }

    fn examine(&self, device: &str) {
        let surveyor = Surveyor::new(&self.sysfs, &self.options);
        for (index, port) in self.ports_of(device) {
            self.status
                .set(index, surveyor.state(device, port.number).map_err(|unusable| unusable.0));
        }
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
