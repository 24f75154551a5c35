//! The component: its devices, capabilities and costs.

use std::env;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use ucs::settings::{Declaration, Ternary, ValueError};

use uct::plugin::{Domain, Registered, Registrar, Services};
use uct::{
    Attributes, Capabilities, Cost, Device, Error, ErrorKind, Reach, RegisterRequest, Result,
};

use crate::fabric::{Port, PortState, Survey, Surveyor};
use crate::host::{Host, Placement};
use crate::memory::{Key, Registration};
use crate::queues::MAX_MESSAGE;
use crate::settings::{self, Options};
use crate::verbs::{Api, DeviceList};
use crate::worker::VerbsInterface;

/// The gigabytes a second at which a core copies a message in at one end and out at the other, and
/// at which the kernel pins pages and releases them.
const COPY_BANDWIDTH: f64 = 6.0;
const PINNING_BANDWIDTH: f64 = 30.0;

pub struct RcVerbs {
    host: Arc<Host>,
    has_atomics: bool,
}

impl Domain for RcVerbs {
    const NAME: &str = "rc_verbs";
    const SETTINGS: &[Declaration] = settings::DECLARATIONS;
    type Interface = VerbsInterface;

    fn open(services: &Services<'_>) -> Result<Self> {
        let options = Options::read(services)?;
        let sysfs = sysfs_root();
        let mut survey = Surveyor::new(&sysfs, &options).survey();
        if survey.ports.is_empty() {
            return Err(absence(&survey, services));
        }
        let devices = Api::load().and_then(DeviceList::get).map_err(fault)?;
        for port in survey.ports.extract_if(.., |port| !devices.has(&port.device)) {
            let reason = "has no libibverbs provider, or no file in /dev/infiniband";
            survey.left_out.push(format!("{} {reason}", port.name()));
        }
        if survey.ports.is_empty() {
            return Err(absence(&survey, services));
        }
        survey.left_out.iter().for_each(|reason| log::debug!("{reason}"));
        let host = Host::new(devices, sysfs, options, survey.ports, Placement::current())?;
        let has_atomics = host.nic(host.info.preferred).map_err(fault)?.adapter.has_atomics();
        Ok(Self { has_atomics, host: Arc::new(host) })
    }

    fn attributes(&self) -> Attributes {
        let options = &self.host.options;
        let mut capabilities = Capabilities::MESSAGES
            | Capabilities::PUT
            | Capabilities::GET
            | Capabilities::REGISTER
            | Capabilities::KEEP_REGISTRATIONS;
        let direct = options.gpu_direct != Ternary::No;
        let dmabuf = direct && options.dmabuf && self.host.api().knows_dmabuf();
        capabilities.set(Capabilities::ATOMICS, self.has_atomics);
        capabilities.set(Capabilities::ACCESS_DEVICE_MEMORY, direct);
        capabilities.set(Capabilities::FORBID_STAGING, options.gpu_direct == Ternary::Yes);
        capabilities.set(Capabilities::DMABUF_IMPORT, dmabuf);
        capabilities.set(Capabilities::UNIQUE_KEYS, self.host.api().knows_iova());

        let (port, rails) = (self.host.port(0), self.host.rails.len() as f64);
        let link = port.rate / 8.0;
        // Microseconds for a packet and for a registration, and the rate of a stream of messages.
        // A software device pays for each message with a system call, and has no card to program.
        let (latency, registering, messages) = match port.pci {
            Some(_) => (1.5, 30.0, (link.recip() + COPY_BANDWIDTH.recip()).recip()),
            None => (10.0, 5.0, link.min(COPY_BANDWIDTH) / 2.0),
        };
        let mut attributes = Attributes::new(capabilities, Reach::NETWORK);
        attributes.max_message = MAX_MESSAGE;
        attributes.max_key = Key::LONGEST;
        // Up to here a copy is quicker than a registration.
        attributes.max_unregistered = if port.pci.is_some() { 256 << 10 } else { 16 << 10 };
        attributes.message = Cost::new(latency, messages);
        attributes.access = Cost::new(2.0 * latency, link * rails);
        attributes.register = Cost::new(registering * rails, PINNING_BANDWIDTH / rails);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        let (host, gpus) = (&self.host, self.host.topology.gpus());
        let users =
            gpus.iter().map(|gpu| (format!("GPU {}", gpu.pci), host.gpu_rails(gpu.pci).ports));
        let users: Vec<_> =
            [("host memory".into(), Arc::clone(&host.rails))].into_iter().chain(users).collect();
        let describe = |links: &[Port]| {
            let (port, mut device) = (&links[0], Device::new(links[0].name()));
            let PortState { address, gid_index, traffic_class, .. } = port.state;
            device.pci = port.pci;
            device.details = format!(
                "speed: {} Gbit/s\naddress: {address}\nGID index: {gid_index}\ntraffic class: {traffic_class}\n",
                port.rate
            );
            if links.len() > 1 {
                let _ = writeln!(device.details, "bonded links: {}", links.len());
            }
            for (memory, rails) in &users {
                if rails.iter().any(|&rail| host.port(rail).name() == device.name) {
                    let _ = writeln!(device.details, "chosen for: {memory}");
                }
            }
            device
        };
        Ok(host.ports.chunk_by(|one, other| one.name() == other.name()).map(describe).collect())
    }

