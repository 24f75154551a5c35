//! Finds the ports that can be used, and a reason for each of the others.

use std::fs;
use std::path::Path;

use ucs::topology::Topology;

use super::{Port, gid};
use crate::settings::Options;

#[derive(Debug, Default)]
pub struct Survey {
    pub ports: Vec<Port>,
    /// A sentence for each port that is left out.
    pub left_out: Vec<String>,
    /// Whether some port was left out only for lack of the GID index that the settings name.
    pub lacks_gid_index: bool,
}

pub fn survey(sysfs: &Path, options: &Options) -> Survey {
    let (class, topology) = (sysfs.join("class/infiniband"), Topology::at(sysfs));
    let mut devices = names(&class);
    // By length first, so that mlx5_10 follows mlx5_9.
    devices.sort_by(|one, other| (one.len(), one).cmp(&(other.len(), other)));
    let mut survey = Survey::default();
    for device in &devices {
        for number in numbered(&class.join(device).join("ports")) {
            match survey.examine(&class, device, number, options) {
                Ok(mut port) => {
                    port.pci = topology.infiniband_device(device);
                    port.numa_node = port.pci.and_then(|pci| topology.numa_node(pci));
                    survey.ports.push(port);
                }
                Err(reason) => survey.left_out.push(format!("{device}:{number} {reason}")),
            }
        }
    }
    survey
}

impl Survey {
    fn examine(
        &mut self,
        class: &Path,
        device: &str,
        number: u8,
        options: &Options,
    ) -> Result<Port, String> {
        if !options.devices.allows(device, Some(number)) {
            return Err("is not allowed by UCX_NET_DEVICES".into());
        }
        // iWARP, usNIC and EFA devices have other node types.
        if attribute(&class.join(device), "node_type").is_none_or(|kind| !kind.starts_with("1:")) {
            return Err("is neither InfiniBand nor RoCE".into());
        }
        let directory = class.join(format!("{device}/ports/{number}"));
        let read = |name| attribute(&directory, name).unwrap_or_default();
        let state = read("state");
        if !state.ends_with("ACTIVE") {
            return Err(format!("is not active (state {state})"));
        }
        let lid = (read("link_layer") == "InfiniBand")
            .then(|| u16::from_str_radix(read("lid").trim_start_matches("0x"), 16).unwrap_or(0));
        if lid == Some(0) {
            return Err("has no LID: is a subnet manager running?".into());
        }
        let table = gid::Table { directory: &directory, lid };
        let Some((gid_index, locator)) = table.choose(options.gid_index) else {
            let Some(index) = options.gid_index else {
                return Err("has no GID: does its network device have an address?".into());
            };
            self.lacks_gid_index = true;
            return Err(format!("has no GID {index}, but {}", table.list()));
        };
        let rate = read("rate").split(' ').next().and_then(|rate| rate.parse().ok());
        let rate = rate.filter(|&rate| rate > 0.0).unwrap_or(10.0);
        let device = device.to_owned();
        Ok(Port { device, number, locator, gid_index, rate, pci: None, numa_node: None })
    }
}

pub(super) fn attribute(directory: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(directory.join(name)).ok()?.trim().to_owned())
}

/// The entries of `directory` that are small numbers, in order.
fn numbered(directory: &Path) -> Vec<u8> {
    let mut numbers: Vec<u8> =
        names(directory).iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
