//! A port's GID table, and the choice of an entry.

use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use super::sysfs::attribute;
use super::{Link, PortAddress, partition};

/// The table of the port at `directory`. Entries are read when asked for, as there are hundreds.
pub struct Table<'a> {
    pub directory: &'a Path,
    /// The port's LID, if it is InfiniBand.
    pub lid: Option<u16>,
    /// The network devices and the addresses of this process's network namespace.
    pub network_devices: &'a Path,
    pub own_addresses: &'a [IpAddr],
}

pub struct Entry {
    pub index: u8,
    pub address: PortAddress,
    /// The network device that a RoCE entry's address is on.
    pub network_device: Option<String>,
}

impl Table<'_> {
    /// The entry `wanted`, or else the one that leads furthest.
    pub fn choose(&self, wanted: Option<u8>) -> Option<Entry> {
        if let Some(index) = wanted.or(self.lid.map(|_| 0)) {
            return self.entry(index);
        }
        let mut seen = Vec::new();
        for entry in self.entries() {
            if !self.drawbacks(&entry).contains(&true) {
                return Some(entry);
            }
            seen.push(entry);
        }
        seen.into_iter().min_by_key(|entry| self.drawbacks(entry))
    }

    pub fn list(&self) -> String {
        let entries: Vec<_> =
            self.entries().map(|entry| format!("{} = {}", entry.index, entry.address)).collect();
        if entries.is_empty() { "nothing".into() } else { entries.join(", ") }
    }

    /// A queue pair cannot name an entry beyond these.
    fn entries(&self) -> impl Iterator<Item = Entry> {
        (0..=u8::MAX).filter_map(|index| self.entry(index))
    }

    fn entry(&self, index: u8) -> Option<Entry> {
        let read = |table| attribute(self.directory, &format!("{table}/{index}"));
        let gid: Ipv6Addr = read("gids")?.parse().ok()?;
        // An unused entry may still have a prefix.
        if gid.is_unspecified() || gid.to_bits() as u64 == 0 {
            return None;
        }
        let link = match self.lid {
            Some(_) => Link::INFINIBAND,
            None if read("gid_attrs/types").is_some_and(|kind| kind.contains("v2")) => {
                Link::ROCE_V2
            }
            None => Link::ROCE_V1,
        };
        let (lid, pkey) = (self.lid.unwrap_or(0).into(), partition::DEFAULT.into());
        let address = PortAddress { link, lid, gid: gid.octets(), pkey };
        Some(Entry { index, address, network_device: read("gid_attrs/ndevs") })
    }

    /// What speaks against a RoCE entry, the gravest first. A container sees the entries of the host
    /// and of other containers too, whose network devices it lacks or merely has namesakes of.
    fn drawbacks(&self, entry: &Entry) -> [bool; 5] {
        let address = entry.address.gid().to_canonical();
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        let device = entry.network_device.as_ref();
        [
            device.is_some_and(|name| !self.network_devices.join(name).exists()),
            entry.address.link == Link::ROCE_V1,
            is_link_local,
            !self.own_addresses.contains(&address),
            address.is_ipv6(),
        ]
    }
}
