//! Finds the names in `UCX_NET_DEVICES` that this host has no device for.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

use super::{DeviceList, Lookup, Note, general, spelling};
use crate::privilege::is_privileged;

/// A warning of the devices that `UCX_NET_DEVICES` asks for and this host lacks, if there are any.
/// It looks at the host only if the list names devices to use.
pub fn audit_devices(settings: &dyn Lookup) -> Option<Note> {
    let list = general::NET_DEVICES.get(settings).ok().filter(DeviceList::is_allow_list)?;
    HostDevices::detect()?.audit(&list)
}

/// All that `UCX_NET_DEVICES` can name on a host, whether or not it is up.
#[derive(Clone, Debug)]
pub struct HostDevices {
    /// The network interfaces, and labels of addresses such as `eth0:1`.
    pub interfaces: Vec<String>,
    /// The RDMA ports, each as its device and its number.
    pub ports: Vec<(String, u8)>,
}

impl HostDevices {
    /// This host's, unless the system refuses to list its interfaces. As for libibverbs,
    /// `SYSFS_PATH` says where sysfs is.
    pub fn detect() -> Option<Self> {
        let moved = env::var_os("SYSFS_PATH").filter(|path| !path.is_empty() && !is_privileged());
        let sysfs = moved.map_or("/sys".into(), PathBuf::from);
        Some(Self { interfaces: interfaces()?, ports: ports(&sysfs.join("class/infiniband")) })
    }

    /// A warning of the items that `list` allows and that match nothing here.
    pub fn audit(&self, list: &DeviceList) -> Option<Note> {
        let absent: Vec<&str> = (list.wanted().iter())
            .filter(|item| !self.interfaces.iter().any(|name| item.names(name, None)))
            .filter(|item| !self.ports.iter().any(|(name, port)| item.names(name, Some(*port))))
            .map(|item| item.text.as_str())
            .collect();
        if absent.is_empty() {
            return None;
        }
        let ports = self.ports.iter().map(|(name, port)| format!("{name}:{port}"));
        let present: Vec<String> = ports.chain(self.interfaces.iter().cloned()).collect();
        let spellings = || self.ports.iter().map(|(name, _)| name).chain(&present);
        // A device that the list has already is not what another item meant.
        let unlisted = || {
            spellings().filter(|name| match name.split_once(':') {
                Some((device, port)) => !list.allows(device, port.parse().ok()),
                None => !list.allows(name, None),
            })
        };
        let mut hints = absent.iter().map(|name| spelling::hint(name, unlisted().map(|it| &**it)));
        Some(Note::warning(format!(
            "UCX_NET_DEVICES names {}, which this host does not have (present: {}){}",
            absent.join(", "),
            present.join(", "),
            hints.find(|hint| !hint.is_empty()).unwrap_or_default()
        )))
    }
}

/// Asks the kernel, since sysfs may show another network namespace than this thread's.
fn interfaces() -> Option<Vec<String>> {
    let (mut first, mut names) = (ptr::null_mut(), Vec::new());
    // SAFETY: the call makes a list whose entries have names, which is read and then freed once.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return None;
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            names.push(CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned());
        }
        libc::freeifaddrs(first);
    }
    names.sort();
    names.dedup();
    Some(names)
}

fn ports(class: &Path) -> Vec<(String, u8)> {
    let names = |directory: &Path| {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect::<Vec<_>>()
    };
    let mut ports = Vec::new();
    for device in names(class) {
        let numbers = names(&class.join(&device).join("ports"));
        ports.extend(numbers.iter().filter_map(|port| Some((device.clone(), port.parse().ok()?))));
    }
    // By length first, so that mlx5_10 follows mlx5_9.
    ports.sort_by_key(|(device, port)| (device.len(), device.clone(), *port));
    ports
}
