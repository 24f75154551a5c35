//! The component: its devices, capabilities and costs.

use std::fmt::Write;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use ucs::settings::{Declaration, Ternary, ValueError};
use ucs::topology::Topology;
use uct::plugin::{Domain, Registered, Registrar, Services};
use uct::{
    Attributes, Capabilities, Cost, Device, Error, ErrorKind, Reach, RegisterRequest, Result,
};

use crate::fabric::{self, MOST_PORTS, Survey};
use crate::host::Host;
use crate::memory::{Key, Registration};
use crate::queues::MAX_MESSAGE;
use crate::settings::{self, Options};
use crate::verbs::{Adapter, Api};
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
        let mut survey = fabric::survey(Path::new("/sys"), &options);
        if survey.ports.is_empty() {
            return Err(absence(&survey, services));
        }
        let api = Api::load()?;
        let known = Adapter::names(&api);
        for port in survey.ports.extract_if(.., |port| !known.contains(&port.device)) {
            let reason = "has no libibverbs provider, or no file in /dev/infiniband";
            survey.left_out.push(format!("{} {reason}", port.name()));
        }
        if survey.ports.is_empty() {
            return Err(absence(&survey, services));
        }
        survey.left_out.iter().for_each(|reason| log::debug!("{reason}"));
        fabric::rank(&mut survey.ports, current_numa_node());
        survey.ports.truncate(MOST_PORTS);
        let host = Host::new(api, options, survey.ports, Box::new(services.distance()))?;
        let first = host.adapter(0);
        let first = first.map_err(|error| Error::new(ErrorKind::NoDevice, error.to_string()))?;
        Ok(Self { has_atomics: first.has_atomics(), host: Arc::new(host) })
    }

    fn attributes(&self) -> Attributes {
        let options = &self.host.options;
        let mut capabilities = Capabilities::MESSAGES
            | Capabilities::PUT
            | Capabilities::GET
            | Capabilities::REGISTER
            | Capabilities::KEEP_REGISTRATIONS;
        let direct = options.gpu_direct != Ternary::No;
        let dmabuf = direct && options.dmabuf && self.host.api.knows_dmabuf();
        capabilities.set(Capabilities::ATOMICS, self.has_atomics);
        capabilities.set(Capabilities::ACCESS_DEVICE_MEMORY, direct);
        capabilities.set(Capabilities::FORBID_STAGING, options.gpu_direct == Ternary::Yes);
        capabilities.set(Capabilities::DMABUF_IMPORT, dmabuf);

        let (port, rails) = (self.host.port(0), self.host.rails(None).len() as f64);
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
        attributes.message = Cost::new(latency, messages);
        attributes.access = Cost::new(2.0 * latency, link * rails);
        attributes.register = Cost::new(registering * rails, PINNING_BANDWIDTH / rails);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        let gpus = Topology::system().gpus();
        let describe = |(index, port): (u8, &fabric::Port)| {
            let mut device = Device::new(port.name());
            device.pci = port.pci;
            device.details = format!(
                "speed: {} Gbit/s\naddress: {}\nGID index: {}\n",
                port.rate, port.locator, port.gid_index
            );
            for gpu in [None].into_iter().chain(gpus.iter().map(|gpu| Some(gpu.pci))) {
                if self.host.rails(gpu).contains(&index) {
                    let memory = gpu.map_or("host memory".into(), |pci| format!("GPU {pci}"));
                    let _ = writeln!(device.details, "chosen for: {memory}");
                }
            }
            device
        };
        Ok((0..).zip(&self.host.ports).map(describe).collect())
    }

    fn interface(&self) -> Result<VerbsInterface> {
        // `Exhausted` would fail the whole worker, which other transports may still serve.
        VerbsInterface::open(&self.host)
            .map_err(|error| Error::new(ErrorKind::Failed, error.to_string()))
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
            registration.write_key(self.host.id, request.rights, key);
        }
        Ok(Registered::new(registration.into_handle(), request.span))
    }

    unsafe fn deregister(&self, handle: u64) {
        // SAFETY: by this function's contract.
        unsafe { Registration::release(handle) }
    }
}

fn absence(survey: &Survey, services: &Services<'_>) -> Error {
    let reasons = survey.left_out.join("; ");
    if survey.lacks_gid_index {
        settings::GID_INDEX.refuse(services, ValueError::new(reasons)).into()
    } else if reasons.is_empty() {
        Error::new(ErrorKind::NoDevice, "there is no RDMA device in /sys/class/infiniband")
    } else {
        Error::new(ErrorKind::NoDevice, format!("no RDMA port can be used: {reasons}"))
    }
}

fn current_numa_node() -> Option<u32> {
    let (mut node, unused) = (0u32, ptr::null_mut::<u32>());
    // SAFETY: the call writes only `node`.
    (unsafe { libc::syscall(libc::SYS_getcpu, unused, &raw mut node, unused) } == 0).then_some(node)
}
