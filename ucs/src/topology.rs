//! Where devices sit: PCI paths and NUMA nodes, read from sysfs when asked for.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::memory::PciAddress;

/// How far apart two PCI devices are. Nearer is less.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Distance {
    /// One device, or two functions of one card.
    SameDevice = 0,
    /// Joined by PCI switches, without passing through the processor.
    SameSwitch = 1,
    /// Joined by one host bridge of the processor.
    SameHostBridge = 2,
    /// Under different host bridges of one NUMA node.
    SameNumaNode = 3,
    /// On different NUMA nodes.
    AcrossNodes = 4,
    /// The system does not say.
    Unknown = 5,
}

impl fmt::Display for Distance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::SameDevice => "same device",
            Self::SameSwitch => "same switch",
            Self::SameHostBridge => "same host bridge",
            Self::SameNumaNode => "same NUMA node",
            Self::AcrossNodes => "across nodes",
            Self::Unknown => "unknown",
        })
    }
}

/// A GPU or a network card.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// For a network card its interface or RDMA name; for a GPU its vendor, `nvidia` or `amd`.
    pub name: String,
    /// Where it sits on the bus.
    pub pci: PciAddress,
    /// Its NUMA node, if the system says.
    pub numa_node: Option<u32>,
}

/// A view of sysfs. It holds no data: each question reads the few files that answer it.
#[derive(Clone, Debug)]
pub struct Topology {
    root: PathBuf,
}

impl Topology {
    /// This machine's topology.
    pub fn system() -> Self {
        Self::at("/sys")
    }

    /// The topology that the sysfs tree at `sysfs_root` describes.
    pub fn at(sysfs_root: impl Into<PathBuf>) -> Self {
        Self { root: sysfs_root.into() }
    }

    /// The NUMA node of a device, if the system says.
    pub fn numa_node(&self, device: PciAddress) -> Option<u32> {
        // The kernel writes -1 for "no node", which does not parse.
        self.attribute(device, "numa_node")?.parse().ok()
    }

    /// The card behind a network interface such as `eth0`. A virtual interface has none.
    pub fn net_device(&self, name: &str) -> Option<PciAddress> {
        self.class_device("net", name)
    }

    /// The card behind an RDMA device such as `mlx5_0`. A software device has none.
    pub fn infiniband_device(&self, name: &str) -> Option<PciAddress> {
        self.class_device("infiniband", name)
    }

    /// What lies between two devices.
    pub fn distance(&self, first: PciAddress, second: PciAddress) -> Distance {
        if first.known().is_some() && first == second {
            return Distance::SameDevice;
        }
        let path = |device| fs::canonicalize(self.directory(device));
        let (Ok(first_path), Ok(second_path)) = (path(first), path(second)) else {
            return Distance::Unknown;
        };
        if (PciAddress { function: second.function, ..first }) == second {
            return Distance::SameDevice;
        }
        let shared = first_path.iter().zip(&second_path).take_while(|(one, other)| one == other);
        let fork = shared.last().and_then(|(name, _)| name.to_str()).unwrap_or_default();
        if PciAddress::parse(fork).is_some() {
            return Distance::SameSwitch;
        }
        match (self.numa_node(first), self.numa_node(second)) {
            // Virtual machines put devices of several nodes under one host bridge.
            (Some(one), Some(other)) if one != other => Distance::AcrossNodes,
            _ if fork.starts_with("pci") && fork.contains(':') => Distance::SameHostBridge,
            (Some(_), Some(_)) => Distance::SameNumaNode,
            _ => Distance::Unknown,
        }
    }

    /// The NVIDIA and AMD GPUs, by address. No GPU driver is asked.
    pub fn gpus(&self) -> Vec<Device> {
        let gpu = |address: String| {
            let pci = PciAddress::parse(&address)?;
            // Display controllers and processing accelerators, not a card's audio function.
            let class = self.attribute(pci, "class")?;
            if !class.starts_with("0x03") && !class.starts_with("0x12") {
                return None;
            }
            match self.attribute(pci, "vendor")?.as_str() {
                "0x10de" => Some(self.device("nvidia".to_owned(), pci)),
                "0x1002" => Some(self.device("amd".to_owned(), pci)),
                _ => None,
            }
        };
        names_in(&self.root.join("bus/pci/devices")).into_iter().filter_map(gpu).collect()
    }

    /// The RDMA devices, then the network interfaces, that have a card behind them, by name.
    pub fn nics(&self) -> Vec<Device> {
        let of_class = |class| {
            names_in(&self.root.join("class").join(class)).into_iter().filter_map(move |name| {
                let pci = self.class_device(class, &name)?;
                Some(self.device(name, pci))
            })
        };
        of_class("infiniband").chain(of_class("net")).collect()
    }

    fn device(&self, name: String, pci: PciAddress) -> Device {
        Device { name, pci, numa_node: self.numa_node(pci) }
    }

    fn class_device(&self, class: &str, name: &str) -> Option<PciAddress> {
        let link = self.root.join("class").join(class).join(name).join("device");
        // A virtio device or a subfunction lies below its card.
        let path = fs::canonicalize(link).ok()?;
        path.iter().rev().find_map(|name| PciAddress::parse(name.to_str()?))
    }

    fn directory(&self, device: PciAddress) -> PathBuf {
        self.root.join(format!("bus/pci/devices/{device}"))
    }

    fn attribute(&self, device: PciAddress, name: &str) -> Option<String> {
        Some(fs::read_to_string(self.directory(device).join(name)).ok()?.trim().to_owned())
    }
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// An id that the processes under one running kernel share, in whichever container.
///
/// It is all zeros where `/proc` is hidden. Equal ids make a local path worth trying; they do not
/// prove that it is open.
pub fn boot_id() -> [u8; 16] {
    static ID: OnceLock<[u8; 16]> = OnceLock::new();
    *ID.get_or_init(|| {
        let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        u128::from_str_radix(&text.trim().replace('-', ""), 16).unwrap_or(0).to_be_bytes()
    })
}
