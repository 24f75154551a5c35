//! Finds the ports that can be used, and a reason for each of the others.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ucs::topology::Topology;

use super::sysfs::{attribute, hexadecimal, names};
use super::{Link, Port, PortState, gid, partition};
use crate::settings::{MOST_RAILS, Options, PortSetting};

/// DSCP 26 with ECN, the class that RoCE networks usually keep free of loss.
const ROCE_TRAFFIC_CLASS: u8 = 106;

#[derive(Debug, Default)]
pub struct Survey {
    pub ports: Vec<Port>,
    /// A sentence for each port that is left out.
    pub left_out: Vec<String>,
    /// Whether the settings allow any InfiniBand or RoCE port that is there, working or not.
    pub is_present: bool,
    /// The setting that names what an active port lacks, if one does.
    pub unmet_setting: Option<PortSetting>,
}

/// Why a port cannot be used, as the end of a sentence about it, and the setting that is the cause.
pub struct Unusable(pub String, Option<PortSetting>);

pub struct Surveyor<'a> {
    pub sysfs: &'a Path,
    pub options: &'a Options,
    /// The addresses of this process's network namespace.
    pub own_addresses: Vec<IpAddr>,
}

impl<'a> Surveyor<'a> {
    pub fn new(sysfs: &'a Path, options: &'a Options) -> Self {
        let found = Self::has_devices(sysfs).then(if_addrs::get_if_addrs).and_then(Result::ok);
        Self { sysfs, options, own_addresses: found.iter().flatten().map(|it| it.ip()).collect() }
    }

    fn has_devices(sysfs: &Path) -> bool {
        sysfs.join("class/infiniband").exists()
    }

    pub fn survey(&self) -> Survey {
        let (topology, mut survey) = (Topology::at(self.sysfs), Survey::default());
        for device in names(&self.sysfs.join("class/infiniband")) {
            let directory = self.directory(&device);
            for number in
                names(&directory.join("ports")).iter().filter_map(|name| name.parse().ok())
            {
                let state = if !self.options.devices.allows(&device, Some(number)) {
                    Err(Unusable("is not allowed by UCX_NET_DEVICES".into(), None))
                } else if attribute(&directory, "node_type")
                    .is_none_or(|kind| !kind.starts_with("1:"))
                {
                    // iWARP, usNIC and EFA devices have other node types.
                    Err(Unusable("is neither InfiniBand nor RoCE".into(), None))
                } else {
                    survey.is_present = true;
                    self.state(&device, number)
                };
                match state {
                    Ok(state) => {
                        let (links, rate) = (self.links(&state), self.rate(&device, number));
                        let pci = topology.infiniband_device(&device);
                        let numa_node = pci.and_then(|pci| topology.numa_node(pci));
                        let port =
                            Port { device: device.clone(), number, state, rate, pci, numa_node };
                        survey.ports.extend(std::iter::repeat_n(port, links));
                    }
                    Err(Unusable(reason, setting)) => {
                        survey.left_out.push(format!("{device}:{number} {reason}"));
                        survey.unmet_setting = survey.unmet_setting.or(setting);
                    }
                }
            }
        }
        survey
    }

    /// What a port is now.
    pub fn state(&self, device: &str, number: u8) -> Result<PortState, Unusable> {
        let (options, directory) =
            (self.options, self.directory(device).join(format!("ports/{number}")));
        let read = |name| attribute(&directory, name).unwrap_or_default();
        let state = read("state");
        if !state.ends_with("ACTIVE") {
            return Err(Unusable(format!("is not active (state {state})"), None));
        }
        let lid =
            (read("link_layer") == "InfiniBand").then(|| hexadecimal(&read("lid")).unwrap_or(0));
        if lid == Some(0) {
            return Err(Unusable("has no LID: is a subnet manager running?".into(), None));
        }
        let table = gid::Table {
            directory: &directory,
            lid,
            network_devices: &self.sysfs.join("class/net"),
            own_addresses: &self.own_addresses,
        };
        let gid::Entry { index: gid_index, mut address, network_device } =
            table.choose(options.gid_index).ok_or_else(|| match options.gid_index {
                Some(index) => Unusable(
                    format!("has no GID {index}, but {}", table.list()),
                    Some(PortSetting::GidIndex),
                ),
                None => {
                    Unusable("has no GID: does its network device have an address?".into(), None)
                }
            })?;
        let (pkey_index, pkey) = match lid {
            None => (0, partition::DEFAULT),
            Some(_) => partition::choose(&directory, options.partition).map_err(|table| {
                match options.partition {
                    Some(wanted) => Unusable(
                        format!("is not in partition {wanted:#x}: its P_Keys are {table}"),
                        Some(PortSetting::Partition),
                    ),
                    None => Unusable("is in no partition".into(), None),
                }
            })?,
        };
        address.pkey = pkey.into();
        let traffic_class = options.traffic_class.unwrap_or_else(|| match address.link {
            Link::ROCE_V2 => {
                self.global_traffic_class(device, number).unwrap_or(ROCE_TRAFFIC_CLASS)
            }
            _ => 0,
        });
        Ok(PortState { address, gid_index, pkey_index, traffic_class, network_device })
    }

    fn directory(&self, device: &str) -> PathBuf {
        self.sysfs.join("class/infiniband").join(device)
    }

    /// The class that the administrator has set for all of a port's traffic.
    fn global_traffic_class(&self, device: &str, number: u8) -> Option<u8> {
        let rules = attribute(&self.directory(device), &format!("tc/{number}/traffic_class"))?;
        rules.lines().next()?.strip_prefix("Global tclass=")?.parse().ok()
    }

    fn rate(&self, device: &str, number: u8) -> f64 {
        let text = attribute(&self.directory(device), &format!("ports/{number}/rate"));
        let rate = text.and_then(|text| text.split(' ').next()?.parse().ok());
        rate.filter(|&rate| rate > 0.0).unwrap_or(10.0)
    }

    /// How many links carry a port's traffic at once, which is more than one for an 802.3ad bond.
    fn links(&self, state: &PortState) -> usize {
        let read = |name: &String| {
            attribute(&self.sysfs.join("class/net").join(name), "bonding/ad_num_ports")
        };
        let links =
            state.network_device.as_ref().and_then(read).and_then(|count| count.parse().ok());
        links.unwrap_or(1).clamp(1, MOST_RAILS)
    }
}