    fn interface(&self) -> Result<VerbsInterface> {
        // `Exhausted` would fail the whole worker, which other transports may still serve.
        VerbsInterface::open(&self.host).map_err(fault)
    }

    fn registrar(&self) -> Option<&dyn Registrar> {
        Some(self)
    }
}

// SAFETY: a registration is its regions, and a device does not reach a region that is released.
unsafe impl Registrar for RcVerbs {
    unsafe fn register(
        &self,
        request: &RegisterRequest<'_>,
        key: &mut Vec<u8>,
    ) -> Result<Registered> {
        // SAFETY: the caller keeps the memory until it deregisters.
        let registration =
            unsafe { Registration::new(&self.host, request) }.map_err(|error| {
                match (error.kind(), self.host.options.gpu_direct) {
                    (ErrorKind::Unsupported, Ternary::Yes) => {
                        let reason = format!("{error}; UCX_IB_GPU_DIRECT_RDMA=yes forbids staging");
                        Error::new(ErrorKind::Unsupported, reason)
                    }
                    _ => error,
                }
            })?;
        if !request.rights.is_empty() {
            registration.write_key(self.host.info.id, request.rights, key);
        }
        Ok(Registered::new(registration.into_handle(), request.span))
    }

    unsafe fn deregister(&self, handle: u64) {
        // SAFETY: by this function's contract.
        unsafe { Registration::release(handle) }
    }
}

/// Where sysfs is. libibverbs takes that from the same variable.
fn sysfs_root() -> PathBuf {
    let chosen = env::var_os("SYSFS_PATH").filter(|_| !ucs::privilege::is_privileged());
    chosen.map_or_else(|| "/sys".into(), PathBuf::from)
}

/// An error of a device that is there. Unlike for one that is absent, the user is warned of it.
fn fault(error: Error) -> Error {
    Error::new(ErrorKind::Unreachable, error.to_string())
}

fn absence(survey: &Survey, services: &Services<'_>) -> Error {
    let reasons = survey.left_out.join("; ");
    match survey.unmet_setting {
        Some(setting) => setting.refuse(services, ValueError::new(reasons)).into(),
        None if reasons.is_empty() => {
            Error::new(ErrorKind::NoDevice, "there is no RDMA device in /sys/class/infiniband")
        }
        None => {
            let kind = if survey.is_present { ErrorKind::Unreachable } else { ErrorKind::NoDevice };
            Error::new(kind, format!("no RDMA port can be used: {reasons}"))
        }
    }
}
