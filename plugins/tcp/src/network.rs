//! This host's side of the network: its addresses, and which of them the settings allow.

use std::cmp::Reverse;
use std::fs;
use std::net::IpAddr;
use std::num::NonZeroU64;

use if_addrs::IfAddr;
use rustix::net::AddressFamily;
use ucs::memory::PciAddress;
use ucs::topology::{self, Topology};
use uct::{Device, Error, ErrorKind, Result};

use crate::settings::Options;

/// One address of one network device.
#[derive(Clone, Debug)]
pub struct Local {
    pub device: String,
    pub ip: IpAddr,
    pub prefix: u8,
    pub pci: Option<PciAddress>,
    /// The speed of the link in megabits a second, or 0 if that is not known.
    pub megabits: u32,
}

impl Local {
    pub fn shares_subnet(&self, other: IpAddr) -> bool {
        let common = match (self.ip, other) {
            (IpAddr::V4(ours), IpAddr::V4(other)) => {
                (ours.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(ours), IpAddr::V6(other)) => {
                (ours.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common >= self.prefix.into()
    }

    /// How good the link is; more is better. Any card beats a virtual device.
    pub fn grade(&self) -> u8 {
        self.megabits.checked_ilog2().unwrap_or(0) as u8 + u8::from(self.pci.is_some())
    }
}

#[derive(Clone, Debug)]
pub struct Network {
    /// The addresses that may be used: loopback first, then the best first.
    pub allowed: Vec<Local>,
    /// The addresses of every device, allowed or not.
    pub own: Vec<IpAddr>,
    /// Equal for processes that share a kernel and a network namespace, where that can be told.
    pub place: Option<NonZeroU64>,
}

impl Network {
    /// Asks the kernel. It is an error if `options` leave no address.
    pub fn discover(options: &Options) -> Result<Self> {
        let mut present = if_addrs::get_if_addrs()
            .map_err(|cause| Error::system("list network devices", cause))?;
        // A link-local IPv6 address needs a scope, which means nothing on another host.
        present.retain(|interface| {
            interface.is_oper_up()
                && !matches!(interface.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local())
        });
        let rank = |ip| options.families.iter().position(|&wanted| wanted == family(ip));
        let mut allowed: Vec<Local> = (present.iter())
            .filter(|found| options.devices.allows(&found.name, None) && rank(found.ip()).is_some())
            .map(describe)
            .collect();
        allowed
            .sort_by_key(|local| (!local.ip.is_loopback(), Reverse(local.grade()), rank(local.ip)));
        if allowed.is_empty() {
            let names = present.iter().map(|found| format!("{} ({})", found.name, found.ip()));
            let reason = match names.collect::<Vec<_>>().join(", ") {
                names if names.is_empty() => "no network device is up and has an address".into(),
                names => format!(
                    "UCX_NET_DEVICES and UCX_TCP_AF_PRIO allow none of the network devices: {names}"
                ),
            };
            return Err(Error::new(ErrorKind::NoDevice, reason));
        }
        Ok(Self { allowed, own: present.iter().map(|found| found.ip()).collect(), place: place() })
    }

    /// The same network as it is now, since addresses come and go. A thread in another network namespace
    /// cannot see it, and gets it as it was.
    pub fn refreshed(&self, options: &Options) -> Self {
        let now = Self::discover(options).ok().filter(|now| now.place == self.place);
        now.unwrap_or_else(|| self.clone())
    }

    pub fn devices(&self) -> Vec<Device> {
        let mut devices: Vec<Device> = Vec::new();
        for local in &self.allowed {
            let known = devices.iter().position(|device| device.name == local.device);
            let index = known.unwrap_or_else(|| {
                let mut device = Device::new(&local.device);
                device.pci = local.pci;
                if local.megabits > 0 {
                    device.details = format!("speed: {} Mbit/s\n", local.megabits);
                }
                devices.push(device);
                devices.len() - 1
            });
            devices[index].details += &format!("address: {}/{}\n", local.ip, local.prefix);
        }
        devices
    }
}

pub fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }
}

fn describe(interface: &if_addrs::Interface) -> Local {
    let device = interface.name.clone();
    let prefix = match &interface.addr {
        IfAddr::V4(address) => address.prefixlen,
        IfAddr::V6(address) => address.prefixlen,
    };
    let pci = Topology::system().net_device(&device);
    // Bridges and veth pairs make up a speed. A bond has no card of its own, but its speed is real.
    let directory = format!("/sys/class/net/{device}");
    let real = pci.is_some() || fs::exists(format!("{directory}/bonding")).unwrap_or(false);
    let speed = real.then(|| fs::read_to_string(format!("{directory}/speed")).ok()).flatten();
    let megabits = speed.and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    Local { device, ip: interface.ip(), prefix, pci, megabits }
}

fn place() -> Option<NonZeroU64> {
    let kernel = NonZeroU64::new(u128::from_le_bytes(topology::boot_id()) as u64)?;
    let namespace = rustix::fs::stat("/proc/thread-self/ns/net").ok()?.st_ino;
    NonZeroU64::new(kernel.get() ^ namespace)
}
